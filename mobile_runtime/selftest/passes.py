"""One pass over a tensor's elements, in chunks, that adds them up in many ways at once.

All that a sum needs to know of an element follows from its position, as a `Digit`. So a pass takes
the same few operations however many sums it has, and little memory however long the tensor is.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from inflaters import noise
from inflaters.dtypes import Array
from mobile_runtime.checks.packing import Rounded, unpack_integers
from mobile_runtime.checks.values import SEED
from mobile_runtime.selftest.program import (
    Buffer,
    Code,
    Instruction,
    Op,
    Program,
    Slice,
    constant,
    empty,
    extend,
    single,
)

T = TypeVar("T")
_CHUNK = 1024
_UNCUT = 2048  # elements, up to which a loop would cost more bytes than it saves memory
_MOST_IN_FLOAT32 = 1e5  # an expected sum whose rounding is below 1% of what is allowed
_ROUNDINGS = 3  # of a sum that is computed from `Multiples`
HASH_BITS = 31


@dataclass(frozen=True)
class Digit:
    """`((z // divisor) % modulus * factor + offset) // shrink`, of a position or of its hash."""

    divisor: int = 1
    modulus: int = 1
    factor: int = 1
    offset: int = 0
    shrink: int = 1
    hashed: bool = False


ONE = Digit(offset=1)
Place = Sequence[tuple[Digit | Slice, int]]  # an index, as terms that each have a factor


def stretch(stride: int, size: int, cuts: int) -> Digit:
    """Return which of so many nearly equal stretches of an axis an element lies in."""
    return Digit(stride, size, cuts, cuts - 1, size)


@dataclass(frozen=True)
class Multiples:
    """Expected sums, as `integers * unit * pattern`. The pattern is the same for every sample."""

    integers: Array
    width: int  # of each integer, in bytes
    unit: float
    pattern: Array | float = 1

    @classmethod
    def of(cls, stored: Rounded, factor: float, pattern: Array | float = 1) -> "Multiples":
        integers = unpack_integers(stored.multiples)
        return cls(integers, stored.multiples[0], stored.step * factor, pattern)

    def values(self) -> Array:
        return self.integers * self.unit * self.pattern


def integer_type(width: int) -> str:
    """Return the smallest type of at least so many bytes."""
    return f"int{8 << (width - 1).bit_length()}"


@dataclass(frozen=True)
class _Sum:
    result: Slice
    factors: tuple[Slice, ...]
    index: Digit
    further: tuple[tuple[Digit | Slice, int], ...]  # terms of the index
    weight: Digit
    scale: float
    start: Array
    multiples: Multiples | None  # the same as `start`


def padded(size: int) -> int:
    """Return the length that a buffer needs, to be passed over."""
    return size if size <= _UNCUT else size + -size % _CHUNK


class Pass:
    """Code goes `before` the loop, into `each` turn, or `after` it, when the sums are complete."""

    def __init__(self, size: int, dtype: str = "float64") -> None:
        self.before, self.each, self.after = Code(), Code(), Code()
        self.size, self.width = size, size if size <= _UNCUT else _CHUNK
        self._turns = padded(size) // self.width
        self._totals = Buffer(dtype, 0)
        self._sums: list[_Sum] = []
        self.position = self.before.emit(Op.COUNT, empty("int64", self.width))

    def load(self, x: Slice) -> Slice:
        """Return this turn's elements of a tensor whose buffer is padded with zeros."""
        if self._turns == 1:
            return x.flat
        return self.each.gather(x.reshape(padded(self.size)), self.position)

    def load_constant(self, values: Array) -> Slice:
        return self.load(constant(np.pad(values.reshape(-1), (0, padded(self.size) - self.size))))

    def without_padding(self, x: Slice) -> Slice:
        """Set to zero, in place, what lies beyond the tensor's end."""
        if padded(self.size) > self.size:
            inside = self.each.new(Op.LESS, "bool", self.position, constant(self.size))
            self.each.emit(Op.WHERE, x, inside, x, constant(0, x.dtype))
        return x

    @functools.cached_property
    def _hash_and_position(self) -> Slice:
        """Return `hash * size + position`, of which one division gives a digit of either."""
        code, multiplier = self.each, constant(noise.MULTIPLIER)
        h, high, last = empty("int32", self.width), empty("int32", self.width), self.position
        for key in noise.keys(SEED):
            last = code.emit(Op.ADD, h, last, constant(key), p=1)
            code.update(h, Op.MULTIPLY, multiplier)
            code.update(h, Op.XOR, code.emit(Op.SHIFT_RIGHT, high, h, p=noise.SHIFT))
        return code.new(Op.ADD, "int64", self.position, h, p=self.size)

    def _digits(self, digits: Sequence[Digit]) -> Slice:
        """Return a row for each digit."""

        def column(values: Sequence[int]) -> Slice:
            return constant(np.array(values)[:, None])

        code, hashed = self.each, any(x.hashed for x in digits)
        divisors = column([x.divisor * (self.size if x.hashed else 1) for x in digits])
        z = self._hash_and_position if hashed else self.position
        rows = code.new(Op.FLOOR_DIVIDE, "int64", z, divisors)
        code.update(rows, Op.REMAINDER, column([x.modulus for x in digits]))
        code.update(rows, Op.MULTIPLY, column([x.factor for x in digits]))
        code.update(rows, Op.ADD, column([x.offset for x in digits]), p=1)
        if any(x.shrink > 1 for x in digits):
            code.update(rows, Op.FLOOR_DIVIDE, column([x.shrink for x in digits]))
        return rows

    def index(self, *digits: Digit) -> Slice:
        """Return the sum of some digits, for each of this turn's elements."""
        rows = self._digits(digits)
        if len(digits) == 1:
            return rows.flat
        return self.each.reduce(Op.SUM, empty("int64", self.width), rows)

    def sum(
        self,
        *factors: Slice,
        place: Place = (),
        count: int = 1,
        weight: Digit = ONE,
        expected: Multiples | Array | float = 0,
        scale: Array | float = 1,
    ) -> Slice:
        """Return `(sum - expected) * scale`, for each of `count` places. Results lie side by side.

        Each element adds its weight times the `factors` to its place.
        """
        result, terms, index = extend(self._totals, count), list(place), Digit()
        if terms and isinstance(first := terms[0][0], Digit) and terms[0][1] == 1:
            index, terms = first, terms[1:]
        index = replace(index, offset=index.offset + result.offset * index.shrink)
        common = np.max(scale).item()
        if np.min(scale) < common:
            self.after.update(result, Op.MULTIPLY, constant(np.divide(scale, common), "float32"))
        multiples = None
        if isinstance(expected, Multiples):
            common = single(common)
            multiples = replace(expected, unit=-expected.unit * common)
            expected = expected.values()
        start = np.broadcast_to(np.negative(expected) * common, count)
        self._sums.append(
            _Sum(result, factors, index, tuple(terms), weight, common, start, multiples)
        )
        return result

    def finished(self) -> list[Instruction]:
        if self._sums:
            self._add_up()
        if self._turns > 1:
            self.each.update(self.position, Op.ADD, constant(self.width, "int64"), p=1)
            end = self.each.new(Op.LESS, "bool", constant(padded(self.size) - 1), self.position)
            self.each.emit(Op.REPEAT, end, p=len(self.each))
        return [*self.before, *(replace(x, turns=self._turns) for x in self.each), *self.after]

    def _add_up(self) -> None:
        code, sums, count = self.each, self._sums, len(self._sums)
        terms = (term for x in sums for term, _ in x.further)
        further = list(dict.fromkeys(term for term in terms if isinstance(term, Digit)))
        digits = self._digits([*(x.index for x in sums), *(x.weight for x in sums), *further])
        index, values = digits.rows(0, count), digits.rows(count, 2 * count)
        for start, stop, own in _runs([x.further for x in sums]):
            for term, factor in own:
                if isinstance(term, Digit):
                    row = 2 * count + further.index(term)
                    term = digits.rows(row, row + 1)
                code.update(index.rows(start, stop), Op.ADD, term, p=factor)
        starts = np.concatenate([x.start for x in sums])
        if self._totals.dtype == "float64":
            scales = constant([[x.scale] for x in sums], "float64")
            values = code.new(Op.MULTIPLY, "float64", values, scales)
            starts = starts.astype("f4" if np.abs(starts).max() < _MOST_IN_FLOAT32 else "f8")
        for depth in range(max(len(x.factors) for x in sums)):
            for start, stop, factors in _runs([x.factors[depth : depth + 1] for x in sums]):
                if factors:
                    code.update(values.rows(start, stop), Op.MULTIPLY, *factors)
        totals = Slice(self._totals, (self._totals.size,))
        if starts.any():
            stored = constant(starts)
            if any(x.multiples for x in sums):
                stored.buffer.maker = _from_multiples(sums, starts)
            self.before.emit(Op.COPY, totals, stored)
        else:
            self.before.emit(Op.FILL, totals, p=0)
        code.emit(Op.ADD_AT, totals, index.flat, values.flat)


