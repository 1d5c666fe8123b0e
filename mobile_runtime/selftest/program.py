"""A small language of tensor operations on memory that is laid out beforehand.

Each check is written in it once, and each target translates it to its runtime's operators. An
operation computes in the promoted type of its inputs, and casts to that of its output.
"""

import enum
import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from inflaters.dtypes import Array


class Op(enum.IntEnum):
    """An operation of the language. In the comments, `p` is the instruction's parameter."""

    COPY = 0
    FILL = 1  # with p
    COUNT = 2  # 0, 1, 2, ...
    ADD = 3  # x + p * y
    MULTIPLY = 4
    DIVIDE = 5
    FLOOR_DIVIDE = 6  # of integers from 0 up
    REMAINDER = 7
    SHIFT_RIGHT = 8  # by p, keeping the sign
    XOR = 9
    LESS = 10
    LESS_EQUAL = 11
    WHERE = 12
    MAXIMUM = 13
    ABS = 14
    SQRT = 15
    SUM = 16  # this and the next three along the axis p
    AMAX = 17
    ARGMAX = 18
    CUMSUM = 19
    GATHER = 20  # x[y]
    ADD_AT = 21  # out[x] += y
    FILL_AT = 22  # out[x] = p
    REPEAT = 23  # unless `out` is true, as all its elements are or none, go back by p instructions


@dataclass(eq=False)
class Buffer:
    dtype: str
    size: int
    data: Array | None = None  # of a constant
    maker: "Program | None" = None  # computes the constant, up to rounding, from smaller ones


@dataclass(frozen=True)
class Slice:
    """Consecutive elements of a buffer, as a tensor."""

    buffer: Buffer
    shape: tuple[int, ...]
    offset: int = 0

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flat(self) -> "Slice":
        return self.reshape(self.size)

    def reshape(self, *shape: int) -> "Slice":
        return replace(self, shape=shape)

    def rows(self, start: int, stop: int) -> "Slice":
        """Return a stretch of the first axis."""
        offset = self.offset + start * math.prod(self.shape[1:])
        return Slice(self.buffer, (stop - start, *self.shape[1:]), offset)


def empty(dtype: str, *shape: int) -> Slice:
    return Slice(Buffer(dtype, math.prod(shape)), shape)


def extend(buffer: Buffer, *shape: int) -> Slice:
    """Make a buffer longer, and return the new part."""
    view = Slice(buffer, shape, buffer.size)
    buffer.size += view.size
    return view


def constant(values: ArrayLike, dtype: str | None = None) -> Slice:
    """Return a constant. Without a `dtype`, it takes four bytes per value if that is exact."""
    array = np.atleast_1d(np.asarray(values, dtype))
    if dtype is None and array.itemsize == 8:
        narrow = array.astype(f"{array.dtype.kind}4")
        array = narrow if np.array_equal(narrow, array) else array
    return Slice(Buffer(array.dtype.name, array.size, array.reshape(-1)), array.shape)


def number(value: float) -> Slice:
    """Return a float64, which makes an operation compute in that type."""
    return constant(value, "float64")


def single(value: float) -> float:
    """Round to float32's precision, but not to its range, so that a table can store 4 bytes."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(float(np.float32(fraction)), exponent)


@dataclass(frozen=True)
class Instruction:
    op: Op
    out: Slice
    inputs: tuple[Slice, ...] = ()
    parameter: int | float = 0
    turns: int = 1  # how often it runs


class Code(list[Instruction]):
    def emit(self, op: Op, out: Slice, *inputs: Slice, p: float = 0) -> Slice:
        self.append(Instruction(op, out, inputs, p))
        return out

    def new(self, op: Op, dtype: str, *inputs: Slice, p: float = 0) -> Slice:
        """Apply an elementwise operation, into new memory."""
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        return self.emit(op, empty(dtype, *shape), *inputs, p=p)

    def update(self, x: Slice, op: Op, *others: Slice, p: float = 0) -> Slice:
        """Apply an operation to `x` in place."""
        return self.emit(op, x, x, *others, p=p)

    def reduce(self, op: Op, out: Slice, x: Slice, axis: int = 0) -> Slice:
        """Reduce an axis of `x`. `out` may have any shape of the right size."""
        self.emit(op, out.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :]), x, p=axis)
        return out

    def gather(self, table: Slice, index: Slice) -> Slice:
        """Return `table[index]`, for a flat table."""
        out = empty(table.dtype, *index.shape)
        self.emit(Op.GATHER, out.flat, table.flat, index.flat)
        return out


@dataclass(frozen=True)
class Program:
    inputs: list[Slice] = field(default_factory=list)  # into which the outputs are to be copied
    code: Code = field(default_factory=Code)
    result: Slice = field(default_factory=lambda: empty("float32", 1))  # a check's score
