"""Operators that ExecuTorch's core registers are in every build, whatever its list says."""

from pathlib import Path

import pytest
import torch

from bundler.size.operators import read_allowed
from tests.support.commands import run
from tests.support.programs import Function, program

pytestmark = pytest.mark.usefixtures("inside")


def test_only_executorch_has_them_without_listing_them():
    Path("ops.yaml").write_text("- aten::relu.out")
    allows = read_allowed(Path("ops.yaml"))
    assert allows("aten::_local_scalar_dense", "executorch")
    assert not allows("aten::_local_scalar_dense", "lite")
    assert not allows("aten::sym_stride.int", "executorch")


@pytest.mark.slow
def test_a_model_that_gains_a_dynamic_size_needs_no_new_kernel():
    model, x = Function(lambda x: x.relu().view(x.shape[0] * 2, 2).sigmoid()), torch.ones(3, 4)
    shapes = {"dynamic_shapes": (({0: torch.export.Dim("n", max=8)},),)}
    Path("m.pte").write_bytes(program({"forward": (model, (x,))}).buffer)
    run("size", "m.pte", "--save-baseline", "sizes.json")
    Path("m.pte").write_bytes(program({"forward": (model, (x,), shapes)}).buffer)
    assert "aten::sym_size.int" in run("size", "m.pte", "--format", "operators").stdout
    run("size", "m.pte", "--against", "sizes.json", "--max-growth", "10KB")
    Path("ops.yaml").write_text("- aten::relu.out\n- aten::sigmoid.out")
    run("size", "m.pte", "--ops-allowed", "ops.yaml")
    Path("ops.yaml").write_text("- aten::relu.out")
    report = run("size", "m.pte", "--ops-allowed", "ops.yaml", status=1).stdout
    assert "aten::sigmoid.out" in report
    assert "sym_size" not in report
