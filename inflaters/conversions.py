"""Converts values between dtypes as torch does, including the dtypes that NumPy lacks."""

import functools
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array, DType, as_dtype, numbers, to_bfloat16

_BFLOAT16_NAN = 0x7FC0
_SIGN = 0x80  # the sign bit of a float8
_ALL_ONES = 0x7F  # every other bit of a float8


@dataclass(frozen=True)
class _Float8:
    mantissa_bits: int
    bias: int
    largest: int  # the code of the largest finite value
    overflow: int  # the code that torch gives to anything larger
    nan: int

    @property
    def has_negative_zero(self) -> bool:
        return self.nan != _SIGN

    @functools.cached_property
    def magnitudes(self) -> Array:
        """The value that each code from 0 to 128 would have if none stood for NaN or infinity."""
        exponent, mantissa = np.divmod(np.arange(_SIGN + 1), 2**self.mantissa_bits)
        significand = mantissa / 2**self.mantissa_bits + (exponent > 0)
        return np.asarray(np.ldexp(significand, np.maximum(exponent, 1) - self.bias), np.float32)

    def decode(self, codes: Array) -> Array:
        positive = self.magnitudes[:_SIGN].copy()
        positive[self.largest + 1 :] = np.nan
        if self.overflow not in (self.largest, self.nan):
            positive[self.overflow] = np.inf
        table = np.concatenate([positive, -positive])
        table[self.nan] = np.nan
        return np.asarray(table[codes])

    def encode(self, values: Array) -> Array:
        """Round float32 values to the nearest code, with ties to even."""
        halfway, size = (self.magnitudes[:-1] + self.magnitudes[1:]) / 2, np.abs(values)
        down, up = np.searchsorted(halfway, size, "left"), np.searchsorted(halfway, size, "right")
        codes = np.where(down % 2, up, down)
        codes = np.where(codes > self.largest, self.overflow, codes)
        codes = np.where(np.isnan(values), self.nan, codes)
        negative = np.signbit(values) & (self.has_negative_zero | (codes != 0))
        return np.where(negative, codes | _SIGN, codes).astype(np.uint8)


_FLOAT8 = {
    "float8_e5m2": _Float8(2, bias=15, largest=0x7B, overflow=0x7C, nan=_ALL_ONES),
    "float8_e4m3fn": _Float8(3, bias=7, largest=0x7E, overflow=0x7E, nan=_ALL_ONES),
    "float8_e5m2fnuz": _Float8(2, bias=16, largest=_ALL_ONES, overflow=_SIGN, nan=_SIGN),
    "float8_e4m3fnuz": _Float8(3, bias=8, largest=_ALL_ONES, overflow=_SIGN, nan=_SIGN),
}


def decode(array: Array, dtype: DType) -> Array:
    """Return the values that `array` holds as `dtype`, in a type that NumPy can compute with."""
    if dtype.name in _FLOAT8:
        return _FLOAT8[dtype.name].decode(array)
    return numbers(array, dtype)


def encode(values: Array, dtype: DType) -> Array:
    """Return `values` converted to `dtype`, in an array of `dtype.holder`.

    Nothing is refused here, so the caller checks for values that did not fit.
    """
    with np.errstate(all="ignore"):
        if dtype.name == "complex32":
            parts = np.stack([values.real, values.imag], axis=-1)
            halves = np.ascontiguousarray(encode(parts, as_dtype("float16")))
            return halves.view(dtype.holder).reshape(values.shape)
        if dtype.floating and dtype.size < np.float32().itemsize:
            values = values.astype(np.float32)  # torch rounds twice on the way to a narrow float
        if dtype.name == "bfloat16":
            return np.where(np.isnan(values), np.int16(_BFLOAT16_NAN), to_bfloat16(values))
        if dtype.name in _FLOAT8:
            return _FLOAT8[dtype.name].encode(values)
        return values.astype(dtype.holder)


def overflows(values: Array, dtype: DType) -> Array:
    """Return where real `values` are beyond a float `dtype`, even one that would saturate."""
    after = decode(encode(values, dtype), dtype)
    lost = np.where(np.isfinite(values), ~np.isfinite(after), np.isinf(values) & ~np.isinf(after))
    if kind := _FLOAT8.get(dtype.name):
        halfway = kind.magnitudes[kind.largest : kind.largest + 2].mean()  # to the next step
        lost |= np.isfinite(values) & (np.abs(values) > halfway)
    return lost
