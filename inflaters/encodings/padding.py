"""Content inside a border of one value: padded tokens, silence, letterboxed images."""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, along, bits, equal, subset

_LEAST_SHARE = 1 / 8


def encode(array: Array, inner: Inner) -> Found | None:
    for corner in (-1, 0):
        fill = np.asarray(array[(corner,) * array.ndim])
        if np.mean(bits(subset(array)) == bits(fill)) >= _LEAST_SHARE / 2:
            found = _trimmed(array, fill, inner)
            if found:
                return found
    return None


def _trimmed(array: Array, fill: Array, inner: Inner) -> Found | None:
    content, borders = array, []
    for axis, size in enumerate(array.shape):
        if not any(equal(along(content, axis, at, at + 1), fill) for at in (0, size - 1)):
            continue
        others = tuple(other for other in range(array.ndim) if other != axis)
        used = (bits(content) != bits(fill)).any(axis=others)
        start, stop = int(used.argmax()), size - int(used[::-1].argmax())
        if stop - start <= size * (1 - _LEAST_SHARE / 2):
            content = along(content, axis, start, stop)
            borders.append((axis, start, size - stop))
    if content.size > array.size * (1 - _LEAST_SHARE):
        return None
    found = inner.full_search(content)
    recipe = found.recipe
    for axis, *widths in reversed(borders):
        before, after = (
            recipes.broadcast(
                recipes.read(fill), (*recipe.shape[:axis], n, *recipe.shape[axis + 1 :])
            )
            for n in widths
        )
        recipe = recipes.concat(before, recipe, axis) if before.size else recipe
        recipe = recipes.concat(recipe, after, axis) if after.size else recipe
    return found.within(recipe, "padding")
