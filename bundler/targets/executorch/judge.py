"""Translates the program that judges outputs into calls of stock kernels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bundler.targets.executorch.linker import CHECK_ARENA
from bundler.targets.executorch.method import Argument, Calls, Held
from inflaters import recipes
from inflaters.dtypes import Array, as_dtype
from mobile_runtime.formats.executorch import FlatValue
from mobile_runtime.selftest import Buffer, Instruction, Op, Program, Slice, constant

_KERNELS = {
    Op.COPY: "_to_copy.out",
    Op.FILL: "full.out",
    Op.COUNT: "arange.out",
    Op.ADD: "add.out",
    Op.MULTIPLY: "mul.out",
    Op.DIVIDE: "div.out",
    Op.FLOOR_DIVIDE: "floor_divide.out",
    Op.REMAINDER: "remainder.Tensor_out",
    Op.SHIFT_RIGHT: "floor_divide.out",  # the kernel for shifts came only with ExecuTorch 1.1
    Op.XOR: "bitwise_xor.Tensor_out",
    Op.LESS: "lt.Tensor_out",
    Op.LESS_EQUAL: "le.Tensor_out",
    Op.WHERE: "where.self_out",
    Op.MAXIMUM: "maximum.out",
    Op.ABS: "abs.out",
    Op.SQRT: "sqrt.out",
    Op.SUM: "sum.IntList_out",
    Op.AMAX: "amax.out",
    Op.ARGMAX: "argmax.out",
    Op.CUMSUM: "cumsum.out",
    Op.GATHER: "index_select.out",
    Op.ADD_AT: "scatter_add.out",
    Op.FILL_AT: "scatter.value_out",
}
_FOR_NUMBERS = {Op.ADD: "add.Scalar_out", Op.MULTIPLY: "mul.Scalar_out"}


def _as_number(instruction: Instruction) -> float | None:
    """Return a second input that can be passed as a number, which takes fewer bytes."""
    if instruction.op not in _FOR_NUMBERS:
        return None
    first, second = instruction.inputs
    alike = first.dtype == second.dtype == instruction.out.dtype
    if (
        second.buffer.data is None
        or second.buffer.size > 1
        or not alike
        or first.shape != instruction.out.shape
    ):
        return None
    return float(second.buffer.data[0]) if "float" in second.dtype else int(second.buffer.data[0])


@dataclass(frozen=True)
class Row:
    """A check's row in the table that it shares with others. It reads the one at `counter`."""

    counter: Held
    number: int

    def selecting(self) -> list[Calls]:
        """Return what sets the counter, one binary digit at a time: all rows share four chains."""
        counter, steps = self.counter, list[Calls]()
        for digit in map(int, f"{self.number:b}"):
            calls = Calls()
            if not steps:
                calls.call("full.out", counter.shape, digit, out=counter)
            else:
                calls.call("add.out", counter, counter, 1, out=counter)
                if digit:
                    calls.call("add.Scalar_out", counter, 1, 1, out=counter)
            steps.append(calls)
        return steps


class Translator:
    def __init__(self) -> None:
        self.calls = Calls(arena_id=CHECK_ARENA)
        self._starts: dict[Buffer, int] = {}  # in the arena

    def table(self, columns: Mapping[Buffer, Array]) -> Held:
        """Add the call that fills these buffers from one row. Return the number of that row."""
        calls, byte = self.calls, as_dtype("uint8")
        ordered = sorted(columns, key=lambda x: -columns[x].itemsize)  # so that each is aligned
        table = np.concatenate([columns[x].view(np.uint8) for x in ordered], axis=1)
        counter, row = calls.new(as_dtype("int64"), (1,)), calls.new(byte, (1, table.shape[1]))
        stored = Held(byte, table.shape, constant=recipes.read(table))
        calls.call(_KERNELS[Op.GATHER], stored, 0, counter, out=row)
        start = row.offset
        for buffer in ordered:
            self._starts[buffer] = start
            start += columns[buffer][0].nbytes
        return counter

    def input(self, view: Slice, given: FlatValue) -> Held:
        """Return the input through which a tensor of the `given` form reaches `view`."""
        calls, kind, own = self.calls, as_dtype(given.dtype), self._held(view)
        if list(given.order) == sorted(given.order):
            if kind == own.kind:
                return replace(own, shape=given.shape)
            taken = dense = calls.new(kind, given.shape)
        else:
            taken = replace(calls.new(kind, given.shape), order=given.order)
            in_memory = replace(taken, shape=tuple(given.shape[x] for x in given.order), order=None)
            dense = own if kind == own.kind else calls.new(kind, given.shape)
            axes = [given.order.index(axis) for axis in range(len(given.shape))]
            calls.call("permute_copy.out", in_memory, axes, out=dense)
        if dense is not own:
            calls.call("_to_copy.out", replace(dense, shape=own.shape), False, None, out=own)
        return taken

    def run(self, program: Program) -> Held:
        """Add the program's calls, and return its score."""
        for instruction in program.code:
            out = self._held(instruction.out)
            if instruction.op is Op.REPEAT:
                self.calls.repeat_unless(out, int(instruction.parameter))
            elif (number := _as_number(instruction)) is not None:
                first, _, *rest = self._arguments(instruction)
                self.calls.call(_FOR_NUMBERS[instruction.op], first, number, *rest, out=out)
            else:
                self.calls.call(_KERNELS[instruction.op], *self._arguments(instruction), out=out)
        return self._held(program.result)

    def _arguments(self, instruction: Instruction) -> list[Argument]:
        inputs, p = [*map(self._held, instruction.inputs)], instruction.parameter
        out = self._held(instruction.out)
        match instruction.op:
            case Op.COPY:
                return [*inputs, False, None]
            case Op.FILL:
                return [out.shape, p]
            case Op.COUNT:
                return [out.size]
            case Op.ADD:
                return [*inputs, p]
            case Op.SHIFT_RIGHT:
                return [*inputs, self._held(constant(1 << int(p)))]
            case Op.SUM:
                return [*inputs, [int(p)], True, None]
            case Op.AMAX:
                return [*inputs, [int(p)], True]
            case Op.ARGMAX:
                return [*inputs, p, True]
            case Op.CUMSUM:
                return [*inputs, p, out.kind.code]
            case Op.GATHER:
                return [inputs[0], 0, inputs[1]]
            case Op.ADD_AT:
                return [out, 0, *inputs]
            case Op.FILL_AT:
                return [out, 0, *inputs, p]
        return [*inputs]

    def _held(self, view: Slice) -> Held:
        buffer, kind = view.buffer, as_dtype(view.dtype)
        if buffer.data is not None:
            read = recipes.read(buffer.data[view.offset : view.offset + view.size])
            return Held(kind, view.shape, constant=read)
        if buffer not in self._starts:
            self._starts[buffer] = self.calls.new(kind, (buffer.size,)).offset
        offset = self._starts[buffer] + view.offset * kind.size
        return Held(kind, view.shape, offset, arena=CHECK_ARENA)
