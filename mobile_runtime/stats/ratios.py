"""Tells from two timings whether the new model is faster or slower."""

import math
from collections.abc import Sequence

import numpy as np

from mobile_runtime.stats.figures import MEAN, P90
from mobile_runtime.stats.intervals import ALPHA, Estimate
from mobile_runtime.stats.summaries import estimate
from mobile_runtime.wire.results import (
    SampleComparison,
    SampleTiming,
    SpeedChange,
)

_EARLY = 10  # times surer


def compare_times(
    old: SampleTiming,
    new: SampleTiming,
    count: int,
    *,
    interleaved: bool,
) -> SampleComparison:
    """Compare one sample's times.

    The interval is widened so that `count` comparisons together have 95% confidence.
    """
    if interleaved:  # the two calls of a round met the same conditions
        ratio = _paired(old, new)
    else:
        ratio = estimate(new.processes).minus(estimate(old.processes))
    interval = ratio.interval(ALPHA / count)
    low, high = interval or (0, math.inf)
    verdict: SpeedChange = "slower" if low > 1 else "faster" if high < 1 else "no clear change"
    mean, p90 = (
        figure.ratio(old.processes, new.processes, ALPHA / count, interleaved=interleaved)
        for figure in (MEAN, P90)
    )
    return SampleComparison(
        device=new.device,
        method=new.method,
        sample=new.sample,
        index=new.index,
        threads=new.threads,
        ratio=math.exp(ratio.value),
        ratio_low=interval and low,
        ratio_high=interval and high,
        verdict=verdict,
        old=old,
        new=new,
        p90_ratio=p90.value if p90 else None,
        mean_ratio=mean.value if mean else None,
        mean_ratio_low=mean.interval[0] if mean and mean.interval else None,
    )


def is_settled(old: SampleTiming, new: SampleTiming, count: int, max_slowdown: float) -> bool:
    """Return whether the ratio is so clearly to one side of the limit that timing may stop early.

    The bar is higher than a verdict's, so that looking several times adds few false alarms.
    """
    low, high = _paired(old, new).interval(ALPHA / count / _EARLY) or (0, math.inf)
    return not low <= 1 + max_slowdown < high


def _paired(old: SampleTiming, new: SampleTiming) -> Estimate:
    rounds = zip(old.processes, new.processes, strict=True)
    return Estimate.of([_log_ratios(a.own_times_us, b.own_times_us) for a, b in rounds])


def _log_ratios(old: Sequence[float], new: Sequence[float]) -> Sequence[float]:
    """Return log ratios averaged over the orders AB and BA, as going second has its own effect."""
    logs = np.log(np.divide(new, old))
    even = logs.size // 2 * 2
    return list(logs[:even].reshape(-1, 2).mean(axis=1) if even else logs)
