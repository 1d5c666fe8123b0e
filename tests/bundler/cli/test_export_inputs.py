"""`export` with the inputs of `add`, from a factory or a .pt2."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tests.support.commands import run
from tests.support.exports import close
from tests.support.programs import stock

pytestmark = pytest.mark.slow

NETS = """
import torch
from torch import nn
def conv():
    torch.manual_seed(0)
    return nn.Conv2d(3, 2, 3)
class Running(nn.Module):
    def forward(self, chunk, total, gain: float = 1.0):
        return chunk * gain + total, total + chunk.sum()
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "some_nets.py").write_text(NETS)
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype="uint8")
    Image.fromarray(pixels).save("noise.png")


def test_a_lossy_image_a_self_test_and_the_stages():
    flags = "-i", "noise.png,psnr=25", "--name", "noise", "--self-test", "-o", "m.pte"
    done = run("export", "some_nets:conv", *flags)
    assert "Verified 1 sample against the eager model" in done.stdout
    assert done.stderr.index("with torch.export") < done.stderr.index("Lowering")
    assert json.loads(run("inspect", "m.pte", "--json").stdout)["self_test"]


def test_a_pt2_keeps_its_range_and_other_commands_point_to_export(tmp_path):
    model, count = nn.Linear(4, 2), torch.export.Dim("count", max=40)
    program = torch.export.export(
        model, (), {"input": torch.ones(3, 4)}, dynamic_shapes=[{0: count}]
    )
    torch.export.save(program, "saved.pt2")
    assert "model-bundler export saved.pt2" in run("verify", "saved.pt2", status=2).stderr
    assert "takes input of 1..40x4" in run("export", "saved.pt2", "-o", "m.pte").stdout
    x = torch.randn(40, 4)
    close(stock((tmp_path / "m.pte").read_bytes(), "forward", x)[0], model(x))


@pytest.mark.parametrize("output", ["m.ptl", "m.pte"])
def test_a_stream_gives_the_shapes_and_is_stored(output):
    np.save("wave.npy", np.linspace(0, 1, 20, dtype="float32")[None])
    inputs = "-i", "wave.npy", "-i", "zeros:1", "-i", "2.5", "--chunk", "8", "--state", "total=1"
    report = json.loads(run("export", "some_nets:Running", *inputs, "-o", output, "--json").stdout)
    assert len(report["scenarios"]) == 1
    run("verify", output)


def test_a_backend_that_cannot_run_here_gets_the_eager_answers():
    flags = "some_nets:conv", "-i", "noise.png", "--self-test", "-o"
    done = run("export", *flags, "gpu.pte", "--backend", "vulkan")
    assert "the file was not run" in done.stderr
    assert "Verified" not in done.stdout
    run("export", *flags, "cpu.pte", "--backend", "none")
    run("verify", "cpu.pte", "--samples", "gpu.pte")
