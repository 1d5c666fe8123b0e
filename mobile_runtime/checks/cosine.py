"""`cosine:0.99`: the cosine similarity with the whole recorded output is at least 0.99."""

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
from mobile_runtime.checks.sqnr import GATING_SUMS, LESS_NOISE, width_for
from mobile_runtime.wire.leaves import Leaf


@dataclass(frozen=True)
class Cosine(Check):
    name = "cosine"
    reads_axes = False
    usage = "cosine:0.99, with a number above 0 and below 1"
    needs = "two floats or more, or integers that are named by their path"

    least: float

    def is_valid(self) -> bool:
        return 0 < self.least < 1

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        return is_numeric(leaf, "fciu" if named else "fc") and math.prod(leaf.shape) > 1

    def sketch_size(self, rtol: float) -> tuple[int, int]:
        return GATING_SUMS, width_for(-10 * math.log10(2 * (1 - self.least)))

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        distance = pair.measured()
        if not distance.same_specials:
            return MOVED_SPECIALS
        detail = f"has a cosine of {distance.cosine:.6g}, below {self.least}"
        return CheckResult(ratio(1 - distance.cosine, 1 - self.least), detail, LESS_NOISE)
