"""One value in many places: one-hot and sparse tensors. Costs a position for each other one."""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, bits, subset

_MOST_EXCEPTIONS = 0.6


def encode(array: Array, inner: Inner) -> Found | None:
    probe = bits(subset(array, 512))
    values, counts = np.unique(probe, return_counts=True)
    usual = values[counts.argmax()]
    if np.mean(probe != usual) > _MOST_EXCEPTIONS:
        return None
    if array.itemsize == 1 and np.mean(probe != usual) > 1 / 8:
        return None  # a position costs as much as such a value
    flat = array.reshape(-1)
    positions = np.flatnonzero(bits(flat) != usual)
    if not 0 < positions.size <= flat.size * _MOST_EXCEPTIONS:
        return None
    base = recipes.broadcast(recipes.read(usual.view(flat.dtype)), flat.shape)
    recipe = recipes.scatter(
        base, inner.full_search(positions).recipe, inner.full_search(flat[positions]).recipe
    )
    return Found(recipe, (f"sparse ({positions.size:,} values)",))
