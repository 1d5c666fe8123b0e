"""What a model's file tells of its arithmetic."""

import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from mobile_runtime.formats.container import Container, named_tensors

# What a call may do, besides computing in some float dtype.
QUANTIZED = "quantized"
DROPOUT = "dropout"
BATCH_NORM = "batch norm"


@dataclass(frozen=True)
class Precision:
    quantized: bool
    floats: tuple[str, ...]  # the float dtypes that it uses, the most telling first
    # What calls may do, in the words of a probe, for when none can watch them: see `Trial.seen`.
    by_method: Mapping[str, frozenset[str]] = field(default_factory=dict)
    elsewhere: frozenset[str] = frozenset()  # for the methods that are not listed

    def of_method(self, name: str) -> frozenset[str]:
        return self.by_method.get(name, self.elsewhere)


def weight_dtypes(container: Container) -> list[str]:
    """Return the float dtypes of the weights, the most used first."""
    elements: collections.Counter[str] = collections.Counter()
    for _, tensor in named_tensors([container.root, container.constants]):
        if "float" in tensor.dtype and tensor.shape:  # traces keep Python's floats as float64
            elements[tensor.dtype] += math.prod(tensor.shape)
    return [dtype for dtype, _ in elements.most_common()]
