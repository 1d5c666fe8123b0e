"""Input specs find their parameters, and bind whatever is bundled later."""

from typing import Optional

import pytest
import torch
from torch import nn

import bundler
import inflaters
from bundler import InputSpec
from tests.support.commands import run
from tests.support.exports import ROWS, both_ways, close, shapes
from tests.support.saving import lite
from tests.support.values import facts

pytestmark = pytest.mark.filterwarnings("error::bundler.BundleWarning")


@both_ways
def test_a_spec_goes_to_the_parameter_of_its_name(mode):
    class Three(nn.Module):
        def forward(self, x, a: Optional[torch.Tensor] = None, b: Optional[torch.Tensor] = None):  # noqa: UP045
            return x if b is None else x - b

    exported = bundler.export(Three(), [ROWS, InputSpec((4,), name="b")], mode=mode)
    close(exported(torch.ones(2, 4), torch.ones(4)), torch.zeros(2, 4))


class Nested(nn.Module):
    def forward(self, batch: dict[str, torch.Tensor], more: list[torch.Tensor], k: int):
        return {"z": batch["a"] * k, "m": batch["b"] + more[1], "a": more[0]}, [more[0] + 1]


@both_ways
def test_specs_nest_examples_serve_and_outputs_keep_their_order(mode):
    large = torch.randn(100, 100)
    exported = bundler.export(
        Nested(), [{"a": ROWS, "b": large}, [ROWS, torch.ones(1)], 3], mode=mode
    )
    arguments = exported.get_bundled_input_for_forward(1)
    assert arguments[1][1].shape == (1,)
    assert exported._bundled_inputs_deflated_forward.numel() < 4000
    assert facts(lite(exported)(*arguments)) == facts(Nested()(*arguments))
    if mode == "trace":
        with pytest.raises(torch.jit.Error, match="traced with k fixed"):
            exported(*arguments[:2], 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [
        InputSpec((None, 4), name="other"),
        InputSpec((None, 4), torch.float64),
        InputSpec((None, 1, 4)),
        InputSpec((None, 5)),
        InputSpec((None, None)),
    ],
)
def test_a_later_spec_that_conflicts_is_refused(spec):
    exported = bundler.export(nn.Tanh(), [ROWS])
    with pytest.raises(bundler.Error, match=r"exported with the spec input: float32\[\?,4\]"):
        bundler.export(exported, [spec])
    assert shapes(bundler.export(exported, [InputSpec((2, 4))])) == [[(2, 4)]]


def test_a_later_sample_that_conflicts_is_refused(ptl):
    exported = bundler.export(nn.Tanh(), [ROWS])
    for value in (torch.ones(1, 5), torch.ones(4), inflaters.ones(1, 4, dtype="float64")):
        with pytest.raises(
            bundler.Error, match=r"\.input is .*, but its input spec is float32\[\?,4\]"
        ):
            bundler.bundle(exported, [(value,)])
        with pytest.raises(bundler.Error, match="but its input spec is"):
            bundler.export(nn.Tanh(), [ROWS], [(value,)])
    bundler.save(bundler.bundle(exported, [(torch.ones(9, 4),)]), ptl)
    assert "but its input spec is" in run("add", ptl, "-i", "ones:1x5", "-o", ptl, status=2).stderr
