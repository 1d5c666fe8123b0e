"""What a user keeps private stays out of reports, and out of the names of samples."""

from pathlib import Path

import pytest
from PIL import Image
from torch import nn

import bundler
from mobile_runtime.formats import bundle_of
from tests.support.commands import run
from tests.support.models import script

pytestmark = pytest.mark.usefixtures("inside")


@pytest.fixture(autouse=True)
def files(inside):
    for number in (4417, 4418):
        Image.linear_gradient("L").resize((32, 32)).convert("RGB").save(f"account_{number}.png")
    bundler.save(script(nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())), "m.ptl")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["gate", "compare"])
def test_a_companions_images_are_shown_only_on_request(command):
    run("add", "m.ptl", "-i", "account_4417.png", "--companion", "-o", "private.ptl")
    bundler.save("m.ptl", "new.ptl", extra_files={"version": "2"})
    Path("pyproject.toml").write_text(
        '[[tool.model-bundler.gate]]\npath = "new.ptl"\nagainst = "m.ptl"\n'
        'samples = "private.ptl"\nprocesses = 1\nruns = 1\n'
    )
    compare = "m.ptl new.ptl --samples private.ptl --processes 1 --runs 1"
    words = [command, *(compare.split() if command == "compare" else ()), "-o", "page.html"]
    run(*words)
    assert "data:image" not in Path("page.html").read_text()
    run(*words, "--show-inputs")
    assert "data:image" in Path("page.html").read_text()


def test_lookalikes_are_not_named_after_their_files():
    inputs = 'inputs = [{ file = "*.png", like = true }]'
    Path("s.toml").write_text(f'[[sample]]\n{inputs}\n[[sample]]\nname = "scan"\n{inputs}')
    run("add", "m.ptl", "--spec", "s.toml", "--expect", "none", "-o", "m.ptl")
    labels = bundle_of("m.ptl").manifest.by_label()
    assert [name for _, name in labels] == [
        0,
        1,
        "scan-0",
        "scan-1",
    ]
