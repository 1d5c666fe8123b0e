"""Builds one method out of several, as a method of a .pte cannot call another.

The result points to the model's own constants and delegates, and to each table of the model that
needs no other indices. It runs its chains of instructions in turn; a jump stays within its chain.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bundler.targets.executorch.method import (
    ALIGNMENT,
    MOVE,
    Argument,
    Calls,
    Held,
    MethodWriter,
    Numbering,
    Slot,
)
from inflaters.dtype_codes import element_size
from inflaters.dtypes import as_dtype
from mobile_runtime.formats.executorch import (
    Chain,
    ExecutionPlan,
    FlatValue,
    Instruction,
    Plan,
    Tensor,
    ValueKind,
    tensor_in,
)
from mobile_runtime.support import Field, Fields, Ref, Tables

# Arena 3 holds a sample. With share_memory_arenas, 1 and 2 are also those of the other methods.
CHECK_ARENA, OWN_ARENA = 4, 5
SHORT = 8  # instructions, up to which a method is cheap to repeat, or to give other indices
_WORK_ARENA, _SHARED_ARENA = 1, 2
_LISTS = {ValueKind.INT_LIST: "q", ValueKind.TENSOR_LIST: "i", ValueKind.OPTIONAL_TENSOR_LIST: "i"}
_EXTERNAL = 2  # the slot of ExtraTensorInfo that says so
_BYTE, _INT64 = as_dtype("uint8"), as_dtype("int64")


@dataclass
class Linked:
    """One of the model's methods inside the new one."""

    plan: Plan
    inputs: list[Slot]
    outputs: list[Slot]
    code: list[Ref | tuple[Slot, int]]  # a pair is a jump's condition and destination
    state: set[int] = field(default_factory=set)  # the arenas that it may keep something in
    initial: set[Held] = field(default_factory=set)  # the bytes there that loading fills


