"""The arithmetic of a TorchScript model, from its weights, operators and source."""

import re
from collections.abc import Iterator, Mapping

from mobile_runtime.formats.container import Container, named_tensors
from mobile_runtime.formats.precision import (
    BATCH_NORM,
    DROPOUT,
    QUANTIZED,
    Precision,
    weight_dtypes,
)
from mobile_runtime.manifest.model import ACCESSORS, SELF_TEST

_ACCESSOR = re.compile(rf"^  def ({'|'.join(ACCESSORS + SELF_TEST)}).*\n(    .*\n)*", re.MULTILINE)
# A trace holds the training flag, and a cast its dtype's code, as a literal.
_IN_SOURCE = (
    (r"torch\.to\(.*, 5[,)]|dtype=5\b", "float16"),
    (r"torch\.to\(.*, 15[,)]|dtype=15\b", "bfloat16"),
    (r"torch\.\w*dropout_?\(.*, 0\.\d+, True\)", DROPOUT),
    (r"torch\.batch_norm\(.*(?<!None), True, [\d.]", BATCH_NORM),
)


def precision_of(container: Container, sources: Mapping[str, str]) -> Precision:
    source = _ACCESSOR.sub("", "\n".join(sources.values()))
    operators = container.all_operators()
    quantized = any(op.startswith(("quantized::", "aten::quantize")) for op in operators)
    doings = {word for pattern, word in _IN_SOURCE if re.search(pattern, source)}
    doings.update(_used_dtypes(container, source))
    if quantized:
        doings.add(QUANTIZED)
    return Precision(quantized, tuple(weight_dtypes(container)), elsewhere=frozenset(doings))


def _used_dtypes(container: Container, source: str) -> Iterator[str]:
    """Yield the dtype of each constant, and of each attribute whose name the source reads."""
    read = set(re.findall(r"(?:\.|getattr\(\w+, \")(\w+)", source))
    has_bodies = "torch." in source  # a flatbuffer may hold no source
    for path, tensor in named_tensors(container.root):
        if not has_bodies or read.intersection(re.findall(r"\w+", path.rpartition(".")[2])):
            yield tensor.dtype
    yield from (tensor.dtype for _, tensor in named_tensors(container.constants))
