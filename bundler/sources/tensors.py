"""Gives what was read the dtype, shape and memory format that were asked for."""

import math
from typing import Any

import numpy as np
import torch

from bundler.sources.numbers import as_array
from bundler.sources.options import Context, TensorOptions, sizes
from inflaters.dtypes import as_dtype
from inflaters.errors import InvalidValueError
from inflaters.layout import Layout
from inflaters.tensors import capture, is_tensor


def as_tensor(value: Any, options: TensorOptions, context: Context, *, typed: bool) -> torch.Tensor:
    """`typed` says that the source chose its own dtype, as a .npy does and a CSV does not."""
    if not is_tensor(value):
        value, typed = as_array(value), False
    # Only torch's own files mean their strides. Fortran order is an accident of saving.
    keeps_layout = isinstance(value, torch.Tensor) and options.memory_format is None
    host = capture(value)  # which refuses what cannot be stored
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(np.array(host.array))
    tensor: torch.Tensor = value.detach()
    own = as_dtype(tensor.dtype).name
    if options.dtype:
        tensor = _converted(tensor, options.dtype)
    elif own != context.floats and (own == "float64" or (not typed and own == "float32")):
        if typed:
            context.note(f"float64 was converted to the model's {context.floats}; dtype= sets it.")
        tensor = _converted(tensor, context.floats)
    if options.shape is not None:
        tensor = _reshaped(tensor, sizes(options.shape, "shape"))
    if keeps_layout or tensor.is_quantized:
        return tensor
    layout = Layout.of(tensor.shape, options.memory_format)
    return torch.empty_strided(layout.shape, layout.strides, dtype=tensor.dtype).copy_(tensor)


def _converted(tensor: torch.Tensor, name: str) -> torch.Tensor:
    kind = as_dtype(name)
    if kind.quantized or tensor.is_quantized or (tensor.is_complex() and not kind.complex):
        raise InvalidValueError(f"Its {tensor.dtype} cannot become {kind.name}. Leave out dtype.")
    result = tensor.to(getattr(torch, kind.name))
    if kind.floating and as_dtype(tensor.dtype).integer:
        lost = result.double().to(tensor.dtype) != tensor
    elif kind.floating or kind.complex:
        lost = tensor.isfinite() & ~result.to(torch.complex128).isfinite()
    else:
        lost = result.double() != tensor.double()
    if lost.any():
        raise InvalidValueError(
            f"Its value {tensor[lost][0].item()} does not fit {kind.name}. Set another dtype."
        )
    return result


def _reshaped(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    known = math.prod(size for size in shape if size != -1)
    free = shape.count(-1) == 1 and known > 0 and tensor.numel() % known == 0
    if min(shape, default=0) < -1 or not (free or (-1 not in shape and known == tensor.numel())):
        raise InvalidValueError(
            f"Its shape {list(tensor.shape)} cannot become {list(shape)}. "
            "shape= only regroups the elements, and one size may be -1."
        )
    return tensor.reshape(shape)
