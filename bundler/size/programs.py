"""What makes a .pte large: the weights inside XNNPACK, and the tensors in its memory plans."""

import collections
import math

from bundler.size.records import PlannedTensor
from inflaters.dtype_codes import element_size
from mobile_runtime.formats import ModelInfo, parsing
from mobile_runtime.formats.executorch import (
    DelegateGraph,
    ExecutionPlan,
    FlatValue,
    Program,
    ProgramInfo,
    Tensor,
    instructions_of,
    tensor_in,
)
from mobile_runtime.support import Fields

_LARGE_PLAN = 4_000_000
_MOST_TENSORS = 5
SCALES = "(scales and others)"


def delegate_weights(model: ModelInfo) -> dict[str, int]:
    """Break down the part `delegates/(weights)` by shape and dtype, as in [64,3,3,3]:int8."""
    if not isinstance(model, ProgramInfo):
        return {}
    program = model.container
    with parsing(model.path):
        names = dict.fromkeys(program.named_data().values(), SCALES)
        graphs = (DelegateGraph.at(program, blob) for blob in program.delegates) if names else ()
        for graph in filter(None, graphs):
            for value in graph.values.values():
                if (extent := graph.data_of(value)) and extent in names:
                    names[extent] = f"[{','.join(map(str, value.shape))}]:{value.dtype}"
    sizes = collections.Counter[str]()
    for (_, size), name in names.items():
        sizes[name] += size
    return dict(sorted(sizes.items())) if set(sizes) - {SCALES} else {}


def planned_tensors(model: ModelInfo) -> dict[str, list[PlannedTensor]]:
    """Return the largest tensors of each method whose planned memory is 4 MB or more."""
    if not isinstance(model, ProgramInfo):
        return {}
    planned = model.container.planned_memory()
    with parsing(model.path):
        plans = model.container.program.children(Program.PLANS)
        named = {plan.text(ExecutionPlan.NAME): plan for plan in plans}
        return {x: _largest(model, named[x]) for x in planned if planned[x] >= _LARGE_PLAN}


def _largest(model: ProgramInfo, plan: Fields) -> list[PlannedTensor]:
    sources = {x: f"input {at}" for at, x in enumerate(plan.numbers(ExecutionPlan.INPUTS))}
    for step in instructions_of(model.container, plan):
        for index in (*step.reads, *step.writes):
            is_new = index in step.writes and not step.name.endswith("_")
            sources.setdefault(index, f"result of {step.name}" if is_new else "state")
    alike = collections.Counter(
        (FlatValue.of(value), sources.get(index, "state"))
        for index, value in enumerate(plan.children(ExecutionPlan.VALUES))
        if (tensor := tensor_in(value)) and tensor.has(Tensor.ALLOCATION)
    )
    found = [
        PlannedTensor(
            source=source,
            dtype=value.dtype,
            shape=list(value.shape),
            dynamic=value.dynamic,
            bytes=math.prod(value.shape) * element_size(value.dtype),
            count=count,
        )
        for (value, source), count in alike.items()
    ]
    return sorted(found, key=lambda tensor: -tensor.bytes)[:_MOST_TENSORS]
