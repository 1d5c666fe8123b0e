"""Finds the even spacing of floats that once were integers. It is a helper, not an encoding."""

import numpy as np

from inflaters.dtypes import Array
from inflaters.encodings.base import subset


def spacing(array: Array) -> float | None:
    """Estimate the step between neighbouring levels from a subset. Callers check every element."""
    probe = subset(array, 16384)
    if not np.isfinite(probe).all() or np.abs(probe).max() > 1e30:
        return None
    levels = np.unique(probe).astype(np.float64)
    if levels.size < 3:
        return None
    gaps = np.diff(levels)
    step = gaps[gaps < 1.5 * gaps.min()].mean()
    if step < 1e-30:
        return None
    counts = np.rint(gaps / step)
    near = counts <= 16  # across a wide gap, the first estimate could be a level out
    step = gaps[near].sum() / counts[near].sum()
    counts = np.rint(gaps / step)
    step = (levels[-1] - levels[0]) / counts.sum()
    positions = (levels - levels[0]) / step
    fits = counts.sum() < 2**24 and np.abs(positions - np.rint(positions)).max() < 0.2
    return float(step) if fits else None
