"""`sqnr:25`: the signal-to-noise ratio against the recorded output is at least 25 dB."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mobile_runtime.checks.base import (
    MOVED_SPECIALS,
    Check,
    CheckResult,
    OutputPair,
    is_numeric,
    ratio,
)
from mobile_runtime.wire.leaves import Leaf

GATING_SUMS = 208  # a standard error of 0.43 dB
LESS_NOISE = "Calibrate on inputs like the real ones, or keep sensitive layers in float."
_MOST_DB = 140
_SPARE_DB = 26  # between the limit and the rounding of the sums
_DB_FOR_A_BYTE = 48


def width_for(decibels: float) -> int:
    """Return the bytes that a sum needs to measure this SQNR."""
    return max(math.ceil((decibels + _SPARE_DB) / _DB_FOR_A_BYTE), 2)


@dataclass(frozen=True)
class Sqnr(Check):
    name = "sqnr"
    reads_axes = False
    usage = f"sqnr:25, with decibels above 0 and up to {_MOST_DB}"
    needs = "floats, or integers that are named by their path"

    decibels: float

    @property
    def allowed(self) -> float:
        """The largest error that passes, relative to the recorded norm."""
        return math.pow(10, -self.decibels / 20)

    def is_valid(self) -> bool:
        return 0 < self.decibels <= _MOST_DB

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        return is_numeric(leaf, "fciu" if named else "fc")

    def sketch_size(self, rtol: float) -> tuple[int, int]:
        return GATING_SUMS, width_for(self.decibels)

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        distance = pair.measured()
        if not distance.same_specials:
            return MOVED_SPECIALS
        detail = f"has an SQNR of {distance.sqnr_db:.1f} dB, below {self.decibels:g} dB"
        return CheckResult(ratio(distance.relative, self.allowed), detail, LESS_NOISE)
