"""Integers that a narrower type holds, perhaps after an offset. Costs that type's bytes."""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner


def encode(array: Array, inner: Inner) -> Found | None:
    if array.dtype.kind == "f" or array.itemsize == 1:
        return None
    low, high = int(array.min()), int(array.max())
    for names in (("uint8", "int8"), ("int16",), ("int32",)):
        types = [np.iinfo(name) for name in names]
        if types[0].bits >= 8 * array.itemsize or high - low >= 2 ** types[0].bits:
            continue
        fitting = next((kind for kind in types if kind.min <= low and high <= kind.max), None)
        kind = fitting or types[0]
        offset = np.array(0 if fitting else low - kind.min).astype(array.dtype)
        found = inner((array - offset if offset else array).astype(kind.dtype))
        recipe = recipes.cast(found.recipe, array.dtype)
        return found.within(recipes.add(recipe, offset) if offset else recipe, f"as {kind.dtype}")
    return None
