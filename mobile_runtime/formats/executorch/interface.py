"""A program's interface. An app passes and gets flat lists, so every position counts."""

from collections.abc import Iterator, Sequence

from msgspec import UNSET

from mobile_runtime.formats.executorch.instructions import Instruction, instructions_of
from mobile_runtime.formats.executorch.plans import FlatValue, Plan, Tree, tensor_in
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.schema import (
    EValue,
    ExecutionPlan,
    ExtraTensorInfo,
    Scalar,
    Tensor,
)
from mobile_runtime.formats.interface import MethodInterface, Slot, tensor_value
from mobile_runtime.support.fields import Fields

# The arguments that ExecuTorch's attention kernels write into, although their names do not say so.
_CACHES = {
    "llama::update_cache": (1,),
    "llama::update_cache_with_indices": (1,),
    "llama::sdpa_with_kv_cache": (3, 4),
}


def method_interface(program: PteContainer, plan: Plan, names: Sequence[str]) -> MethodInterface:
    table = program.table_of(plan.name)
    taken = dict(x for pair in zip(names, plan.arguments, strict=True) for x in _paths(*pair))
    given = dict(_paths("output", plan.result))
    return MethodInterface(
        name=plan.name,
        inputs=[_slot(taken.get(at, f"arg{at}"), x) for at, x in enumerate(plan.inputs)],
        outputs=[
            _slot(given.get(at, f"written input {at}"), x) for at, x in enumerate(plan.outputs)
        ],
        value=UNSET
        if plan.inputs or instructions_of(program, table)
        else _constant(program, table),
        stateful=plan.stateful,
        state=list(_state(program, table)) if plan.stateful else [],
        shares_state=plan.shares_buffers,
        backends=sorted(plan.backends),
    )


def _paths(name: str, tree: Tree) -> Iterator[tuple[int, str]]:
    """Yield each leaf's position in the flat list, with the way to it."""
    if isinstance(tree, int):
        yield tree, name
        return
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree or ()):
        yield from _paths(f"{name}[{key!r}]", item)


def _slot(name: str, value: FlatValue) -> Slot:
    if value.type != "Tensor":
        return Slot(name=name, type=value.type, value=value.value)
    # Where an axis of size 1 stands makes no difference to the bytes.
    axes = [axis for axis in value.order if value.shape[axis] != 1]
    is_last = value.order == (0, *range(2, len(value.order)), 1)
    layout = "channels_last" if is_last else f"axes {list(value.order)}"
    return Slot(
        name=name,
        type=value.type,
        dtype=value.dtype,
        shape=list(value.shape),
        dynamic=value.dynamic,
        memory_format="contiguous" if axes == sorted(axes) else layout,
    )


def _constant(program: PteContainer, table: Fields) -> object:
    """Return the outputs of a method that has no instructions."""
    values, found = table.targets(ExecutionPlan.VALUES), list[object]()
    for value in (table.beside(values[at]) for at in table.numbers(ExecutionPlan.OUTPUTS)):
        flat = FlatValue.of(value)
        if flat.type == "str":
            found.append(value.child(EValue.VALUE).text(Scalar.VALUE))
        elif flat.type == "Tensor" and (tensor := program.stored_constant(value)):
            found.append(tensor_value(program, tensor))
        elif flat.type in ("Tensor", "Any"):  # in a .ptd, or a list
            return UNSET
        else:
            found.append(flat.value)
    return found[0] if len(found) == 1 else found


def _state(program: PteContainer, table: Fields) -> Iterator[Slot]:
    """Yield the tensors that a kernel writes in place, unless the same call has made them."""
    values, fresh = table.targets(ExecutionPlan.VALUES), set(table.numbers(ExecutionPlan.INPUTS))
    count = 0
    for instruction in instructions_of(program, table):
        if instruction.kind != Instruction.KERNEL:
            continue
        name, arguments = instruction.name, instruction.arguments
        for at in (arguments[x] for x in _CACHES.get(name, (0,) if name.endswith("_") else ())):
            value = table.beside(values[at])
            if at not in fresh and (tensor := tensor_in(value)):
                extra = tensor.optional_child(Tensor.EXTRA)
                known = extra.text(ExtraTensorInfo.NAME) if extra else ""
                yield _slot(known or f"buffer {count}", FlatValue.of(value))
                count += 1
            fresh.add(at)
        fresh.update(arguments[-1:])
