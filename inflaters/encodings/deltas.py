"""Smooth integers: images, audio, sorted positions. Costs the differences between neighbours.

Differences are taken along whichever axes make them smaller, and running sums undo them exactly.
"""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, along, window
from inflaters.recipes import Op, Recipe

_MOST_PASSES = 4
_LEAST_GAIN = 0.1  # bits for each element; a pass also costs time on the device


def encode(array: Array, inner: Inner) -> Found | None:
    if array.dtype.kind == "f" or array.size < 32:
        return None
    probe, axes = window(array), list[int]()
    cost = _bits_needed(probe)
    while len(axes) < _MOST_PASSES:
        trials = [_differences(probe, axis) for axis in range(array.ndim)]
        best, axis = min((_bits_needed(trial), axis) for axis, trial in enumerate(trials))
        if best > cost - _LEAST_GAIN:
            break
        probe, cost = trials[axis], best
        axes.append(axis)
    if not axes:
        return None
    for axis in axes:
        array = _differences(array, axis)
    found = inner(array)
    recipe = found.recipe
    for axis in sorted(axes, reverse=True):
        recipe = _running_sums(recipe, axis, inner)
    count = len(set(axes))
    return found.within(recipe, "deltas" if count == 1 else f"deltas along {count} axes")


def _differences(array: Array, axis: int) -> Array:
    result = array.copy()
    along(result, axis, 1, None)[...] -= along(array, axis, None, -1)
    return result


def _running_sums(x: Recipe, axis: int, inner: Inner) -> Recipe:
    size = x.shape[axis]
    if axis or size > 4 or x.size < 2**14 or x.kind.size > 4 or inner.costs.has(Op.DECODE):
        return recipes.cumsum(x, axis)
    # Over an image's few channels, torch multiplies by a triangle three times as fast.
    # ExecuTorch, the runtime that has `decode`, does not, and would need more memory.
    rows = recipes.reshape(recipes.cast(x, "int32"), (size, x.size // size))
    sums = recipes.matmul(recipes.read(np.tri(size), "int32"), rows)
    return recipes.reshape(recipes.cast(sums, x.kind), x.shape)


def _bits_needed(array: Array) -> float:
    """Estimate the entropy of one element, in bits."""
    if array.itemsize == 1:
        classes, extra = array.view(np.uint8).reshape(-1), 0.0
    else:  # by sign and magnitude, taking the bits below the leading one for noise
        values = array.reshape(-1).astype(np.float64)
        mantissas, lengths = np.frexp(values - np.median(values[:: 1 + values.size // 999]).round())
        classes, extra = 2 * lengths + (mantissas < 0), np.maximum(lengths - 1, 0).mean()
    shares = np.bincount(classes) / classes.size
    return float(extra - (shares[shares > 0] * np.log2(shares[shares > 0])).sum())
