"""Compares two instruction counts, to tell whether the new model does more work or less."""

import numpy as np

from mobile_runtime.stats.intervals import ALPHA, Estimate
from mobile_runtime.wire.results import SampleComparison, SampleCount

_MARGIN = 0.001  # for what depends on addresses, such as the path that memcpy takes
_MANY = 6  # processes


def compare_counts(old: SampleCount, new: SampleCount, count: int) -> SampleComparison:
    """Compare one sample's counts. The interval is widened for `count` comparisons in all."""
    ratio = new.instructions / old.instructions
    low, high = _interval(old, new, ALPHA / count)
    low, high = min(low, ratio) / (1 + _MARGIN), max(high, ratio) * (1 + _MARGIN)
    return SampleComparison(
        device=new.device,
        method=new.method,
        sample=new.sample,
        index=new.index,
        threads=new.threads,
        ratio=ratio,
        ratio_low=low,
        ratio_high=high,
        verdict="slower" if low > 1 else "faster" if high < 1 else "no clear change",
        old=None,
        new=None,
        old_count=old,
        new_count=new,
    )


def _interval(old: SampleCount, new: SampleCount, alpha: float) -> tuple[float, float]:
    """Return Student's interval over many processes, and else the range of all pairs of runs."""
    totals = np.sum(new.processes, axis=1, dtype=float) / np.sum(old.processes, axis=1, dtype=float)
    if len(totals) >= _MANY and (
        found := Estimate.of([[x] for x in np.log(totals)]).interval(alpha)
    ):
        return found
    ratios = np.divide(new.processes, old.processes)
    return float(ratios.min()), float(ratios.max())
