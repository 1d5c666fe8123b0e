"""Templates of quantized tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inflaters import recipes
from inflaters.dtypes import DType, as_dtype
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.layout import Layout
from inflaters.recipes import Recipe
from inflaters.templates import MANTISSA_BITS, Template, as_integer
from inflaters.tensors import Quantization


def quantized(
    template: Template,
    scale: float | Sequence[float],
    zero_point: int | Sequence[int],
    dtype: object,
    *,
    axis: int | None = None,
) -> Template:
    """Quantize a float template as torch would, or store an integer template's values as given.

    With `axis`, pass one scale and one zero point for each channel.
    """
    if not isinstance(template, Template) or not (
        template.dtype.name in MANTISSA_BITS or template.dtype.integer
    ):
        raise InvalidTypeError(
            "quantized needs a float or integer template, such as randn(...). "
            "A tensor that is already quantized can be passed as it is."
        )
    kind, layout = as_dtype(dtype), template.layout
    if not kind.quantized:
        raise InvalidTypeError(f"quantized needs quint8, qint8 or qint32, but got {kind.name}.")
    quantization = _checked_quantization(scale, zero_point, axis, layout, kind)
    shape = [1] * len(layout.stored_shape)
    if quantization.axis is not None:
        shape[layout.order.index(quantization.axis)] = -1
    scales, points = (part.reshape(shape) for part in quantization.arrays)
    limits = np.iinfo(kind.holder)

    def make(seed: int) -> Recipe:
        x = template.make(seed)
        if template.dtype.floating:
            x = recipes.multiply(recipes.cast(x, "float32"), 1 / scales.astype(np.float32))
            tie_to_even = 1.5 * 2**52  # beside this, a float64 has no room for fractions
            x = recipes.add(recipes.cast(x, "float64"), tie_to_even)
            x = recipes.add(x, points - tie_to_even)
        x = recipes.maximum(recipes.cast(x, "float64"), limits.min)
        return recipes.cast(recipes.minimum(x, limits.max), kind.plain)

    words = f"{template.words}, quantized"
    return replace(template, dtype=kind, words=words, make=make, quantization=quantization)


def _checked_quantization(
    scale: Any, zero_point: Any, axis: int | None, layout: Layout, kind: DType
) -> Quantization:
    try:
        scales = tuple(map(float, np.ravel(scale)))
    except (TypeError, ValueError):
        raise InvalidTypeError(f"quantized needs numbers as scales, not {scale!r}.") from None
    points = tuple(as_integer("A zero point", point) for point in np.ravel(zero_point))
    if axis is not None:
        if not -len(layout.shape) <= axis < len(layout.shape) or layout.core.size != layout.size:
            raise InvalidValueError(f"quantized cannot use axis {axis} of {list(layout.shape)}.")
        axis %= len(layout.shape)
    count, limits = 1 if axis is None else layout.shape[axis], np.iinfo(kind.holder)
    if len(scales) != count or len(points) != count:
        raise InvalidValueError(
            f"quantized needs {count} scale and zero point here, but got {len(scales)} and "
            f"{len(points)}. For one pair per channel, name the channels' axis=."
        )
    if not all(0 < s < math.inf for s in scales) or not all(
        limits.min <= point <= limits.max for point in points
    ):
        raise InvalidValueError(
            f"quantized needs positive scales, and zero points from {limits.min} to {limits.max}."
        )
    return Quantization(scales, points, axis)
