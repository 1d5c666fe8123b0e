"""Templates of evenly spaced numbers, such as positions."""

import math
import numbers
from typing import Any

import numpy as np

from inflaters import recipes
from inflaters.conversions import decode, encode
from inflaters.dtypes import DType, as_dtype
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.layout import contiguous_strides
from inflaters.recipes import Recipe
from inflaters.templates import (
    MANTISSA_BITS,
    Size,
    Template,
    exact_integers,
    from_numbers,
    template_layout,
)

_INT64 = np.iinfo(np.int64)


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: object = None,
    size: Size | None = None,
    **options: Any,
) -> Template:
    """Return a template like `torch.arange`. `size` regroups its elements, as in `(1, 128)`."""
    if end is None:
        start, end = 0, start
    start, end, step = map(_number, (start, end, step))
    if step == 0 or (end != start and (end < start) != (step < 0)):
        raise InvalidValueError(
            f"arange cannot get from {start} to {end} in steps of {step}. Change the step."
        )
    whole = all(isinstance(number, int) for number in (start, end, step))
    steps = -((start - end) // step) if whole else (end - start) / step
    if steps > _INT64.max:
        raise InvalidValueError(f"arange from {start} to {end} is too long. Take larger steps.")
    count, dtype = math.ceil(steps), dtype or ("int64" if whole else "float32")
    template = ramp(count if size is None else size, start, step, dtype=dtype, **options)
    if template.layout.size != count:
        raise InvalidValueError(
            f"arange makes {count:,} elements here, which do not fill size={size}. "
            "Change the end or the size."
        )
    return template


def ramp(size: Size, start: float, step: float, *, dtype: object, **options: Any) -> Template:
    """Return a template that counts from `start` in row-major order, until `size` is filled."""
    layout, kind = template_layout("arange", (size,), options), as_dtype(dtype or "int64")
    start, step = _number(start), _number(step)
    last = start + step * max(layout.size - 1, 0)
    _check_fits(kind, start, step, last)
    strides = contiguous_strides(layout.shape)
    counted = _counted(layout.size, start, step, kind)
    values = recipes.view(counted, layout.stored_shape, [strides[axis] for axis in layout.order])
    words = f"counting from {start}" + ("" if step == 1 else f" in steps of {step}")
    return Template(kind, layout, words, lambda seed: values)


def _counted(count: int, start: float, step: float, kind: DType) -> Recipe:
    values = recipes.iota(count)
    if kind.integer:
        start, step = int(start), int(step)
    else:
        values = recipes.cast(values, "float64")
    if step != 1:
        values = recipes.multiply(values, step)
    if start:
        values = recipes.add(values, start)
    return from_numbers(values, kind)


def _check_fits(kind: DType, start: float, step: float, last: float) -> None:
    if kind.integer:
        least, most = exact_integers(kind)
        if start % 1 or step % 1:
            raise InvalidValueError(f"arange needs a whole start and step for {kind.name}.")
        fits = least <= min(start, last) and max(start, last) <= most
    elif kind.name in MANTISSA_BITS:
        fits = bool(np.isfinite(decode(encode(np.array([start, last], float), kind), kind)).all())
    else:
        raise InvalidTypeError(f"arange makes integers or floats, not {kind.name}.")
    if not fits:
        raise InvalidValueError(f"{start} to {last} does not fit {kind.name}. Use a wider dtype.")


def _number(given: Any) -> float:
    if getattr(given, "ndim", None) == 0:
        given = given.item()
    if not isinstance(given, numbers.Real):
        raise InvalidTypeError(f"arange needs numbers, but got {given!r}.")
    if isinstance(given, numbers.Integral):
        if _INT64.min <= int(given) <= _INT64.max:
            return int(given)
    elif math.isfinite(given):
        return float(given)
    raise InvalidValueError(f"arange needs finite numbers of up to 64 bits, but got {given}.")
