"""Floats that a narrower float holds exactly. Costs half the bytes, or a quarter."""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array, as_dtype, numbers, to_bfloat16
from inflaters.encodings.base import Found, Inner, equal, subset


def encode(array: Array, inner: Inner) -> Found | None:
    if array.dtype.kind != "f":
        return None
    for name in ("float16", "bfloat16", "float32")[: 3 if array.itemsize == 8 else 2]:
        if _narrowed(subset(array), name) is None:
            continue
        narrow = _narrowed(array, name)
        if narrow is not None:
            found = inner.full_search(narrow) if name == "float32" else inner(narrow.view(np.int16))
            recipe = recipes.cast(recipes.bitcast(found.recipe, name), array.dtype)
            return found.within(recipe, f"as {name}")
    return None


def _narrowed(array: Array, name: str) -> Array | None:
    narrow = to_bfloat16(array.astype(np.float32)) if name == "bfloat16" else array.astype(name)
    widened = numbers(narrow, as_dtype(name)).astype(array.dtype)
    return narrow if equal(widened, array) and not np.isnan(widened).any() else None
