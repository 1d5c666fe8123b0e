"""Finds the formula of a palette: (pixel / 255 - mean) / std. It is a helper, not an encoding."""

from collections.abc import Sequence

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import bits
from inflaters.recipes import Recipe

_LEVELS = 256
_UNIT = np.arange(_LEVELS, dtype=np.float32) / np.float32(255)
_NEARBY = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4], np.int32)  # steps between floats to try


def formula(channels: Sequence[tuple[Array, Array]]) -> tuple[Recipe, list[int]] | None:
    """Return a recipe for all 256 levels of each channel, and the level of each one's least value.

    A channel is a table of evenly spaced float32 values, and indices into it. Those that are in
    use must come out bit for bit.
    """
    fits = []
    for table, index in channels:
        (used,) = np.nonzero(np.bincount(index.reshape(-1)))
        fit = _fit(used, table[used])
        if fit is None:
            return None
        fits.append(fit)
    firsts, means, stds = zip(*fits, strict=True)
    unit = recipes.divide(recipes.cast(recipes.iota(_LEVELS, "int32"), "float32"), 255)
    centred = recipes.add(unit, -np.array(means)[:, None])
    return recipes.divide(centred, np.array(stds)[:, None]), list(firsts)


def _fit(used: Array, values: Array) -> tuple[int, float, float] | None:
    slope, low = np.polyfit(used, values.astype(np.float64), 1)
    stds = _around(1 / (255 * slope))[:, None]
    for first in range(_LEVELS - int(used[-1])):
        means = _around(first / 255 - low / (255 * slope))[:, None, None]
        exact = (bits((_UNIT[first + used] - means) / stds) == bits(values)).all(-1)
        if exact.any():
            mean, std = np.argwhere(exact)[0]
            return first, means[mean].item(), stds[std].item()
    return None


def _around(value: float) -> Array:
    return np.asarray((np.array([value], np.float32).view(np.int32) + _NEARBY).view(np.float32))
