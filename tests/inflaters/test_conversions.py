"""Values change their dtype as in torch, also where NumPy lacks it."""

import math

import numpy as np
import pytest
import torch

import inflaters
from inflaters.conversions import decode, encode, overflows
from inflaters.dtypes import as_dtype

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
HALVES = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16).double()
# Every float16 holds each tie of a float8. The factors step just off those ties.
VALUES = torch.cat([HALVES * x for x in (1, 1 + 2**-11, 1 - 2**-11 + 2**-40, 1 + 2**-30, 1e34)])


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", [*FLOAT8, "bfloat16", "float16"])
def test_rounding_equals_torch(name):
    codes, dtype = encode(VALUES.numpy(), as_dtype(name)), getattr(torch, name)
    assert_same(
        torch.from_numpy(codes).view(dtype).float().numpy(), VALUES.to(dtype).float().numpy()
    )


@pytest.mark.parametrize("name", [*FLOAT8, "bfloat16"])
def test_every_code_decodes_as_in_torch(name):
    kind = as_dtype(name)
    codes = np.arange(256**kind.size).astype(kind.holder)
    expected = torch.from_numpy(codes).view(getattr(torch, name)).float().numpy()
    assert_same(decode(codes, kind), expected)


def test_complex32_equals_torch():
    values, kind = torch.tensor([[0.1 - 3j, 7e4 + 1e-8j], [-0.0, 1 / 3]]), as_dtype("complex32")
    expected = values.to(torch.complex32)
    codes = encode(values.numpy(), kind)
    assert codes.tolist() == expected.view(torch.int32).tolist()
    assert decode(codes, kind).tolist() == expected.to(torch.complex64).tolist()


@pytest.mark.parametrize("name", [*FLOAT8, "bfloat16", "float16"])
def test_rounding_down_to_the_largest_value_is_no_overflow(name):
    largest = torch.finfo(getattr(torch, name)).max
    values = np.array([largest, -largest * 1.0001, math.nan, largest * 1.1, -largest * 9, math.inf])
    has_infinity = name in ("float8_e5m2", "bfloat16", "float16")
    expected = [False, False, False, True, True, not has_infinity]
    assert overflows(values, as_dtype(name)).tolist() == expected


@pytest.mark.parametrize("value", [1000, -465.0, math.inf])
def test_a_template_refuses_a_value_that_would_saturate(value):
    with pytest.raises(inflaters.Error, match="does not fit float8_e4m3fn"):
        inflaters.full((2,), value, dtype="float8_e4m3fn")
