"""`export`, from a factory and its weights to a verified file."""

import json

import pytest
import torch
from torch import nn

from tests.support.commands import run
from tests.support.exports import close
from tests.support.programs import stock

pytestmark = pytest.mark.filterwarnings("error::bundler.BundleWarning")


FACTORY = """
import torch
def build():
    print("building")
    return torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 2))
def broken():
    return 1 / 0
"""


@pytest.mark.parametrize("suffix", [".ptl", ".pt", ".pte"])
def test_the_command_ends_in_a_verified_file(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_nets.py").write_text(FACTORY)
    trained = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2))
    torch.save({"model": nn.DataParallel(trained).state_dict()}, "last.pt")
    flags = (
        "--weights",
        "last.pt",
        "-i",
        f"ids={'1..5' if suffix == '.pte' else 'N'}x6,high=9",
        "-o",
        f"m{suffix}",
    )
    report = json.loads(run("export", "my_nets:build", *flags, "--json").stdout)
    assert report["methods"][0]["signature"] == "forward(ids: Tensor)"
    ids = torch.randint(9, (2, 6))
    if suffix == ".pte":
        close(stock((tmp_path / "m.pte").read_bytes(), "forward", ids)[0], trained(ids))
    else:
        close(torch.jit.load(f"m{suffix}")(ids), trained(ids))
    assert "my_nets.py, line 7" in run("export", "my_nets:broken", *flags, status=2).stderr
    assert "Check its name" in run("export", "my_nets:biuld", *flags, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--quantize", "int8-dynamic")])
def test_an_export_that_needs_the_quantized_kernels_says_so(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_nets.py").write_text(FACTORY)
    said = run("export", "my_nets:build", "-i", "1x6,high=9", *flags, "-o", "m.pte").stdout
    assert ("quantized kernels" in said) == bool(flags)
