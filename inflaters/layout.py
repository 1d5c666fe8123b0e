"""Shapes and strides: which elements of a tensor need storing, and where they go back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from inflaters.dtypes import Array
from inflaters.errors import InvalidValueError
from inflaters.units import MAX_AXES

_SMALL_SPAN_BYTES = 64  # gaps this small cost less to store than to skip


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


def strided(flat: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """Return a view of a flat array. Strides count elements, and the caller checks the bounds."""
    return as_strided(flat, shape, [step * flat.strides[0] for step in strides])


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_AXES:
            raise InvalidValueError(
                f"A tensor has at most {MAX_AXES} axes, and this has {len(self.shape)}. Reshape it."
            )

    @classmethod
    def of(cls, shape: Sequence[int], memory_format: object = None) -> "Layout":
        """Return the dense layout that torch gives `shape` in a memory format."""
        name = str(memory_format).removeprefix("torch.")
        if name in ("None", "contiguous", "contiguous_format"):
            return cls(tuple(shape), contiguous_strides(shape))
        rank = {"channels_last": 4, "channels_last_3d": 5}.get(name)
        if rank != len(shape):
            raise InvalidValueError(
                f"The memory format {name} does not fit a tensor of {len(shape)} dimensions. "
                "Use contiguous_format, channels_last (4) or channels_last_3d (5)."
            )
        batch, *space, channel = contiguous_strides([shape[0], *shape[2:], shape[1]])
        return cls(tuple(shape), (batch, channel, *space))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The number of elements of memory from the tensor's first to its last."""
        if not self.size:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def collapsed(self) -> "Layout":
        """The same memory, with each expanded axis shrunk to one element."""
        sizes = zip(self.shape, self.strides, strict=True)
        return Layout(tuple(n if step else min(n, 1) for n, step in sizes), self.strides)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost in memory. Those of size 1 keep their place."""
        shape = self.collapsed.shape
        moving = [axis for axis, n in enumerate(shape) if n != 1]
        ranked = iter(sorted(moving, key=lambda axis: -self.strides[axis]))
        return tuple(axis if n == 1 else next(ranked) for axis, n in enumerate(shape))

    @property
    def core(self) -> "Layout":
        """The layout of the distinct elements, with its axes in memory order."""
        shape, order = self.collapsed.shape, self.order
        return Layout(tuple(shape[i] for i in order), tuple(self.strides[i] for i in order))

    @property
    def overlaps(self) -> bool:
        """Whether axes interleave in memory, as sliding windows do."""
        core, reach = self.core, 1
        for n, step in zip(reversed(core.shape), reversed(core.strides), strict=True):
            if n > 1 and step < reach:
                return self.size > 0
            reach += (n - 1) * step
        return False

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the values that a recipe must make for this layout."""
        return (self.span,) if self.overlaps else self.core.shape

    def collapse(self, array: Array) -> Array:
        window: Any = (*(slice(n) for n in self.collapsed.shape), ...)
        return np.asarray(array[window])

    def pack(self, array: Array) -> Array:
        """Return the values to store for `array`. What lies in gaps between them is never kept."""
        distinct = self.collapse(array)
        small_gaps = distinct.size < self.span <= _SMALL_SPAN_BYTES // array.itemsize
        if self.overlaps or small_gaps:
            memory = np.zeros(self.span, array.dtype)
            strided(memory, distinct.shape, self.strides)[...] = distinct
            return memory
        return distinct.transpose(self.order)

    def unpack(self, values: Array) -> Array:
        """Undo `pack`. The stored `values` are either the whole span or the core."""
        if (values.size == self.span and values.shape != self.core.shape) or self.overlaps:
            return strided(values.reshape(-1), self.shape, self.strides)
        distinct = values.reshape(self.core.shape).transpose(np.argsort(self.order))
        return np.broadcast_to(distinct, self.shape)
