"""Each extra does its job when it is installed alone, at the versions that pip then picks."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import bundler
from tests.support.models import Identity, script
from tests.support.paths import FIXTURES, ROOT
from tests.support.sources import PIXELS, heic, m4a, tokenizer_json, write

pytestmark = [pytest.mark.network, pytest.mark.usefixtures("inside")]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
PIP = ("install", "--quiet", "--no-compile", "--disable-pip-version-check")
ADD = ("-m", "bundler", "add", "model.pt", "--expect", "none", "-o", "out.ptl", "--input")
INPUTS = {"heic": "x.heic", "m4a": "x.m4a", "text": "t.json,text=a b,length=4"}
JOBS = {name: [(*ADD, given)] for name, given in INPUTS.items()} | {
    # It brings a tokenizers of its own choosing.
    "executorch": [("-m", "bundler", "verify", FIXTURES / "exported.pte"), (*ADD, INPUTS["text"])],
    "pretrained": [("-c", "import skimage.data, transformers.utils; skimage.data.chelsea()")],
}


def needed(requirements, found):
    """Collect the installed distributions that `requirements` bring, without any extra."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            distribution = importlib.metadata.distribution(requirement.name)
            if found.setdefault(distribution.name, distribution) is distribution:
                needed(distribution.requires or (), found)
    return found


@pytest.fixture
def bare(tmp_path):
    """A Python with only the project and its dependencies, which are linked to save time."""
    folder = tmp_path / "env"
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    links = tmp_path / "links"  # outside the environment, so that pip never writes through them
    links.mkdir()
    (site / "project.pth").write_text(f"{ROOT}\n{links}\n")
    for distribution in needed(PROJECT["dependencies"], {}).values():
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (links / name).exists():
                (links / name).symlink_to(distribution.locate_file(name))
    bundler.save(script(Identity()), "model.pt")
    write("x.heic", heic(PIXELS))
    write("x.m4a", m4a(np.zeros((1, 999), np.float32)))
    write("t.json", tokenizer_json())
    return folder / "bin/python"


def finished(*words):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.run(words, env=environment, capture_output=True, text=True)


def test_without_its_extra_an_input_names_it(bare):
    for extra, given in INPUTS.items():
        assert f"pip install '.[{extra}]'" in finished(bare, *ADD, given).stderr


@pytest.mark.parametrize("extra", sorted(set(EXTRAS) - {"dev"}))
def test_an_extra_works_alone(bare, extra):
    wanted = (*EXTRAS[extra], *PROJECT["dependencies"], "--constraint", ROOT / "constraints.txt")
    install = (sys.executable, "-m", "pip", "--python", bare, *PIP, *wanted)
    for words in (install, *((bare, *job) for job in JOBS[extra])):
        done = finished(*words)
        assert done.returncode == 0, done.stdout + done.stderr
