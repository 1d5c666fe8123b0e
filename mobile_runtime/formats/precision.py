"""The dtypes that a model computes in, as far as its file shows."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass

from mobile_runtime.formats.container import Container, named_tensors

# What a call may do, besides computing in some float dtype.
QUANTIZED = "quantized"
DROPOUT = "dropout"
BATCH_NORM = "batch norm"


@dataclass(frozen=True)
class Behaviour:
    """What a method does, read from the file: its dtypes, and QUANTIZED, DROPOUT or BATCH_NORM.

    It stands in for `Trial.seen` where no probe can watch the operators.
    """

    possibly: frozenset[str] = frozenset()
    surely: frozenset[str] = frozenset()  # in every call that returns, as far as the file shows


@dataclass(frozen=True)
class Precision:
    quantized: bool  # in any method
    floats: tuple[str, ...]  # the float dtypes that it uses, the most telling first
    behaviour: Callable[[str], Behaviour]  # of a method, by its name
    half_backends: frozenset[str] = frozenset()  # methods that a device's backend runs in float16

    def of_method(self, name: str) -> frozenset[str]:
        return self.behaviour(name).possibly


def weight_dtypes(container: Container) -> list[str]:
    """Return the float dtypes of the weights, the most used first."""
    elements: collections.Counter[str] = collections.Counter()
    for _, tensor in named_tensors([container.root, container.constants]):
        if "float" in tensor.dtype and tensor.shape:  # traces keep Python's floats as float64
            elements[tensor.dtype] += math.prod(tensor.shape)
    return [dtype for dtype, _ in elements.most_common()]