class Linker:
    def __init__(self, tables: Tables, writer: MethodWriter) -> None:
        self.numbering = Numbering()
        self._tables, self._writer = tables, writer
        self._chains: list[Ref] = []
        self._code: list[Ref] = []
        self._delegates: list[Ref] = []
        self._arenas = [0] * (OWN_ARENA + 1)
        self._shared = 0  # the arena that stands for the one with shared buffers

    def link(self, plan: Plan, table: Fields) -> Linked:
        """Copy a model's method into the new one.

        The first keeps its indices if it is added first.
        """
        values, operators = self.numbering.values, self.numbering.operators
        base, first_operator, first_delegate = len(values), len(operators), len(self._delegates)
        operators += [-at for at in table.targets(ExecutionPlan.OPERATORS)]
        self._delegates += [-at for at in table.targets(ExecutionPlan.DELEGATES)]
        inputs, outputs = (
            [Slot(base + index) for index in table.numbers(slot)]
            for slot in (ExecutionPlan.INPUTS, ExecutionPlan.OUTPUTS)
        )
        linked, arenas = Linked(plan, inputs, outputs, []), self._arenas_for(plan, table)
        linked.state = {*arenas.values()} if plan.stateful else set()
        passed = {*inputs, *outputs}
        for value in table.children(ExecutionPlan.VALUES):
            kind, ref = value.number(0, "B"), -value.position
            if tensor := tensor_in(value):
                ref = self._placed(value, tensor, arenas, linked, Slot(len(values)) in passed)
            elif base and kind in _LISTS:
                items = [i if i < 0 else base + i for i in value.child(1).numbers(0, _LISTS[kind])]
                ref = self._union(kind, self._tables.numbers(_LISTS[kind], items))
            values.append(ref)
        for chain in table.children(ExecutionPlan.CHAINS):
            start = len(linked.code)
            for instruction in chain.children(Chain.INSTRUCTIONS):
                kind, call = instruction.number(0, "B"), instruction.child(1)
                first = call.number(0, "i")
                if kind == Instruction.JUMP:
                    linked.code.append((Slot(base + first), start + call.number(1, "i")))
                elif not (base or first_operator or first_delegate):
                    linked.code.append(-instruction.position)
                elif kind in (Instruction.KERNEL, Instruction.DELEGATE):
                    first += first_operator if kind == Instruction.KERNEL else first_delegate
                    arguments = self._tables.numbers("i", [base + i for i in call.numbers(1)])
                    linked.code.append(self._union(kind, ("i", first), arguments))
                else:  # a move names two values, and a release one
                    named = [first, call.number(1, "i")][: 1 + (kind == Instruction.MOVE)]
                    linked.code.append(self._union(kind, *(("i", base + i) for i in named)))
        return linked

    def _arenas_for(self, plan: Plan, table: Fields) -> dict[int, int]:
        """Map a method's arenas to ours.

        State gets new ones, so that the app's state is untouched.
        """
        found = {}
        for old, size in enumerate(table.numbers(ExecutionPlan.MEMORY_SIZES, "q")):
            if old == _SHARED_ARENA and plan.shares_buffers:
                found[old] = self._shared = self._shared or self._new_arena()
            elif old:
                stays = old == _WORK_ARENA and not plan.stateful
                found[old] = old if stays else self._new_arena()
            if old:
                self.reserve(found[old], size)
        return found

    def _new_arena(self) -> int:
        self._arenas.append(0)
        return len(self._arenas) - 1

    def reserve(self, arena: int, size: int) -> None:
        self._arenas[arena] = max(self._arenas[arena], size + -size % ALIGNMENT)

    def _placed(
        self, value: Fields, tensor: Fields, arenas: dict[int, int], linked: Linked, passed: bool
    ) -> Ref:
        """Return the tensor in its new arena. One whose memory a caller brings gets its own."""
        extra = tensor.optional_child(Tensor.EXTRA)
        stored = tensor.number(Tensor.CONSTANT) or (extra and extra.number(_EXTERNAL, "b"))
        allocation = tensor.optional_child(Tensor.ALLOCATION)
        if allocation is None and (stored or not passed):
            return -value.position
        flat = FlatValue.of(value)
        size = math.prod(flat.shape) * element_size(flat.dtype)
        if allocation is None:
            arena, offset = self._new_arena(), 0
            self.reserve(arena, max(size, 1))
        else:
            old, offset = allocation.number(0), allocation.number(1) + (allocation.number(2) << 32)
            if (arena := arenas[old]) == old:
                return -value.position
            if stored and size:
                linked.initial.add(Held(_BYTE, (size,), offset, arena=arena))
        numbers = {Tensor.STORAGE_OFFSET: "i", Tensor.CONSTANT: "I", Tensor.REQUIRES_GRAD: "B"}
        numbers |= dict.fromkeys((Tensor.DTYPE, Tensor.LAYOUT, Tensor.DYNAMISM), "b")
        fields: list[Field] = [None] * (Tensor.EXTRA + 1)
        for slot in filter(tensor.has, range(len(fields))):
            code = numbers.get(slot)
            fields[slot] = (code, tensor.number(slot, code)) if code else -tensor.target(slot)
        high, low = divmod(offset, 2**32)
        fields[Tensor.ALLOCATION] = self._tables.table(("I", arena), ("I", low), ("I", high))
        return self._union(ValueKind.TENSOR, *fields)

    def _union(self, kind: int, *fields: Field) -> Ref:
        return self._tables.table(("B", kind), self._tables.table(*fields))

    def variable(self, start: bool | int = 0) -> Slot:
        """Return a value that instructions may change. It is `start` when the method loads."""
        self.numbering.values.append(self._writer.encoded(start, self.numbering))
        return Slot(len(self.numbering.values) - 1)

    def call(self, operator: str, *arguments: Argument) -> None:
        self._code.append(self._writer.instruction(operator, arguments, self.numbering))

    def kernel(self, name: str, *arguments: Argument, out: Held | Slot) -> None:
        self.call(f"aten::{name}", *arguments, out, out)

    def copy(self, source: Argument, target: Held | Slot) -> None:
        """Emit a copy.

        The target is resized to the source's shape, and the call fails if it cannot be.
        """
        self.kernel("clone.out", source, None, out=target)

    def number(self, name: str, *arguments: Argument, out: Slot | None = None) -> Slot:
        """Compute with plain numbers, as in add or lt."""
        out = out or self.variable()
        self.call(f"executorch_prim::{name}.Scalar", *arguments, out)
        return out

    def size(self, tensor: Argument, axis: int | Slot) -> Slot:
        self.call("aten::sym_size.int", tensor, axis, out := self.variable())
        return out

    def assign(self, target: Slot, value: Argument) -> Slot:
        self.call(MOVE, value, target)
        return target

    @contextlib.contextmanager
    def when(self, condition: Slot) -> Iterator[None]:
        position = len(self._code)
        self._code.append(0)
        yield
        self._code[position] = self._writer.jump(condition, len(self._code), self.numbering)

    @contextlib.contextmanager
    def repeat(self, count: int) -> Iterator[Slot]:
        """Run the block `count` times, from 1 up. Yield the number of the turn, from 0."""
        turn, start = self.assign(self.variable(), 0), len(self._code)
        yield turn
        done = self.number("ge", self.number("add", turn, 1, out=turn), count)
        self._code.append(self._writer.jump(done, start, self.numbering))

    def inline(self, method: Linked) -> None:
        start, jump = len(self._code), self._writer.jump
        self._code += [
            jump(x[0], start + x[1], self.numbering) if isinstance(x, tuple) else x
            for x in method.code
        ]

    def run(self, method: Linked) -> None:
        """Call a method outside of any block. A long one gets a chain that all such calls share."""
        with self.chain() if len(method.code) > SHORT else contextlib.nullcontext():
            self.inline(method)

    @contextlib.contextmanager
    def chain(self) -> Iterator[None]:
        """Put what follows into a chain of its own. Equal chains are stored once."""
        self._end_chain()
        yield
        self._end_chain()

    def run_code(self, instructions: Sequence[Ref]) -> None:
        """Run instructions whose jumps count from the first, outside of any block."""
        with self.chain():
            self._code += instructions

    def run_calls(self, calls: Calls) -> None:
        self.run_code(self._writer.instructions(calls, self.numbering))

    def zero(self, arena: int) -> None:
        if words := self._arenas[arena] // _INT64.size:
            self.kernel("full.out", (words,), 0, out=Held(_INT64, (words,), arena=arena))

    def _end_chain(self) -> None:
        if self._code:
            self._chains.append(self._writer.chain(self._code))
        self._code = []

    def finish(self, name: str, outputs: Sequence[Argument]) -> Ref:
        self._end_chain()
        results = [self._writer.index(x, self.numbering) for x in outputs]
        return self._writer.plan(
            name, self.numbering, ([], results), self._chains, self._arenas, self._delegates
        )
