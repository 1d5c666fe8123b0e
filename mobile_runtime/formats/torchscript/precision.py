"""Finds the dtypes that a TorchScript model computes in, from its weights, operators and source."""

import functools
from collections.abc import Mapping

from mobile_runtime.formats.container import named_tensors
from mobile_runtime.formats.precision import (
    BATCH_NORM,
    QUANTIZED,
    Behaviour,
    Precision,
    weight_dtypes,
)
from mobile_runtime.formats.torchscript.flatbuffer import FlatbufferContainer
from mobile_runtime.formats.torchscript.reach import Reach
from mobile_runtime.formats.torchscript.source import definitions_in
from mobile_runtime.formats.torchscript.zipped import ZipContainer

_QUANTIZING = ("quantized::", "aten::quantize")
_NORMS = ("aten::batch_norm", "aten::instance_norm")


def precision_of(
    container: ZipContainer | FlatbufferContainer, sources: Mapping[str, str]
) -> Precision:
    all_operators = container.all_operators()
    quantized = any(op.startswith(_QUANTIZING) for op in all_operators)
    root, constants = container.root, container.source_constants
    has_bodies = any("return " in source for source in sources.values())
    operators, tensors = container.operators, named_tensors([root, container.constants])
    dtypes = {tensor.dtype for _, tensor in tensors}

    @functools.cache
    def behaviour(method: str) -> Behaviour:
        followed = Behaviour()
        if has_bodies:
            followed, complete = Reach(definitions_in(sources), constants).behaviour(root, method)
            if complete:
                return followed
        # Any weight may then be the method's. Bytecode still lists each method's own operators.
        own = any(op.startswith(_QUANTIZING) for op in operators.get(method, ()))
        words = {QUANTIZED} if own or (quantized and has_bodies) else set()
        if any(op.startswith(_NORMS) for op in operators.get(method, all_operators)):
            words.add(BATCH_NORM)
        return Behaviour(followed.possibly | dtypes | words, followed.surely)

    return Precision(quantized, tuple(weight_dtypes(container)), behaviour)
