"""Integers of a few bits, several to a word: masks, labels. Costs those bits.

Deflate packs odd widths as well by itself, so they are tried only where there is none.
"""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner


def encode(array: Array, inner: Inner) -> Found | None:
    if array.dtype.kind == "f" or array.size < 64:
        return None
    low = array.min()
    width = max((int(array.max()) - int(low)).bit_length(), 1)
    in_bytes = width in (1, 2, 4)
    word = np.dtype(np.uint8 if in_bytes else np.int64)
    count = 8 * word.itemsize // width
    if not in_bytes and (inner.costs.compressed or count * array.itemsize <= 8):
        return None
    values = np.zeros(-(-array.size // count) * count, word)
    values[: array.size] = (array - low).reshape(-1).view(f"u{array.itemsize}")
    words = np.zeros(values.size // count, word)
    for slot in range(count):
        words |= values[slot::count] << word.type(slot * width)
    found = inner(words)
    spread = recipes.shift_right(
        recipes.reshape(found.recipe, (words.size, 1)), np.arange(count) * width
    )
    unpacked = recipes.view(recipes.bitwise_and(spread, 2**width - 1), (array.size,), (1,))
    recipe = recipes.cast(unpacked, array.dtype)
    return found.within(recipes.add(recipe, low) if low else recipe, f"{width}-bit packing")
