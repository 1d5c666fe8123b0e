"""Merges programs that differ only in their numbers into one, which reads those from a table."""

import collections
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.selftest.program import Buffer, Code, Instruction, Op, Program, Slice

K = TypeVar("K")
_LEAST_MEMBERS = 4  # with fewer, the code that unpacks a row takes more bytes than it saves
_MOST_ROW_BYTES = 4096  # a row is copied into working memory, and a constant is not
_NARROWER = {"i": ("uint8", "int16", "int32"), "f": ("float32",)}


@dataclass(frozen=True)
class Family:
    """Before the program runs, each buffer of `columns` must get one member's row of its array."""

    program: Program
    columns: dict[Buffer, Array] = field(default_factory=dict)


def merge_programs(programs: Mapping[K, Program]) -> Iterator[tuple[list[K], Family]]:
    """Yield the keys of each family, in the order of its rows. Some families have one member."""
    groups: dict[Hashable, list[K]] = collections.defaultdict(list)
    for key, program in programs.items():
        groups[_form(program)].append(key)
    for keys in groups.values():
        if len(keys) >= _LEAST_MEMBERS:
            family = _Merger().family([programs[key] for key in keys])
            if sum(x[0].nbytes for x in family.columns.values()) <= _MOST_ROW_BYTES:
                yield keys, family
                continue
        yield from (([key], Family(programs[key])) for key in keys)


def _form(program: Program) -> Hashable:
    """Return all that there is to a program, except for the numbers that a table can hold."""
    numbers: dict[Buffer, int] = {}

    def placed(*views: Slice) -> Hashable:
        return tuple((numbers.setdefault(x.buffer, len(numbers)), x.shape, x.offset) for x in views)

    ends = placed(*program.inputs, program.result)
    code = tuple(
        (x.op, x.turns, _has_factor(x) or repr(x.parameter), placed(x.out, *x.inputs))
        for x in program.code
    )
    buffers = tuple((x.dtype, x.size, x.data is None, x.maker and _form(x.maker)) for x in numbers)
    return ends, code, buffers


def _has_factor(x: Instruction) -> bool:
    """Whether a multiplication can stand for its parameter. A loop's length must not change."""
    return x.op is Op.ADD and x.turns == 1 and x.inputs[1].dtype == "float64"


class _Merger:
    """Each method takes the same part of every member, and returns what stands for them all."""

    def __init__(self) -> None:
        self._unpacking = Code()
        self._columns: dict[Buffer, Array] = {}
        self._buffers: dict[Buffer, Buffer] = {}  # by the first member's

    def family(self, programs: Sequence[Program]) -> Family:
        code = self._code(programs)
        return Family(replace(programs[0], code=Code(self._unpacking + code)), self._columns)

    def _code(self, programs: Sequence[Program]) -> Code:
        code = Code()
        for same in zip(*(program.code for program in programs), strict=True):
            inputs = [*map(self._slice, zip(*(x.inputs for x in same), strict=True))]
            first, factors = same[0], np.array([[x.parameter] for x in same], "float64")
            if _has_factor(first) and (factors != factors[0]).any():
                inputs[1] = code.new(Op.MULTIPLY, "float64", inputs[1], self._column(factors))
                first = replace(first, parameter=1)
            code.append(replace(first, inputs=tuple(inputs)))
        return code

    def _slice(self, same: Sequence[Slice]) -> Slice:
        first = same[0].buffer
        if first not in self._buffers:
            self._buffers[first] = self._buffer([x.buffer for x in same])
        return replace(same[0], buffer=self._buffers[first])

    def _buffer(self, same: Sequence[Buffer]) -> Buffer:
        first, rows = same[0], [x.data for x in same if x.data is not None]
        if all(row.tobytes() == rows[0].tobytes() for row in rows):
            return first
        if first.maker:
            code = self._code([x.maker for x in same if x.maker])
            self._unpacking += code
            return first.maker.result.buffer
        column = self._column(np.stack(rows))
        if column.dtype != first.dtype:
            column = self._unpacking.new(Op.COPY, first.dtype, column)
        return column.buffer

    @np.errstate(over="ignore")
    def _column(self, rows: Array) -> Slice:
        """Store the rows in the smallest type that holds each number exactly."""
        narrower = [rows.astype(x) for x in _NARROWER.get(rows.dtype.kind, ())]
        rows = min(
            [rows, *(x for x in narrower if np.array_equal(x, rows))], key=lambda x: x.nbytes
        )
        buffer = Buffer(rows.dtype.name, rows.shape[1])
        self._columns[buffer] = rows
        return Slice(buffer, (buffer.size,))
