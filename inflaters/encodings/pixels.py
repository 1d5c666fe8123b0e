"""8-bit images, for runtimes that can loop. Costs what a pixel's neighbours fail to predict.

It needs about 4% fewer bytes than differences along both axes.
"""

import math

import numpy as np

from inflaters import prediction, recipes
from inflaters.dtypes import Array
from inflaters.encodings import entropy
from inflaters.encodings.base import Found, Inner
from inflaters.recipes import Op

_LEAST_SIDE, _MOST_CHANNELS = 32, 4
_WIDTH = 1.3  # more lanes than usual make up for the time that predicting takes


def encode(array: Array, inner: Inner) -> Found | None:
    if not inner.costs.has(Op.UNPREDICT) or array.dtype != np.uint8 or array.ndim < 2:
        return None
    channels_last = array.shape[-1] <= _MOST_CHANNELS
    rows = array.ndim - 2 - channels_last
    sides = array.shape[rows : rows + 2]
    if rows < 0 or min(sides) < _LEAST_SIDE or not recipes.is_predictable(*sides):
        return None
    channel = array.ndim - 1 if channels_last else rows - 1
    has_channels = channel >= 0 and array.shape[channel] <= _MOST_CHANNELS
    centred = (array ^ 128).view(np.int8)
    if has_channels:
        centred = np.diff(centred, axis=channel, prepend=np.int8(0))
    errors = prediction.residuals(centred.reshape(math.prod(array.shape[:rows]), *sides, -1))
    found = entropy.encode(errors, inner, width=_WIDTH)
    if found is None:
        return None
    recipe = recipes.reshape(recipes.unpredict(found.recipe), array.shape)
    if has_channels:
        recipe = recipes.cumsum(recipe, channel)
    return found.within(recipes.add(recipes.bitcast(recipe, "uint8"), 128), "predicted pixels")
