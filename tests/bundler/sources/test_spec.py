"""Specs as editors save them, and inputs that nest too deeply."""

import numpy as np
import pytest
import torch

import bundler
from bundler.sources.spec import read_spec
from mobile_runtime.formats import bundle_of
from tests.support.commands import run
from tests.support.models import defined
from tests.support.sources import write

pytestmark = pytest.mark.usefixtures("inside")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_specs_as_editors_save_them(encoding, tmp_path):
    text = 'rtol = 0.5\r\n\r\n[[sample]]\r\nname = "猫"\r\n[[sample]]\r\nrtol = 0\r\n'
    entries = read_spec(tmp_path / write("s.toml", text.encode(encoding)))
    assert [(entry.name, entry.rtol) for entry in entries] == [("猫", 0.5), (None, 0)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[samples]]", "Did you mean 'sample'"),
        ("[[sample]]\n[[sample]]\ninput = []", "sample 2: 'input' .* Did you mean 'inputs'"),
        ("[[sample]]\nrtol = -1", "rtol cannot be -1"),
        ("[[sample]]\nexpect = 'ful'", "Did you mean 'full'"),
        ("[[sample]]\nname = “cat”", "line 2.*straight quotes"),
        ("version = 2", "Upgrade"),
        ("", "no samples"),
    ],
)
def test_bad_specs(text, words, tmp_path):
    with pytest.raises(bundler.Error, match=words):
        read_spec(tmp_path / write("s.toml", text))


def nested(depth, opening="[", closing="]"):
    return opening * depth + "1" + closing * depth


def saved_loop():
    loop = {}
    loop["self"] = loop
    torch.save(loop, "x.pt")
    return "x.pt"


def saved_axes(count):
    np.save("x.npy", np.ones((1,) * count, np.float32))
    return "x.npy"


@pytest.mark.parametrize(
    "make",
    [
        lambda: write("x.json", nested(33)),
        lambda: write("x.json", nested(100)),
        lambda: write("x.json", nested(900, '{"a":', "}")),
        lambda: write("x.json", nested(5000, '{"a":', "}")),
        lambda: f"{nested(100)},dtype=float32",
        lambda: "[1],shape=" + "x".join("1" * 40),
        lambda: "[1],shape=" + "x".join("1" * 100),
        lambda: "ones:" + "x".join("1" * 100),
        lambda: saved_axes(40),
        saved_loop,
    ],
)
def test_too_many_levels_or_axes_are_refused(read, make):
    with pytest.raises(bundler.Error, match=r"nested too deeply|32 axes"):
        read(make())


def test_the_most_axes_can_be_typed(read):
    assert read(nested(32)).shape == (1,) * 32


def test_a_spec_cannot_nest_without_end_through_dotted_keys(tmp_path):
    write("spec.toml", f"[[sample]]\ninputs.{'a.' * 2000}b = 1")
    with pytest.raises(bundler.Error, match=r"spec\.toml: It is nested too deeply"):
        read_spec(tmp_path / "spec.toml")


def test_a_sample_named_after_a_macs_file_is_found_as_typed(inside):
    np.save("cafe\u0301.npy", np.ones(2, np.float32))
    np.save("bar.npy", np.zeros(2, np.float32))
    write("samples.toml", '[[sample]]\ninputs = ["*.npy"]')
    bundler.save(defined("def forward(self, x):\n  return x\n"), "m.ptl")
    run("add", "m.ptl", "--spec", "samples.toml", "--expect", "none", "-o", "m.ptl")
    assert bundle_of("m.ptl").select(None, "caf\u00e9") == {"forward": [1]}
