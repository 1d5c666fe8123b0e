"""The arithmetic of a TorchScript model, from its weights and operators."""

from mobile_runtime.formats.container import Container
from mobile_runtime.formats.precision import Precision, weight_dtypes


def precision_of(container: Container) -> Precision:
    operators = container.all_operators()
    quantized = any(op.startswith(("quantized::", "aten::quantize")) for op in operators)
    return Precision(quantized, tuple(weight_dtypes(container)))
