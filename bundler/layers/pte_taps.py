"""Writes a copy of a .pte whose methods also return the values inside them.

New tables go in front of the old bytes and point into them, as when a bundle is added.
"""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inflaters.dtype_codes import NAMES, element_size
from inflaters.errors import ModelError
from mobile_runtime.formats.executorch import (
    HEADER,
    IDENTIFIER,
    NODE_KINDS,
    XNNPACK_HEADER,
    Delegate,
    DelegateGraph,
    DelegateNode,
    DelegateValue,
    ExecutionPlan,
    FlatValue,
    Instruction,
    Part,
    Program,
    PteContainer,
    Stretch,
    Tensor,
    ValueKind,
    XnnGraph,
)
from mobile_runtime.support import Field, Fields, Ref, Tables

TAPPED = " with taps"  # after a method's name
_CODES = {name: code for code, name in NAMES.items()}
_KINDS = {name: kind for kind, (name, _) in enumerate(NODE_KINDS)}
_ALIGNMENT, _PAGE = 64, 4096
_MOST_ARGUMENTS = 4096  # of a call to XNNPACK
_BOUNDED = 1  # a tensor whose sizes may shrink
_EXTERNALS = 3  # the slot of a graph that counts its arguments


@dataclass(frozen=True)
class Tap:
    """A value to return: one of the method's, or with `node` the output of a node of XNNPACK."""

    step: int  # the instruction that computes it
    value: int
    node: DelegateNode | None = None


@dataclass(frozen=True)
class Method:
    table: Fields
    instructions: Sequence[Instruction]
    graphs: Mapping[int, DelegateGraph]  # by instruction
    taps: Sequence[Tap]


def _aligned(size: int, alignment: int = _ALIGNMENT) -> int:
    return size + -size % alignment


def _links(table: Fields, slots: int, start: int = 0) -> list[Field]:
    """Return the fields of a table that holds only offsets, for a new table to reuse."""
    return [start - table.target(x) if table.has(x) else None for x in range(slots)]


def tapped_program(
    program: PteContainer, methods: Sequence[Method], *, cut: bool
) -> Iterator[Part]:
    """Yield the parts of a .pte with the tapped methods and the originals, all on flat lists.

    With `cut`, each tap also adds two inputs: bounds that the value is clamped to before it is
    read. Infinite bounds change nothing, and equal ones replace the value.
    """
    tables, root = Tables(share=False), program.program
    blobs = [-at for at in root.targets(Program.INLINE_DELEGATES)]
    plans = [_PlanWriter(tables, program, x, blobs, cut).write() for x in methods]
    for table in root.children(Program.PLANS):
        if table.text(ExecutionPlan.NAME) in program.plans:
            fields = _links(table, len(table.slots))
            fields[ExecutionPlan.NESTING] = None
            plans.append(tables.table(*fields))
    fields = [("I", root.number(Program.VERSION))]
    fields += [-root.target(x) if root.has(x) else None for x in range(1, len(root.slots))]
    fields += [None] * (Program.SLOTS - len(fields))
    fields[Program.PLANS], fields[Program.INLINE_DELEGATES] = tables.refs(plans), tables.refs(blobs)
    top, ours, front = tables.table(*fields), tables.written(), 8 + HEADER.size
    start, size = _aligned(front + len(ours) + _ALIGNMENT, _PAGE), program.pages.size
    head = program.base or size
    yield struct.pack("<I4s", start - top, IDENTIFIER)
    yield HEADER.pack(b"eh00", HEADER.size, start + program.program_size, start + head, size - head)
    yield ours.rjust(start - front, b"\0")
    yield Stretch(program.file, 0, size)


