"""Matrices that are constant along each diagonal: identities, causal and banded masks.

Costs one value for each diagonal, and those are mostly runs.
"""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, equal


def encode(array: Array, inner: Inner) -> Found | None:
    if array.ndim < 2 or min(array.shape[-2:]) < 8:
        return None
    if not equal(array[..., 1:, 1:], array[..., :-1, :-1]):
        return None
    rows, columns = array.shape[-2:]
    edge = np.concatenate([array[..., :0:-1, 0], array[..., 0, :]], axis=-1)
    found, length = inner(edge), rows + columns - 1
    # Views cannot step backwards, so the rows come out upside down and are then turned.
    windows = recipes.view(found.recipe, (rows, edge.size // length, columns), (1, length, 1))
    upwards = recipes.add(recipes.multiply(recipes.iota(rows), -1), rows - 1)
    return found.within(recipes.permute(recipes.gather(windows, upwards), (1, 0, 2)), "diagonals")
