"""The instructions of a method, and the tensors that each reads and writes."""

from dataclasses import dataclass

from mobile_runtime.formats.executorch.plans import tensor_in
from mobile_runtime.formats.executorch.pte import Extent, PteContainer
from mobile_runtime.formats.executorch.schema import (
    Buffer,
    Chain,
    Delegate,
    DelegateData,
    EValue,
    ExecutionPlan,
    Operator,
    Program,
    Tensor,
    ValueKind,
)
from mobile_runtime.support.fields import Fields


@dataclass(frozen=True)
class Instruction:
    table: Fields
    kind: int
    name: str = ""  # of a kernel, as in aten::add, or of a delegate's backend
    arguments: tuple[int, ...] = ()  # indices of values, as are the next two
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    delegate: Fields | None = None
    blob: Extent | None = None  # the delegate's data
    destination: int | None = None  # of a jump

    KERNEL, DELEGATE, MOVE, JUMP = range(1, 5)


def instructions_of(program: PteContainer, plan: Fields) -> list[Instruction]:
    values = plan.children(ExecutionPlan.VALUES)
    operators = [x.text(Operator.NAME) for x in plan.children(ExecutionPlan.OPERATORS)]
    delegates = plan.children(ExecutionPlan.DELEGATES)
    inline = [x.extent(Buffer.BYTES) for x in program.program.children(Program.INLINE_DELEGATES)]
    tensors = {index: tensor for index, x in enumerate(values) if (tensor := tensor_in(x))}
    known = {*plan.numbers(ExecutionPlan.INPUTS)}
    known |= {index for index, tensor in tensors.items() if _is_stored(tensor)}

    def among(indices: tuple[int, ...]) -> tuple[int, ...]:
        found: list[int] = []
        for index in indices:
            kind = values[index].number(EValue.KIND, "B")
            listed = kind in (ValueKind.TENSOR_LIST, ValueKind.OPTIONAL_TENSOR_LIST)
            found += values[index].child(EValue.VALUE).numbers(0) if listed else [index]
        return tuple(index for index in found if index in tensors)

    def read(table: Fields) -> Instruction:
        kind, call = table.number(0, "B"), table.child(1)
        first = call.number(0, "i")
        if kind == Instruction.JUMP:
            return Instruction(table, kind, reads=among((first,)), destination=call.number(1, "i"))
        if kind == Instruction.MOVE:
            return Instruction(table, kind, "move", (), among((first,)), among((call.number(1),)))
        if kind not in (Instruction.KERNEL, Instruction.DELEGATE):
            return Instruction(table, kind)
        arguments = call.numbers(1)
        if kind == Instruction.KERNEL:  # its last argument is what it returns
            reads, writes = among(arguments[:-1]), among(arguments[-1:])
            return Instruction(table, kind, operators[first], arguments, reads, writes)
        data = delegates[first].child(Delegate.DATA)
        places = program.segments if data.number(DelegateData.IN_SEGMENT, "b") else inline
        return Instruction(  # a call does not say which arguments are outputs: they are new
            table,
            kind,
            delegates[first].text(Delegate.BACKEND),
            arguments,
            tuple(index for index in among(arguments) if index in known),
            tuple(index for index in among(arguments) if index not in known),
            delegates[first],
            places[data.number(DelegateData.INDEX)],
        )

    found = []
    for chain in plan.children(ExecutionPlan.CHAINS):
        for table in chain.children(Chain.INSTRUCTIONS):
            found.append(read(table))
            known.update(found[-1].writes)
    return found


def _is_stored(tensor: Fields) -> bool:
    return tensor.has(Tensor.CONSTANT) or tensor.has(Tensor.EXTRA)
