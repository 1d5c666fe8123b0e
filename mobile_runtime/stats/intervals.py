"""Estimates with their uncertainty.

Calls in one process are not independent: they share a layout in memory, and whatever else the
machine was doing. So the process is the unit, and Student's t is applied to the processes' medians.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ALPHA = 0.05
_FEWEST = 6  # values; any fewer cannot hold a median with 95% confidence
_WIDEST = math.log(100)  # an interval that reaches further says nothing
Processes = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Estimate:
    """An estimate of a logarithm, such as that of a time or of a ratio."""

    value: float
    error: float  # the standard error; infinite for too few values
    freedom: float

    @classmethod
    def of(cls, logs: Processes) -> "Estimate":
        medians = np.array([np.median(process) for process in logs])
        pooled = np.sort(
            np.concatenate([np.asarray(p) - m for p, m in zip(logs, medians, strict=True)])
        )
        # What the calls alone leave open, by ranks: a floor for processes that agree by luck.
        reach = min(math.sqrt(pooled.size) / pooled.size, 0.5)
        within = float(np.ptp(np.quantile(pooled, [0.5 - reach, 0.5 + reach]))) / 4
        if len(logs) == 1:
            error = within if pooled.size >= _FEWEST else math.inf
            return cls(float(medians[0]), error, max(pooled.size - 1, 1))
        between = float(medians.std(ddof=1)) / math.sqrt(len(logs))
        return cls(float(medians.mean()), max(between, within), len(logs) - 1)

    def minus(self, other: "Estimate") -> "Estimate":
        """Return the difference of two independent estimates, with Welch's degrees of freedom."""
        error = math.hypot(self.error, other.error)
        if math.isinf(error):
            return Estimate(self.value - other.value, error, 1)
        spread = self.error**4 / self.freedom + other.error**4 / other.freedom
        return Estimate(self.value - other.value, error, error**4 / spread if spread else 1)

    def interval(self, alpha: float = ALPHA) -> tuple[float, float] | None:
        """Return the two-sided interval, no longer as logarithms, or None if it is too wide."""
        reach = t_quantile(1 - alpha / 2, self.freedom) * self.error
        if reach > _WIDEST:
            return None
        return math.exp(self.value - reach), math.exp(self.value + reach)


@functools.cache
def t_quantile(probability: float, freedom: float) -> float:
    """Return Student's t for a probability above a half. SciPy would be a large install for it."""
    # With t = sqrt(freedom) * tan(angle), the density of the angle is cos(angle) ** (freedom - 1).
    freedom = min(freedom, 1000)
    angles = np.linspace(0, math.pi / 2, 20_001)
    area = np.concatenate([[0], np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))])
    return math.sqrt(freedom) * math.tan(np.interp(2 * probability - 1, area / area[-1], angles))