def _from_multiples(sums: Sequence[_Sum], starts: Array) -> Program:
    """Return the program that computes the sums' starts from the integers that were recorded."""
    code = Code()
    made = code.emit(Op.FILL, empty("float64", starts.size), p=0)
    dtype = "float32" if np.abs(starts).max() * _ROUNDINGS < _MOST_IN_FLOAT32 else "float64"
    forms = [(x.result.size, x.multiples and x.multiples.width) for x in sums]
    for start, stop, (count, width) in _runs(forms):
        run = sums[start:stop]
        out = Slice(made.buffer, (len(run), count or 0), run[0].result.offset)
        if width:
            _multiply_out(code, out, [x.multiples for x in run if x.multiples], dtype)
        elif (plain := np.stack([x.start for x in run])).any():
            code.emit(Op.COPY, out, constant(plain, dtype))
    return Program(code=code, result=made)


def _multiply_out(code: Code, out: Slice, rows: Sequence[Multiples], dtype: str) -> None:
    integers, units = np.stack([x.integers for x in rows]), np.array([[x.unit] for x in rows])
    pattern = np.stack([np.broadcast_to(x.pattern, x.integers.shape) for x in rows])
    units, pattern = units * pattern[:, :1], pattern / pattern[:, :1]
    if rows[0].width == 3:  # no type has that size
        whole = code.emit(Op.COPY, out, constant(integers & 255, "uint8"))
        code.update(whole, Op.ADD, constant(integers >> 8, "int16"), p=256)
    else:
        whole = constant(integers, integer_type(rows[0].width))
    code.emit(Op.MULTIPLY, out, whole, constant(units if np.ptp(units) else units[0], dtype))
    if np.ptp(pattern):
        code.update(out, Op.MULTIPLY, constant(pattern, dtype))


def _runs(items: Sequence[tuple[T, ...]]) -> Iterator[tuple[int, int, tuple[T, ...]]]:
    """Yield where each run of equal items starts and stops, and that item."""
    start = 0
    for item, run in itertools.groupby(items):
        stop = start + len(list(run))
        yield start, stop, item
        start = stop