class _PlanWriter:
    def __init__(
        self, tables: Tables, program: PteContainer, method: Method, blobs: list[Ref], cut: bool
    ) -> None:
        self.tables, self.program, self.method, self.cut = tables, program, method, cut
        self._blobs, plan = blobs, method.table
        self._old = plan.children(ExecutionPlan.VALUES)
        self._values = [-value.position for value in self._old]
        self.inputs = list(plan.numbers(ExecutionPlan.INPUTS))
        self.outputs = list(plan.numbers(ExecutionPlan.OUTPUTS))
        self._arenas = list(plan.numbers(ExecutionPlan.MEMORY_SIZES, "q"))
        self._arenas += [0] * (2 - len(self._arenas))
        self._operators = [-at for at in plan.targets(ExecutionPlan.OPERATORS)]
        self._kernels: dict[str, int] = {}
        self._delegates: list[Ref] = []

    def write(self) -> Ref:
        tables, method = self.tables, self.method
        groups = [self._group(step, x) for step, x in enumerate(method.instructions)]
        for step, instruction in enumerate(method.instructions):
            if instruction.destination is not None:
                condition = instruction.table.child(1).number(0, "i")
                destination = sum(map(len, groups[: instruction.destination]))
                jump = tables.table(("i", condition), ("i", destination))
                groups[step] = [tables.table(("B", Instruction.JUMP), jump)]
        inputs, outputs = tables.numbers("i", self.inputs), tables.numbers("i", self.outputs)
        chain = tables.table(inputs, outputs, tables.refs([x for group in groups for x in group]))
        return tables.table(
            tables.text(method.table.text(ExecutionPlan.NAME) + TAPPED),
            None,
            tables.refs(self._values),
            inputs,
            outputs,
            tables.refs([chain]),
            tables.refs(self._operators),
            tables.refs(self._delegates),
            tables.numbers("q", self._arenas),
        )

    def _group(self, step: int, instruction: Instruction) -> list[Ref]:
        """Return an instruction, and any that its taps need after it."""
        taps = [tap for tap in self.method.taps if tap.step == step]
        group = [-instruction.table.position]
        if instruction.delegate:
            group = [self._delegate_call(instruction, instruction.delegate, step, taps)]
        for tap in (tap for tap in taps if tap.node is None):
            if not self.cut:
                self.keep(tap.value)
                continue
            old = FlatValue.of(self._old[tap.value])
            copy, low, high = (self.tensor(old.dtype, old.shape, old.order) for _ in range(3))
            self.outputs.append(copy)
            self.inputs += [low, high]
            none = self._add(self.tables.table(("B", ValueKind.NULL), self.tables.table()))
            group += [
                self._kernel("aten::clone.out", tap.value, none, copy, copy),
                self._kernel("aten::clamp.Tensor_out", copy, low, high, tap.value, tap.value),
            ]
        return group

    def _delegate_call(
        self, instruction: Instruction, delegate: Fields, step: int, taps: Sequence[Tap]
    ) -> Ref:
        tables, arguments = self.tables, list(instruction.arguments)
        fields = _links(delegate, len(delegate.slots))
        if inside := [tap.node for tap in taps if tap.node]:
            blob = _GraphWriter(self, self.method.graphs[step], arguments).write(inside)
            fields[Delegate.DATA] = tables.table(None, ("I", len(self._blobs)))
            self._blobs.append(tables.table(tables.data(blob, _ALIGNMENT)))
        self._delegates.append(tables.table(*fields))
        return self._call(Instruction.DELEGATE, len(self._delegates) - 1, arguments)

    def _kernel(self, name: str, *arguments: int) -> Ref:
        if name not in self._kernels:
            self._kernels[name] = len(self._operators)
            self._operators.append(self.tables.table(*map(self.tables.text, name.split("."))))
        return self._call(Instruction.KERNEL, self._kernels[name], arguments)

    def _call(self, kind: int, index: int, arguments: Sequence[int]) -> Ref:
        tables = self.tables
        return tables.table(("B", kind), tables.table(("i", index), tables.numbers("i", arguments)))

    def keep(self, index: int) -> None:
        """Make a value an output of the method, in memory that no later value reuses."""
        old = FlatValue.of(self._old[index])
        self._values[index] = self._tensor(old.dtype, old.shape, old.order, int(old.dynamic))
        self.outputs.append(index)

    def tensor(self, dtype: str, shape: Sequence[int], order: Sequence[int] = ()) -> int:
        return self._add(self._tensor(dtype, shape, order or range(len(shape)), _BOUNDED))

    def _add(self, value: Ref) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _tensor(self, dtype: str, shape: Sequence[int], order: Sequence[int], dynamism: int) -> Ref:
        tables, start = self.tables, _aligned(self._arenas[1])
        # XNNPACK reads a little past the end of a tensor.
        self._arenas[1] = start + math.prod(shape) * element_size(dtype) + 2 * _ALIGNMENT
        fields: dict[int, Field] = {
            Tensor.DTYPE: ("b", _CODES[dtype]),
            Tensor.SIZES: tables.numbers("i", shape),
            Tensor.DIM_ORDER: tables.numbers("B", order),
            Tensor.ALLOCATION: tables.table(("I", 1), ("I", start % 2**32), ("I", start >> 32)),
            Tensor.DYNAMISM: ("b", dynamism),
        }
        tensor = tables.table(*map(fields.get, range(Tensor.DYNAMISM + 1)))
        return tables.table(("B", ValueKind.TENSOR), tensor)


