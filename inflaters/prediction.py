"""The predictor behind the primitive `unpredict`: the median edge detector of JPEG-LS.

Arrays are int8, with the axes (before, row, column, after). Outside an image, pixels are 0.
"""

import numpy as np

from inflaters.dtypes import Array


def _predicted(left: Array, above: Array, corner: Array) -> Array:
    """Continue the slope, but stay between the two neighbours, which keeps an edge sharp."""
    low, high = np.minimum(left, above), np.maximum(left, above)
    return np.asarray(np.maximum(np.minimum(left + above - corner, high), low))


def residuals(pixels: Array) -> Array:
    x = np.pad(pixels, [(0, 0), (1, 0), (1, 0), (0, 0)])
    return np.asarray(pixels - _predicted(x[:, 1:, :-1], x[:, :-1, 1:], x[:, :-1, :-1]))


def restored(errors: Array) -> Array:
    """Undo `residuals`. The pixels on one antidiagonal do not depend on each other."""
    before, height, width, after = errors.shape
    padded = np.pad(errors, [(0, 0), (1, 0), (1, 0), (0, 0)])
    flat = np.ascontiguousarray(padded.reshape(before, -1, after).transpose(1, 0, 2))
    for diagonal in range(2, height + width + 1):
        top, bottom = max(diagonal - width, 1), min(diagonal - 1, height)
        start, stop = top * width + diagonal, bottom * width + diagonal + 1
        here, left, above, corner = (
            flat[start - back : stop - back : width] for back in (0, 1, width + 1, width + 2)
        )
        here += _predicted(left, above, corner)
    return flat.transpose(1, 0, 2).reshape(padded.shape)[:, 1:, 1:]
