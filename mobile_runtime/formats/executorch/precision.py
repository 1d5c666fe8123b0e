"""The arithmetic of a program, from its inputs, weights, operators and XNNPACK's graphs."""

from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.schema import XnnGraph, XnnTensor, XnnValue
from mobile_runtime.formats.precision import Precision, weight_dtypes

_XNNPACK_DTYPES = {1: "float32", 2: "float16", 12: "int32", 13: "float32", 14: "bfloat16"}


def precision_of(program: PteContainer) -> Precision:
    taken = [value.dtype for plan in program.plans.values() for value in plan.inputs]
    dtypes = [*taken, *weight_dtypes(program), *sorted(_delegated_dtypes(program))]
    operators = program.all_operators()
    quantized = "qint8" in dtypes or any(op.startswith("quantized_") for op in operators)
    return Precision(quantized, tuple(dict.fromkeys(x for x in dtypes if "float" in x)))


def _delegated_dtypes(program: PteContainer) -> set[str]:
    """Return what XNNPACK computes in, with qint8 for any quantized type."""
    return {
        _XNNPACK_DTYPES.get(value.child(XnnValue.VALUE).number(XnnTensor.DTYPE, "h"), "qint8")
        if value.number(XnnValue.KIND, "B") == XnnValue.UNQUANTIZED
        else "qint8"
        for graph in program.xnnpack_graphs()
        for value in graph.children(XnnGraph.VALUES)
    }
