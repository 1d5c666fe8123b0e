"""Default tolerances: a minimum for each dtype, raised if probes show more rounding error."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.values import peak
from mobile_runtime.formats.precision import QUANTIZED

PROBES = (1, 2)  # the seeds with which a call is run again, to see how far its outputs move
FLOAT_RTOL = 1e-4
_RTOLS = {"float16": 5e-3, "complex32": 5e-3, "bfloat16": 4e-2, QUANTIZED: 3e-2}
_FLOAT8_RTOL = 0.25
_MOST_ATOL = 1e-6
_ATOL_SHARE = 1e-3  # of the root mean square
MARGIN = 2.5  # times the measured movement
_FEW_VALUES = 100  # widens the margin where few values moved, as Student's t would


def default_rtol(arithmetic: Iterable[str]) -> float:
    """Return the default `rtol` for the least precise of these dtypes."""
    rtols = (_FLOAT8_RTOL if x.startswith("float8") else _RTOLS.get(x, 0) for x in arithmetic)
    return max([FLOAT_RTOL, *rtols])


def default_atol(size: float) -> float:
    """Return a little slack for values near zero, but never so much that tiny outputs all pass."""
    return min(_MOST_ATOL, _ATOL_SHARE * size)


@dataclass(frozen=True)
class Movement:
    """How much values changed under the probes, and the safety factor to put on that."""

    rms: float = 0.0
    margin: float = MARGIN

    @classmethod
    def of(cls, errors: Sequence[Array]) -> "Movement":
        unit = max(map(peak, errors), default=0.0)
        if not unit:
            return cls()
        squares = fourths = 0.0
        for error in errors:
            terms = error.reshape(-1) / unit
            terms *= terms
            squares += float(terms.sum())
            fourths += float(np.einsum("i,i", terms, terms))
        moved = squares**2 / fourths  # how many values, in effect
        count = sum(error.size for error in errors)
        return cls(unit * math.sqrt(squares / count), MARGIN + _FEW_VALUES / (1 + moved) ** 2)

    def plus(self, other: "Movement") -> "Movement":
        """Add a movement that is independent of this one."""
        rms = math.hypot(self.rms, other.rms)
        return Movement(rms, math.hypot(self.allowed, other.allowed) / rms) if rms else self

    @property
    def allowed(self) -> float:
        return self.rms * self.margin
