"""Multi-byte numbers, split into byte planes, so that exponents and high bytes deflate well."""

import functools

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, subset


def encode(array: Array, inner: Inner) -> Found | None:
    if not inner.costs.compressed or array.itemsize == 1 or array.size < 64:
        return None
    # Small numbers of both signs would have two high bytes; shifted by 128 they have one.
    shifted = array.dtype.kind == "i" and 0.1 < np.mean(subset(array) < 0) < 0.9
    values = np.ascontiguousarray(array + 128 if shifted else array)
    planes = values.reshape(-1).view(np.uint8).reshape(-1, array.itemsize).T
    # Arithmetic puts them together ten times as fast as torch transposes bytes.
    lowest_last = [recipes.cast(recipes.read(x), f"int{8 * array.itemsize}") for x in planes[::-1]]
    whole = functools.reduce(lambda x, y: recipes.add(recipes.multiply(x, 256), y), lowest_last)
    recipe = recipes.bitcast(whole, array.dtype)
    return Found(recipes.add(recipe, -128) if shifted else recipe, ("byte planes",))
