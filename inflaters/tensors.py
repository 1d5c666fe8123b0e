"""A tensor on its way in (`HostTensor`) and as it is stored (`TensorRecipe`)."""

import sys
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inflaters.dtypes import Array, DType, as_dtype
from inflaters.errors import InvalidTypeError
from inflaters.evaluator import evaluate
from inflaters.layout import Layout, contiguous_strides, strided
from inflaters.recipes import Recipe, has_loops, steps, view


@dataclass(frozen=True)
class Quantization:
    """One scale and zero point, or with `axis` one for each channel.

    Zero points are floats only in torch's per-channel scheme with float parameters.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...] | tuple[float, ...]
    axis: int | None = None

    @property
    def arrays(self) -> tuple[Array, Array]:
        """Scales and zero points in the types that torch keeps them in."""
        floats = any(isinstance(point, float) for point in self.zero_points)
        return (
            np.array(self.scales, np.float32 if floats else np.float64),
            np.array(self.zero_points, np.float32 if floats else np.int64),
        )


@dataclass(frozen=True)
class HostTensor:
    """A torch tensor or NumPy array, seen through NumPy. It shares the original's memory."""

    array: Array
    dtype: DType
    layout: Layout
    quantization: Quantization | None = None

    def checksum(self) -> int:
        """Return the CRC-32 of the elements in row-major order, counting expanded axes once."""
        total = 0
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        distinct = self.layout.collapse(self.array)
        for chunk in np.nditer(distinct, flags, order="C", buffersize=1 << 18):
            total = zlib.crc32(np.asarray(chunk).tobytes(), total)
        for part in self.quantization.arrays if self.quantization else ():
            total = zlib.crc32(part.tobytes(), total)
        return total


@dataclass(frozen=True)
class TensorRecipe:
    """A tensor as it is stored. `values` makes its elements in the order of `Layout.pack`."""

    values: Recipe
    dtype: DType
    layout: Layout
    quantization: Quantization | None
    words: str  # what the recipe does, for people

    @property
    def raw_bytes(self) -> int:
        return self.layout.size * self.dtype.size

    @property
    def memory_bytes(self) -> int:
        """The largest single allocation that regenerating makes."""
        largest = max(step.size * step.kind.size for step in steps(self.values))
        return max(largest, self.layout.span * self.dtype.size)

    @property
    def has_loops(self) -> bool:
        return has_loops(self.values)

    def rearranged(self, dense: Layout) -> "TensorRecipe":
        """Return a recipe for the same values in a layout without gaps or repeats."""
        layout, strides = self.layout, list(self.layout.strides)
        if self.values.size != layout.span:  # only the distinct elements are stored
            for axis, step in zip(layout.order, contiguous_strides(layout.core.shape), strict=True):
                strides[axis] = step if strides[axis] else 0
        values = view(self.values, dense.core.shape, [strides[axis] for axis in dense.order])
        return replace(self, values=values, layout=dense)

    def regenerate(self) -> HostTensor:
        array = self.layout.unpack(evaluate(self.values))
        return HostTensor(array, self.dtype, self.layout, self.quantization)


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # without it, nobody can hold a torch tensor
    return torch is not None and isinstance(value, torch.Tensor)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | HostTensor) or is_torch_tensor(value)


def capture(value: object) -> HostTensor:
    """Return any tensor or array as a `HostTensor`, without copying it."""
    if isinstance(value, HostTensor):
        return value
    if isinstance(value, np.ndarray):
        return _from_numpy(value)
    if is_torch_tensor(value):
        return _from_torch(value)
    raise InvalidTypeError(f"Expected a tensor or a NumPy array, but got {type(value).__name__}.")


def _from_numpy(array: Array) -> HostTensor:
    if isinstance(array, np.ma.MaskedArray):
        raise InvalidTypeError("A masked array would lose its mask. Pass array.filled(value).")
    dtype = as_dtype(array.dtype)
    array = np.asarray(array, dtype.holder)
    if not array.size or any(step < 0 or step % dtype.size for step in array.strides):
        return HostTensor(array, dtype, Layout.of(array.shape))  # torch has no such strides
    strides = tuple(step // dtype.size for step in array.strides)
    return HostTensor(array, dtype, Layout(array.shape, strides))


def _from_torch(tensor: Any) -> HostTensor:
    import torch

    if tensor.layout != torch.strided or tensor.is_nested:
        raise InvalidTypeError(
            "Only dense tensors can be stored. Pass tensor.to_dense(), or rebuild the tensor "
            "from dense parts with inflaters.custom."
        )
    if tensor.is_meta:
        raise InvalidTypeError("A meta tensor has no values. Use a template, such as randn.")
    dtype = as_dtype(tensor.dtype)
    layout = Layout(tuple(tensor.shape), tuple(tensor.stride()))
    quantization = _quantization(tensor) if tensor.is_quantized else None
    if not layout.size:
        return HostTensor(np.zeros(layout.shape, dtype.holder), dtype, layout, quantization)
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    whole = memory[: len(memory) - len(memory) % dtype.size].view(dtype.holder)
    array = strided(whole[tensor.storage_offset() :], layout.shape, tensor.stride())
    return HostTensor(array, dtype, layout, quantization)


def _quantization(tensor: Any) -> Quantization:
    if "per_tensor" in str(tensor.qscheme()):
        return Quantization((tensor.q_scale(),), (tensor.q_zero_point(),))
    return Quantization(
        tuple(tensor.q_per_channel_scales().tolist()),
        tuple(tensor.q_per_channel_zero_points().tolist()),
        tensor.q_per_channel_axis(),
    )
