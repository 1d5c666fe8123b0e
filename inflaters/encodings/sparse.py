"""One value nearly everywhere: one-hot and sparse tensors. Costs a position for each other one."""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, bits, sample

_MOST_EXCEPTIONS = 1 / 3


def encode(array: Array, inner: Inner) -> Found | None:
    probe = bits(sample(array, 512))
    usual = np.sort(probe)[probe.size // 2]  # a value that most elements have is the median
    if np.mean(probe != usual) > _MOST_EXCEPTIONS:
        return None
    flat = array.reshape(-1)
    positions = np.flatnonzero(bits(flat) != usual)
    if not 0 < positions.size <= flat.size * _MOST_EXCEPTIONS:
        return None
    base = recipes.broadcast(recipes.read(usual.view(flat.dtype)), flat.shape)
    recipe = recipes.scatter(
        base, inner.afresh(positions).recipe, inner.afresh(flat[positions]).recipe
    )
    return Found(recipe, (f"sparse ({positions.size:,} values)",))
