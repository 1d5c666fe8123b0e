"""Recorded outputs accept rounding, and nothing more."""

import math

import pytest
import torch

import bundler
import inflaters
from mobile_runtime.checks.judge import mismatch
from mobile_runtime.checks.table import record_leaf
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.wire.leaves import output_leaves
from tests.support.models import Identity, script
from tests.support.saving import manifest_of, saved

X = torch.randn(40, 250, generator=torch.Generator().manual_seed(1))


def judge(recorded, later, full=False, **tolerance):
    expected = [
        record_leaf(leaf, CheckOptions(full, **tolerance)) for leaf in output_leaves(recorded)
    ]
    return mismatch(expected, output_leaves(later), values=True)


def changed(x, index, value):
    x = x.clone()
    x.view(-1)[index] = value
    return x


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("x", [X, X * 1e-12, X.double() * 1e200, X[0, :5], torch.complex(X, -X)])
def test_rounding_passes_and_a_change_does_not(x, full):
    assert judge(x, x * (1 + 3e-6 * torch.randn(x.shape)), full) is None
    assert "is off by" in judge(x, x * (1 + 5e-3 * torch.randn(x.shape)), full)
    assert "is off by" in judge(x, x.flip(-1), full)
    assert "is off by" in judge(x, -x, full)


def test_a_fingerprint_depends_on_every_element():
    x = X[:2]
    assert all(judge(x, changed(x, i, x.view(-1)[i] + 0.01)) for i in range(x.numel()))


def test_full_outputs_catch_what_a_fingerprint_misses():
    nudged = changed(X, 7, X[0, 7] + 0.005)
    assert judge(X, nudged) is None
    assert "largest value" in judge(X, nudged, full=True)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("odd", [math.nan, math.inf, -1e9, torch.finfo(torch.float32).min])
def test_odd_values_must_stay_in_place_and_hide_nothing(odd, full):
    x = changed(X, 5, odd)
    assert judge(x, x, full) is None
    assert judge(x, X, full)
    assert judge(X, x, full)
    assert judge(x, changed(X, 6, odd), full)
    assert judge(x, changed(X * 1.01, 5, odd), full)


def test_tolerances_can_be_set():
    assert judge(X, X * 1.01, rtol=0.02) is None
    assert judge(X, X + 0.01, atol=0.02) is None
    assert judge(X, X, rtol=0, atol=0) is None
    assert judge(X, X * (1 + 1e-6), rtol=0, atol=0)
    assert judge(X.bfloat16(), (X * 1.004).bfloat16()) is None
    assert judge(X * 0, X * 1e-9).endswith("should be zero")


@pytest.mark.parametrize(
    ("later", "words"),
    [
        ({"text": "dog"}, "output['text'] differs"),
        ({"ids": changed(torch.arange(999), 500, 0)}, "output['ids'] has other values"),
        ({"ids": torch.arange(999).int()}, "is int32[999], expected int64[999]"),
        ({"rest": (None, [1, 3], 0.5)}, "output['rest'][1] differs in 1 of 2"),
        ({"rest": (None, [1, 2], 0.6)}, "output['rest'][2] is off by"),
        ({"rest": (None, [1, 2])}, "output['rest'][2] is missing"),
        ({"more": 1}, "output['more'] was not expected"),
    ],
)
def test_nested_outputs_name_what_differs(later, words):
    output = {"text": "cat", "ids": torch.arange(999), "rest": (None, [1, 2], 0.5)}
    assert judge(output, output) is None
    assert words in judge(output, output | later)


def test_a_fingerprint_costs_at_most_256_bytes_in_the_file():
    def size(count, expect):
        rows = [(inflaters.randn(5000),)] * count
        return len(saved(bundler.bundle(script(Identity()), rows, expect=expect)))

    assert size(20, "fingerprint") - size(20, None) <= 20 * 256


@pytest.mark.parametrize(("fill", "scale"), [(-1e9, 1e-4), (-1000, 0.03), (-100, 1)])
def test_a_masks_fill_hides_nothing(fill, scale):
    def masked(x):
        return (x * scale).masked_fill(X > 0, fill)

    assert judge(masked(X), masked(X * (1 + 1e-6))) is None
    assert "is off by" in judge(masked(X), masked(X * 1.003))


class Coarse(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(2, dtype=dtype))

    def forward(self, x):
        return (x.dequantize().to(self.weight.dtype) * self.weight).float()


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.bfloat16, 4e-2), (torch.float32, 1e-4)])
def test_the_default_tolerance_follows_the_weights_even_when_frozen(dtype, rtol):
    bundled = bundler.bundle(torch.jit.freeze(script(Coarse(dtype))), [(torch.ones(2),)])
    assert manifest_of(bundled).methods[0].samples[0].expectation.outputs[0].rtol == rtol
