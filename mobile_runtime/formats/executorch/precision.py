"""The arithmetic of a program, from its inputs, weights, operators and XNNPACK's graphs."""

import re
from collections.abc import Iterator

from inflaters.dtype_codes import NAMES
from mobile_runtime.formats.executorch.plans import operators_of, tensor_in
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.schema import (
    CompileSpec,
    Delegate,
    ExecutionPlan,
    Program,
    Tensor,
    XnnGraph,
    XnnTensor,
    XnnValue,
)
from mobile_runtime.formats.precision import (
    DROPOUT,
    QUANTIZED,
    Behaviour,
    Precision,
    weight_dtypes,
)
from mobile_runtime.support.fields import Fields

_XNNPACK_DTYPES = {1: "float32", 2: "float16", 12: "int32", 13: "float32", 14: "bfloat16"}
_OPERATORS = (  # ExecuTorch refuses batch norm in training mode
    (r"quantized_\w+::quantize", QUANTIZED),
    (r"aten::native_dropout", DROPOUT),  # export leaves none in evaluation mode
)


def precision_of(program: PteContainer) -> Precision:
    taken = [value.dtype for plan in program.plans.values() for value in plan.inputs]
    plans = {x.text(ExecutionPlan.NAME): x for x in program.program.children(Program.PLANS)}
    delegated = {name: _delegated_dtypes(program, plans[name]) for name in program.plans}
    dtypes = [*taken, *weight_dtypes(program), *sorted(set().union(*delegated.values()))]
    operators = program.all_operators()
    quantized = "qint8" in dtypes or any(op.startswith("quantized_") for op in operators)
    halves = frozenset(
        name
        for name in program.plans
        if any(map(_computes_in_float16, plans[name].children(ExecutionPlan.DELEGATES)))
    )
    delegated |= {name: delegated[name] | {"float16"} for name in halves}
    found = {name: frozenset(_doings(plans[name], delegated[name])) for name in program.plans}
    return Precision(
        quantized,
        tuple(dict.fromkeys(x for x in dtypes if "float" in x)),
        lambda name: Behaviour(
            found.get(name, frozenset()), found.get(name, frozenset()) & {DROPOUT}
        ),
        halves,
    )


def _computes_in_float16(delegate: Fields) -> bool:
    backend, specs = delegate.text(Delegate.BACKEND), delegate.children(Delegate.SPECS)
    options = {spec.text(CompileSpec.KEY): spec.data(CompileSpec.VALUE) for spec in specs}
    if backend == "CoreMLBackend":
        return options.get("model_compute_precision", b"float16") == b"float16"
    return any(options.get("force_fp16", b"") + options.get("use_fp16", b""))  # Vulkan, and MPS


def _doings(plan: Fields, delegated: set[str]) -> Iterator[str]:
    """Yield the dtypes that a method computes in, and whether it quantizes or trains."""
    for tensor in filter(None, map(tensor_in, plan.children(ExecutionPlan.VALUES))):
        if tensor.has(Tensor.ALLOCATION):  # not a weight, which may be widened or unused
            yield NAMES.get(tensor.number(Tensor.DTYPE, "b"), "other")
    yield from (QUANTIZED if dtype == "qint8" else dtype for dtype in delegated)
    for operator in operators_of(plan):
        yield from (word for pattern, word in _OPERATORS if re.match(pattern, operator))


def _delegated_dtypes(program: PteContainer, plan: Fields) -> set[str]:
    """Return what XNNPACK computes in, with qint8 for any quantized type."""
    return {
        _XNNPACK_DTYPES.get(value.child(XnnValue.VALUE).number(XnnTensor.DTYPE, "h"), "qint8")
        if value.number(XnnValue.KIND, "B") == XnnValue.UNQUANTIZED
        else "qint8"
        for graph in program.xnnpack_graphs(plan)
        for value in graph.children(XnnGraph.VALUES)
    }
