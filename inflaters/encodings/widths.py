"""Small signed residuals, each block packed as narrowly as it can be: for files without deflate.

A block fills at most one int64. It costs its own bytes, and four bits to say how many.
"""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner


def encode(array: Array, inner: Inner) -> Found | None:
    if inner.costs.compressed or array.dtype.kind == "f" or array.itemsize > 2 or array.size < 1024:
        return None
    count = 8 // array.itemsize
    # Two rows of an image are more alike than twice as much of one.
    rows = 2 if array.ndim > 1 and array.shape[-1] >= 8 * count else 1
    width = array.shape[-1] if rows == 2 else array.size
    grid = array.reshape(-1, width).view(f"i{array.itemsize}")
    height, columns = len(grid), count // rows
    grid = np.pad(grid, [(0, -height % rows), (0, -width % columns)])
    tiles = grid.reshape(-1, rows, grid.shape[1] // columns, columns).transpose(0, 2, 1, 3)
    blocks = tiles.reshape(-1, count).astype(np.int64)

    bits = np.frexp(np.maximum(blocks, ~blocks).max(axis=1))[1] + blocks.any(axis=1)
    lengths = -(-bits // array.itemsize)
    if lengths.mean() > 7.5:
        return None
    each = (lengths * array.itemsize).astype(np.int64)[:, None]
    words = ((blocks & ((1 << each) - 1)) << (each * np.arange(count))).sum(axis=1)
    packed = words.view(np.uint8).reshape(-1, 8)[np.arange(8) < lengths[:, None]]

    stored = recipes.read(np.pad(packed, (8, 0)))
    length = recipes.cast(inner.full_search(lengths.astype(np.uint8)).recipe, "int32")
    # The eight bytes that end with a block hold it in their top bits, above others' bytes.
    ends = recipes.reshape(recipes.cumsum(length, 0), (len(blocks), 1))
    word = recipes.bitcast(recipes.gather(stored, recipes.add(ends, np.arange(8))), "int64")
    # A product lifts each value to the very top, and a shift brings it down with its sign.
    sizes = np.arange(9)[:, None] * array.itemsize
    lifts = np.where(sizes, 1 << (sizes * np.arange(count)[::-1]), 0)
    lifted = recipes.multiply(
        recipes.gather(recipes.read(lifts), length), recipes.reshape(word, (len(blocks), 1))
    )
    values = recipes.shift_right(
        lifted, recipes.gather(recipes.read(np.minimum(64 - sizes, 63)), length)
    )
    whole = recipes.reshape(recipes.cast(values, array.dtype), tiles.shape)
    cropped = recipes.view(
        recipes.permute(whole, (0, 2, 1, 3)), (height, width), (grid.shape[1], 1)
    )
    return Found(cropped, ("packed blocks",))
