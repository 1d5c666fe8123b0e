"""An image's residuals, with its 8x8 blocks sorted from smooth to detailed.

Deflate then builds a code for each kind of block. That saves about 4%, for 3 bits a block.
"""

import math

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner
from inflaters.recipes import Recipe

_SIDE, _CLASSES = 8, 8


def encode(array: Array, inner: Inner) -> Found | None:
    if not inner.costs.compressed or array.itemsize != 1 or array.ndim < 2 or array.size < 2**15:
        return None
    width = math.prod(array.shape[-2:] if array.shape[-1] <= 4 else array.shape[-1:])
    height = array.size // width
    if min(width, height) < 4 * _SIDE:
        return None
    padded = np.pad(array.reshape(height, width), [(0, -height % _SIDE), (0, -width % _SIDE)])
    rows, columns = (size // _SIDE for size in padded.shape)
    # A block's rows move as whole int64 words, which is quicker on the host and on the device.
    words = np.ascontiguousarray(padded).view(np.int64).reshape(rows, _SIDE, columns)
    blocks = np.ascontiguousarray(words.transpose(0, 2, 1)).reshape(-1, _SIDE)
    activity = np.abs(blocks.view(np.int8)).view(np.uint8).sum(axis=1, dtype=np.uint16)
    order, unsorted = sort_into_classes(activity, _CLASSES, inner)
    restored = recipes.gather(recipes.read(blocks[order]), unsorted)
    picture = recipes.permute(recipes.reshape(restored, (rows, columns, _SIDE)), (0, 2, 1))
    cropped = recipes.view(
        recipes.bitcast(picture, array.dtype), (height, width), (columns * _SIDE, 1)
    )
    return Found(cropped, ("sorted blocks",))


def sort_into_classes(activity: Array, classes: int, inner: Inner) -> tuple[Array, Recipe]:
    """Return an order of the blocks from calm to busy, and a recipe for the index that undoes it.

    Within a class the order rises, so it costs little as deltas.
    """
    bounds = np.sort(activity)[np.arange(1, classes) * activity.size // classes]
    order = np.argsort(np.searchsorted(bounds, activity).astype(np.uint8), kind="stable")
    count = recipes.iota(order.size)
    return order, recipes.scatter(count, inner.full_search(order).recipe, count)
