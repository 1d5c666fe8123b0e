"""The check for a random method: its values stay finite, and of about the recorded size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import (
    MOVED_SPECIALS,
    Check,
    CheckResult,
    OutputPair,
    is_numeric,
    ratio,
)
from mobile_runtime.checks.values import Values, rms
from mobile_runtime.wire.leaves import Leaf

_MANY = 32  # elements, from which the size of a draw is steady
_SLACK = 3
_SLACK_OF_FEW = 100
_REMEDY = "The method is random, but not this much. Check its weights and the scale of its inputs."


@dataclass(frozen=True)
class LikeRange(Check):
    """Checks that the root mean square is between two bounds. `finite` is 1 if every draw was."""

    name = "range"

    low: float
    high: float
    finite: float

    @classmethod
    def of(cls, draws: Sequence[Array]) -> "LikeRange":
        sizes = [rms(Values.of(draw).ordinary) for draw in draws]
        least, most = min(sizes), max(sizes)
        finite = all(np.isfinite(draw).all() for draw in draws)
        if min(np.count_nonzero(draw) for draw in draws) >= _MANY and least:
            slack = _SLACK * (most / least) ** 2  # more, the more the draws differed
            return cls(_short(least / slack), _short(most * slack), finite)
        # A few integers, such as sampled tokens, can be of any size, and zeros tell of none.
        bounded = most and draws[0].dtype.kind in "fc"
        return cls(0, _short(most * _SLACK_OF_FEW) if bounded else math.inf, finite)

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        return is_numeric(leaf, "fciu")

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        if self.finite and not np.isfinite(pair.now).all():
            return CheckResult(math.inf, "has NaN or infinite values", MOVED_SPECIALS.remedy)
        size = rms(Values.of(pair.now).ordinary)
        detail = f"has a root mean square of {size:.3g}, outside {self.low:g} to {self.high:g}"
        return CheckResult(max(ratio(size, self.high), ratio(self.low, size)), detail, _REMEDY)


def _short(number: float) -> float:
    return float(f"{number:.2g}")
