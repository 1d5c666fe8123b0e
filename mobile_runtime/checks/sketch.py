"""A few sums from which the distance to a tensor of any size can be estimated.

Each element is added, with a hashed sign, to one hashed sum in each half of the sketch. That is
linear, so the sketches of two tensors differ by the sketch of their difference, whose length
estimates the distance between them. With n sums, the standard error is 1/sqrt(2n) of the distance.
"""

import math
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.packing import Packed, Rounded
from mobile_runtime.checks.values import Values, hashes, norm

IDENTICAL_DB = 150.0  # the SQNR that is reported where no difference shows
HALVES = 2
BITS = 15  # of an element's hash, for each half
_NORM_ROUNDING = 1e-13
_FAR = 1e9  # keeps the figures finite


def signed_sums(bits: Array, weights: Array | None, count: int) -> Array:
    """Return a count sketch: each weight (or 1) added with a hashed sign to a hashed sum.

    There are two independent halves of `count` / 2 sums. `bits` has each element's hash.
    """
    halves, size = [], count // HALVES
    for half in range(HALVES):
        slots = ((bits >> (BITS * half)) & (2**BITS - 1)) * (2 * size) >> BITS
        sums = np.bincount(slots, weights, 2 * size)
        halves.append(sums[:size] - sums[size:])
    return np.concatenate(halves)


def length(sums: Array) -> float:
    """Estimate the norm of the tensor that has these `signed_sums`."""
    return norm(sums) / math.sqrt(HALVES)


@dataclass(frozen=True)
class Distance:
    """How far an output lies from the recorded one."""

    error: float  # the norm of the difference of the ordinary values
    norm: float  # of the recorded ones
    cosine: float
    same_specials: bool
    fill_error: float  # relative

    @classmethod
    def between(cls, then: Values, now: Values) -> "Distance":
        turn = norm(now.ordinary / (now.norm or 1) - then.ordinary / (then.norm or 1))
        return cls.of(then, now, norm(now.ordinary - then.ordinary), turn)

    @classmethod
    def of(cls, then: "Values | Sketch", now: Values, error: float, turn: float) -> "Distance":
        """Build it from `error`, and `turn`: the distance between the two as unit vectors."""
        cosine = 1 - turn**2 / 2 if then.norm and now.norm else float(then.norm == now.norm)
        fill_error = abs(now.fill / then.fill - 1) if then.fill else 0.0
        same = then.signature == now.signature
        return cls(error, then.norm, cosine if cosine > -1 else -1.0, same, fill_error)

    @property
    def relative(self) -> float:
        """The error over the recorded norm. It is at least 1 if NaN, infinities or fills moved."""
        ratio = self.error / self.norm if self.norm else float(self.error > 0)
        return max(ratio if ratio < _FAR else _FAR, 0 if self.same_specials else 1)

    @property
    def sqnr_db(self) -> float:
        return (
            min(20 * math.log10(1 / self.relative), IDENTICAL_DB) if self.relative else IDENTICAL_DB
        )

    def metrics(self) -> dict[str, float]:
        return {"distance": self.relative, "sqnr_db": self.sqnr_db, "cosine": self.cosine}


class Sketch(Packed, frozen=True):
    norm: float
    sums: Rounded  # of the ordinary values over their norm
    signature: int = 0  # this and the rest as in `Values`
    fill: float = 0.0
    threshold: float = math.inf

    @classmethod
    def of(cls, values: Values, count: int, width: int) -> "Sketch":
        """Summarize `values` in `count` sums of `width` bytes each."""
        sums = Rounded.of(_unit_sums(values, count), width)
        return cls(values.norm, sums, values.signature, values.fill, values.threshold)

    def distance(self, now: Values) -> Distance:
        sums = _unit_sums(now, len(self.sums.values()))
        error = abs(now.norm - self.norm) - _NORM_ROUNDING * self.norm
        if self.norm:
            estimate = length(self.sums.difference(sums * (now.norm / self.norm))) * self.norm
            error = min(max(estimate, error), now.norm + self.norm)
        return Distance.of(self, now, error, length(self.sums.difference(sums)))


def _unit_sums(values: Values, count: int) -> Array:
    flat = values.ordinary.reshape(-1)
    return signed_sums(hashes(flat.size), flat / (values.norm or 1), count)
