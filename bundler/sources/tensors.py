"""Gives what was read the dtype, shape and memory format that were asked for."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bundler.sources.numbers import as_array
from bundler.sources.options import Context, TensorOptions, sizes
from inflaters.conversions import decode, encode, overflows
from inflaters.dtypes import Array, DType, as_dtype
from inflaters.errors import InvalidValueError
from inflaters.layout import Layout, strided
from inflaters.tensors import HostTensor, capture, is_tensor, is_torch_tensor


def as_tensor(value: Any, options: TensorOptions, context: Context, *, typed: bool) -> HostTensor:
    """Return an array, a tensor or nested lists of numbers as the tensor that `options` describe.

    `typed` says that the source chose its own dtype, as a .npy does and a CSV does not.
    """
    if not is_tensor(value):
        value, typed = as_array(value), False
    source = capture(value)
    own = as_dtype(source.dtype.name)  # refuses a dtype that a file has and a bundle cannot
    dtype = _wanted_dtype(own, options, context, typed=typed)
    array = source.array if dtype == own else _converted(source, dtype)
    shape = array.shape if options.shape is None else _new_shape(array.shape, options.shape)
    # Keep the strides only of torch's own files. NumPy's Fortran order is rarely intended.
    if is_torch_tensor(value) and (options.memory_format is None or own.quantized):
        if dtype == own:
            return capture(value if options.shape is None else value.reshape(shape))
        layout = _layout_after_conversion(value, None if options.shape is None else shape)
    else:
        layout = Layout.of(shape, options.memory_format)
    result = strided(np.empty(layout.span, dtype.holder), layout.shape, layout.strides)
    result[...] = array.reshape(shape)
    return replace(source, array=result, dtype=dtype, layout=layout)


def as_list(tensor: Any) -> Any:
    """Return a tensor's values as Python numbers in nested lists, without its axes of size 1."""
    if isinstance(tensor, HostTensor):
        tensor = decode(tensor.array, as_dtype(tensor.dtype.name))
    return tensor.squeeze().tolist()


def _wanted_dtype(own: DType, options: TensorOptions, context: Context, *, typed: bool) -> DType:
    if options.dtype:
        dtype = as_dtype(options.dtype)
        if dtype.quantized or own.quantized or (own.complex and not dtype.complex):
            raise InvalidValueError(
                f"Its torch.{own.name} cannot become {dtype.name}. Leave out dtype."
            )
        return dtype
    if own.name == "float64" or (own.name == "float32" and not typed):
        if typed and own.name != context.floats:
            context.note(f"float64 was converted to the model's {context.floats}; dtype= sets it.")
        return as_dtype(context.floats)
    return own


def _converted(source: HostTensor, dtype: DType) -> Array:
    """Convert to `dtype`. Floats may round, but any other change of a value is refused."""
    before = decode(source.array, source.dtype)
    result = encode(before, dtype)
    after = decode(result, dtype)
    with np.errstate(all="ignore"):
        if dtype.floating and source.dtype.integer:
            lost = after.astype(np.float64).astype(before.dtype) != before
        elif dtype.floating:
            lost = overflows(before, dtype)
        elif dtype.complex:
            lost = np.isfinite(before) & ~np.isfinite(after)
        else:
            lost = after.astype(np.float64) != before.astype(np.float64)
    if lost.any():
        raise InvalidValueError(
            f"Its value {before[lost][0].item()} does not fit {dtype.name}. Set another dtype."
        )
    return result


def _new_shape(own: tuple[int, ...], given: int | list[int] | str) -> tuple[int, ...]:
    """Return the shape that shape= asks for, with any -1 filled in."""
    shape, count = sizes(given, "shape"), math.prod(own)
    known = math.prod(size for size in shape if size != -1)
    free = shape.count(-1) == 1 and known > 0 and count % known == 0
    if min(shape, default=0) < -1 or not (free or (-1 not in shape and known == count)):
        raise InvalidValueError(
            f"Its shape {list(own)} cannot become {list(shape)}. "
            "shape= only regroups the elements, and one size may be -1."
        )
    return tuple(count // known if size == -1 else size for size in shape)


def _layout_after_conversion(tensor: Any, shape: tuple[int, ...] | None) -> Layout:
    """Return the layout that torch gives a converted copy of `tensor`, reshaped to any `shape`."""
    import torch

    copy = torch.empty_like(tensor, dtype=torch.uint8)
    if shape is not None:
        copy = copy.reshape(shape)
    return Layout(tuple(copy.shape), tuple(copy.stride()))
