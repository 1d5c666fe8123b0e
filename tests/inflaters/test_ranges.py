"""`arange` counts as torch's does."""

import math

import pytest
import torch

import inflaters
from tests.support.saving import regenerate
from tests.support.values import facts


@pytest.mark.parametrize(
    ("args", "options"),
    [
        ((5,), {}),
        ((0,), {}),
        ((), {"end": 3}),
        ((3, 11, 3), {"dtype": torch.int32}),
        ((5, -6, -2), {"dtype": torch.int8}),
        ((2**62, 2**62 + 3), {}),
        ((256,), {"dtype": torch.uint8}),
        ((2.5,), {}),
        ((-1, 1, 0.125), {"dtype": torch.bfloat16}),
        ((torch.tensor(4),), {"dtype": torch.float64}),
    ],
)
def test_arange_matches_torch(args, options):
    expected = torch.arange(*args, **options)
    assert facts(regenerate(inflaters.arange(*args, **options))) == facts(expected)


def test_a_step_that_floats_cannot_hold_is_within_rounding_of_torch():
    found = regenerate(inflaters.arange(1, 70, 0.1))
    torch.testing.assert_close(found, torch.arange(1, 70, 0.1), rtol=2**-23, atol=0)


def test_size_regroups_in_row_major_order_in_any_memory_format():
    last = {"memory_format": torch.channels_last}
    expected = torch.arange(24).reshape(1, 2, 3, 4).contiguous(**last)
    assert facts(regenerate(inflaters.arange(24, size=(1, 2, 3, 4), **last))) == facts(expected)


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ((0, 5, 0), {}, "steps of 0"),
        ((5, 0), {}, "from 5 to 0"),
        ((math.inf,), {}, "finite"),
        ((0, 1e300, 1e-300), {}, "too long"),
        (("5",), {}, "needs numbers"),
        ((257,), {"dtype": "uint8"}, "0 to 256 does not fit uint8"),
        ((70_000,), {"dtype": "float16"}, "does not fit float16"),
        ((0, 2, 0.5), {"dtype": "int64"}, "whole start and step"),
        ((2,), {"dtype": "bool"}, "not bool"),
        ((5,), {"size": (2, 3)}, "do not fill"),
    ],
)
def test_mistakes_name_their_cause(args, options, words):
    with pytest.raises(inflaters.Error, match=words):
        inflaters.arange(*args, **options)