class _GraphWriter:
    """Rewrites one XNNPACK graph, and adds to the arguments of its call."""

    def __init__(self, plan: _PlanWriter, graph: DelegateGraph, arguments: list[int]) -> None:
        self._plan, self._graph, self._arguments = plan, graph, arguments
        self._tables, self._start = Tables(share=False), graph.extent[0]
        self._values = {key: self._start - x.table.position for key, x in graph.values.items()}
        self._next_id = max(graph.values) + 1

    def write(self, tapped: Sequence[DelegateNode]) -> bytes:
        tables, graph, pages = self._tables, self._graph, self._plan.program.pages
        chosen, nodes = set(tapped), []
        for node in graph.nodes:
            if node in chosen and self._plan.cut:
                nodes += self._cut(node)
                continue
            nodes.append(self._start - node.table.position)
            if node in chosen:
                self._tap(node.ids("o")[0])
        if len(self._arguments) > _MOST_ARGUMENTS:
            raise ModelError(
                f"{self._plan.program.path} has {len(tapped):,} layers in one delegate, which is "
                "more than XNNPACK can return. Diagnose a model with fewer blocks."
            )
        fields: list[Field] = [
            None
            if slot == _EXTERNALS or not graph.table.has(slot)
            else self._link(graph.table, slot)
            for slot in range(XnnGraph.CONSTANT_DATA + 1)
        ]
        fields[XnnGraph.NODES] = tables.refs(nodes)
        fields[XnnGraph.VALUES] = tables.refs(list(self._values.values()))
        fields[_EXTERNALS] = ("I", len(self._arguments))
        root, ours, old = tables.table(*fields), tables.written(), pages.read(*graph.extent)
        start = _aligned(8 + len(ours))
        flat = struct.pack("<I4s", start - root, old[4:8]) + ours.rjust(start - 8, b"\0") + old
        end = _ALIGNMENT + _aligned(len(flat))
        header = XNNPACK_HEADER.pack(
            b"XH00", XNNPACK_HEADER.size, _ALIGNMENT, len(flat), end, graph.constants[1]
        )
        return (header.ljust(_ALIGNMENT, b"\0") + flat).ljust(end, b"\0") + pages.read(
            *graph.constants
        )

    def _link(self, table: Fields, slot: int) -> Ref:
        return self._start - table.target(slot)

    def _tap(self, key: int) -> None:
        value = self._graph.values[key]
        if value.argument is None:
            self._value(value, DelegateValue.OUTPUT, key=key)
        else:
            self._plan.keep(self._arguments[value.argument])

    def _cut(self, node: DelegateNode) -> list[Ref]:
        """Return the node with a new output, and nodes that clamp that into the old one."""
        key = node.ids("o")[0]
        old = self._graph.values[key]
        quantized = old.quantization is not None
        last = self._value(old, DelegateValue.OUTPUT)
        nodes = [self._redirected(node, last)]
        steps = (
            ["convert", "maximum", "minimum", "convert"] if quantized else ["maximum", "minimum"]
        )
        for number, operator in enumerate(steps, 1):
            ids = [last]
            if operator != "convert":
                ids.append(self._value(old, DelegateValue.INPUT, as_float=quantized))
            last = key if number == len(steps) else self._value(old, 0, as_float=quantized)
            fields = self._tables.table(*(("I", x) for x in (*ids, last)))
            nodes.append(self._tables.table(("B", _KINDS[operator]), fields))
        return nodes

    def _redirected(self, node: DelegateNode, output: int) -> Ref:
        old, roles = node.table.child(node.FIELDS), node.roles
        fields: list[Field] = [
            self._link(old, slot)
            if roles[slot : slot + 1] == "v" and old.has(slot)
            else ("I", old.number(slot))
            for slot in range(max(len(old.slots), len(roles)))
        ]
        fields[roles.index("o")] = ("I", output)
        limits = self._link(node.table, node.LIMITS) if node.table.has(node.LIMITS) else None
        kind: Field = ("B", node.table.number(node.KIND, "B"))
        return self._tables.table(kind, self._tables.table(*fields), None, limits)

    def _value(
        self, like: DelegateValue, flags: int, *, as_float: bool = False, key: int | None = None
    ) -> int:
        """Define a value of the same shape as another. With `flags`, it is a new argument."""
        tables, plan = self._tables, self._plan
        if key is None:
            key, self._next_id = self._next_id, self._next_id + 1
        if flags:
            self._arguments.append(plan.tensor("float32" if as_float else like.dtype, like.shape))
            (plan.inputs if flags == like.INPUT else plan.outputs).append(self._arguments[-1])
        tensor = tables.table(
            ("h", 1 if as_float else like.tensor.number(like.DTYPE, "h")),
            ("I", len(like.shape)),
            tables.numbers("I", like.shape),
            None,
            ("I", len(self._arguments) - 1 if flags else 2**32 - 1),
            ("I", flags),
            ("I", key),
        )
        if like.quantization and not as_float:
            scaled = tables.table(tensor, ("B", 2), self._start - like.quantization.position)
            self._values[key] = tables.table(("B", 2), scaled)
        else:
            self._values[key] = tables.table(("B", 1), tensor)
        return key
