"""A few stacked planes of which some repeat, such as the x and y of a coordinate grid."""

import functools

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, along, equal

_MOST_PLANES = 8


def encode(array: Array, inner: Inner) -> Found | None:
    for axis, size in enumerate(array.shape):
        if size > _MOST_PLANES or array.size < 64 * size:
            continue
        planes = np.split(array, size, axis)
        if any(map(_repeats, planes)):
            parts = [inner.full_search(plane) for plane in planes]
            join = functools.partial(recipes.concat, axis=axis)
            words = dict.fromkeys(word for part in parts for word in part.words)
            recipe = functools.reduce(join, (part.recipe for part in parts))
            return Found(recipe, (f"{size} planes", *words))
    return None


def _repeats(plane: Array) -> bool:
    axes = (axis for axis, size in enumerate(plane.shape) if size > 1)
    return any(equal(plane, along(plane, axis, 0, 1)) for axis in axes)
