"""Constants, repeats along an axis, tiles and enlarged pixels. Costs one copy of the unit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, along, equal


def encode(array: Array, inner: Inner) -> Found | None:
    unit, whole, part = array, list[int](), list[int]()
    for axis, size in enumerate(array.shape):
        period = _shrink(size, partial(_has_period, unit, axis))
        unit = along(unit, axis, 0, period)
        cells = _shrink(period, partial(_has_cells, unit, axis))
        unit = along(unit, axis, 0, None, period // cells)
        whole += [size // period, cells, period // cells]
        part += [1, cells, 1]
    if unit.size == array.size:
        return None
    found = inner.full_search(unit)
    kept = [axis for axis, size in enumerate(whole) if size > 1]
    spread = recipes.reshape(found.recipe, [part[axis] for axis in kept])
    recipe = recipes.broadcast(spread, [whole[axis] for axis in kept])
    return found.within(
        recipe, "constant" if unit.size == 1 else f"{array.size // unit.size} repeats"
    )


def _shrink(size: int, holds: Callable[[int], bool]) -> int:
    """Return the smallest divisor of `size` that `holds`, as its multiples then must too."""
    if size > 1 and holds(1):
        return 1
    rest, factor = size, 2
    while rest > 1:
        factor = factor if factor * factor <= rest else rest
        if rest % factor == 0:
            while size % factor == 0 and size > factor and holds(size // factor):
                size //= factor
            while rest % factor == 0:
                rest //= factor
        factor += 1
    return size


def _split(array: Array, axis: int, outer: int) -> Array:
    return np.reshape(array, (*array.shape[:axis], outer, -1, *array.shape[axis + 1 :]))


def _has_period(array: Array, axis: int, period: int) -> bool:
    tiles = _split(array, axis, array.shape[axis] // period)
    return equal(tiles, along(tiles, axis, 0, 1))


def _has_cells(array: Array, axis: int, count: int) -> bool:
    cells = _split(array, axis, count)
    return equal(cells, along(cells, axis + 1, 0, 1))
