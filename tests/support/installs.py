"""The project as users get it: a wheel or a git URL, in a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

from tests.support.paths import ROOT


def environment():
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def sh(*words, cwd):
    variables = environment() | {"XDG_CACHE_HOME": str(cwd / "cache")}
    done = subprocess.run(words, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_project(folder):
    for name in sh("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def build_wheel(folder):
    """The source is gone afterwards, so nothing can be imported from it."""
    copy_project(folder / "source")
    sh(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "./source", cwd=folder)
    shutil.rmtree(folder / "source")
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(folder):
    copy_project(folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        sh("git", *words, cwd=folder)
    return f"git+{folder.as_uri()}"


def venv_with_torch(folder):
    """A virtual environment with only links to these tests' torch. Returns its bin folder."""
    sh(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for own in Path(torch.__file__).parents[1].iterdir():
        if own.name.partition("-")[0] in ("torch", "torchgen", "functorch"):
            (site / own.name).symlink_to(own)
    return folder / "bin"
