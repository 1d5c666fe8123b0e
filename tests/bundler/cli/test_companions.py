"""Samples in a file of their own, and models that need operators which are not here."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

import bundler
import mobile_runtime
from tests.support.adding import NOISE, refused
from tests.support.commands import command, python, run
from tests.support.models import AwkwardForLite, Net, defined, script
from tests.support.saving import edit_record

pytestmark = pytest.mark.usefixtures("beside_a_net")


@pytest.mark.slow
@pytest.mark.parametrize("flatbuffer", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_companion_checks_the_file_that_ships(flatbuffer):
    model = script(Net())
    model._save_for_lite_interpreter("ship.ptl", _use_flatbuffer=flatbuffer)
    shipped = Path("ship.ptl").read_bytes()
    run("add", "ship.ptl", "-i", NOISE, "--companion", "-o", "c.ptl")
    more = ("--method", "embed", "-i", NOISE, "--from", "c.ptl")
    run("add", "ship.ptl", *more, "--companion", "-o", "c.ptl")
    assert Path("ship.ptl").read_bytes() == shipped
    assert os.path.getsize("c.ptl") < 6000
    assert "OK: 2 ok" in run("verify", "ship.ptl", "--samples", "c.ptl").stdout
    assert "embed" in run("bench", "ship.ptl", "--samples", "c.ptl", "--runs", "1").stdout
    assert "2 wrong output" in run("verify", "net.pt", "--samples", "c.ptl", status=1).stdout
    assert "take --samples c.ptl" in refused("verify", "c.ptl")
    assert (
        "would be lost"
        in run("add", "ship.ptl", "-i", NOISE, "--companion", "-o", "ship.ptl", status=2).stderr
    )


def test_a_companion_has_the_models_namedtuples():
    script(AwkwardForLite()).save("model.pt")
    run("add", "model.pt", "-i", '{"count": 2, "tensor": "ones:1"}', "--companion", "-o", "c.ptl")
    assert mobile_runtime.load("c.ptl").inputs()[0].count == 2
    assert mobile_runtime.verify("model.pt", samples="c.ptl").complete


def test_a_model_that_cannot_load_here_is_named_and_gets_a_companion():
    space, operator, words = "acme", "blur", "needs acme::blur"
    bundler.save(defined("def forward(self, x):\n  return x.relu()\n"), "m.ptl")
    name = f"{space}::{operator}".encode()
    edit_record(
        "m.ptl", ".py", lambda code: code.replace(b"torch.relu", f"ops.{space}.{operator}".encode())
    )
    edit_record(
        "m.ptl",
        "bytecode.pkl",
        lambda code: code.replace(b"\x0a\0\0\0aten::relu", len(name).to_bytes(4, "little") + name),
    )
    run("add", "m.ptl", "-i", "ones:1", "-o", "o.ptl", status=1)
    assert not Path("o.ptl").exists()
    message = run("add", "m.ptl", "-i", "ones:1", "--allow", "unsupported", "-o", "o.ptl").stderr
    assert words in message
    assert "no expected outputs" in message
    assert "--load-library" in message
    assert (
        "no expected outputs"
        in run(
            "add", "m.ptl", "-i", "ones:1", "--companion", "--allow", "unsupported", "-o", "c.ptl"
        ).stderr
    )
    assert words in refused("verify", "m.ptl", "--samples", "c.ptl")
    before = Path("c.ptl").read_bytes()
    again = ("add", "m.ptl", "--companion", "--from", "c.ptl", "--record", "-o", "c.ptl")
    assert "nothing was recorded" in refused(*again)
    assert Path("c.ptl").read_bytes() == before


CUSTOM_OPERATOR = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY(acme, m) { m.def("twice", [](const at::Tensor& x) { return x.mul(2); }); }
"""


@pytest.mark.compiler
@pytest.mark.slow
def test_custom_operators():
    root = Path(torch.__file__).parent
    flags = [f"-I{root}/include", f"-L{root}/lib", "-ltorch_cpu", "-lc10", "-o", "acme.so"]
    compiler = ["g++", "-std=c++20", "-shared", "-fPIC", "-x", "c++", "-", *flags]
    subprocess.run(compiler, input=CUSTOM_OPERATOR, text=True, check=True)
    program = (
        "import torch; torch.ops.load_library('acme.so'); m = torch.jit.script(torch.nn.Module())\n"
        "m.define('def forward(self, x):\\n  return torch.ops.acme.twice(x)\\n'); m.save('m.pt')"
    )
    assert python("-c", program).returncode == 0
    library = ("--load-library", "acme.so")
    assert command("add", "m.pt", "-i", "ones:2", "-o", "m.ptl", *library).returncode == 0
    assert "OK: 1 ok" in command("verify", "m.ptl", *library).stdout
    assert "needs acme::twice" in command("verify", "m.ptl").stderr
    assert command("strip", "m.ptl", "-o", "s.ptl", *library).returncode == 0
    Path("nets.py").write_text("import torch\ndef build():\n  return torch.jit.load('m.pt')\n")
    exported = command("export", "nets:build", "-i", "Nx2", "-o", "e.ptl", *library)
    assert "Verified 2 samples" in exported.stdout, exported.stderr
