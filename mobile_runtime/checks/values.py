"""Splits an output into ordinary values and special ones: NaN, infinities and mask fills."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from inflaters import noise
from inflaters.dtypes import Array

SEED = 0x5EED_0003
_CACHED_HASHES = 2**16  # elements
_LEAST_FILL = 64  # of a negative value that repeats exactly
_LARGE_FILL = 9e3  # -1e4 is added to logits, and so is not exact
_HUGE_FILL = 1e8
_FILL_SPREAD = 0.01
_STACKED_MASKS = 4
_FILL_GAP = 8  # how many times a fill exceeds every other value
_EXPONENTS = 1075  # makes the exponent of any float64 positive


def hashes(count: int) -> Array:
    """Return 31 fixed random bits for each position."""
    return _first_hashes()[:count] if count <= _CACHED_HASHES else _many_hashes(count)


@functools.cache
def _first_hashes() -> Array:
    return noise.bits(_CACHED_HASHES, SEED)


@functools.lru_cache(maxsize=1)
def _many_hashes(count: int) -> Array:
    return noise.bits(count, SEED)


def peak(values: Array) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))


def norm(values: Array) -> float:
    """Return the Euclidean norm, without overflow or underflow."""
    unit = peak(values)
    if not 0 < unit < math.inf:
        return unit
    scaled = values.reshape(-1) / unit
    return unit * math.sqrt(np.einsum("i,i", scaled, scaled))


def rms(values: Array) -> float:
    return norm(values) / math.sqrt(values.size or 1)


def reals(values: Array) -> Array:
    """Return float64 values, with a last axis of two for the parts of complex ones."""
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], -1)
    return np.atleast_1d(values).astype(np.float64, order="C")


def gaps(values: Array, ratio: float) -> list[float]:
    """Return a magnitude inside each gap of at least `ratio` among the values, lowest first."""
    exponents = np.frexp(values[np.isfinite(values) & (values != 0)])[1]
    used = np.flatnonzero(np.bincount(exponents + _EXPONENTS)) - _EXPONENTS
    wide = np.flatnonzero(np.diff(used) >= math.log2(ratio))
    return [2 ** (int(used[at] + used[at + 1] - 1) / 2) for at in wide]


def fill_threshold(values: Array) -> float:
    """Return the magnitude from which values stand in for infinity, like -1e9 in masked logits."""
    if np.fmax.reduce(np.abs(values), axis=None, initial=0) < _LEAST_FILL:
        return math.inf
    finite = values[np.isfinite(values)]
    for threshold in gaps(finite, _FILL_GAP):
        if _is_fill(finite[np.abs(finite) >= threshold]):
            return threshold
    return math.inf


def _is_fill(far: Array) -> bool:
    low, high = float(far.min()), float(far.max())
    if low == high and far.size > 1:
        return high <= -_LEAST_FILL or low >= _LARGE_FILL
    if high <= -_LARGE_FILL and low >= high * (1 + _FILL_SPREAD):
        return True
    return high <= -_HUGE_FILL and len(np.unique(far)) <= min(_STACKED_MASKS, far.size // 4)


@dataclass(frozen=True)
class Values:
    """An output with its NaN, infinities and fills set apart, as they would swamp a norm."""

    ordinary: Array  # float64, with zeros in place of the special values
    special: Array  # the flat positions of those
    signature: int  # depends on where they stand, and on which kind each is
    fill: float  # the mean of the fills
    threshold: float

    @classmethod
    def of(cls, values: Array, threshold: float | None = None) -> "Values":
        """Split `values`. Magnitudes from `threshold` up are fills; by default it is inferred."""
        ordinary = reals(values)
        if threshold is None:
            threshold = fill_threshold(ordinary) if values.dtype.kind in "fc" else math.inf
        flat = ordinary.reshape(-1)
        special = np.flatnonzero(~(np.abs(flat) < threshold))
        if not special.size:
            return cls(ordinary, special, 0, 0.0, threshold)
        odd = flat[special]
        flat[special] = 0
        kinds = np.where(np.isnan(odd), 1, np.where(np.isinf(odd), 2, 4) + (odd > 0))
        signature = int((kinds * (hashes(flat.size)[special].astype(np.int64) + 1)).sum())
        fills = odd[np.isfinite(odd)]
        return cls(ordinary, special, signature, float((fills / fills.size).sum()), threshold)

    @functools.cached_property
    def norm(self) -> float:
        return norm(self.ordinary)
