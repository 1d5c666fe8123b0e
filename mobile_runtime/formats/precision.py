"""What a model's file tells of its arithmetic."""

import collections
import math
from dataclasses import dataclass

from mobile_runtime.formats.container import Container, named_tensors


@dataclass(frozen=True)
class Precision:
    quantized: bool
    floats: tuple[str, ...]  # the float dtypes that it uses, the most telling first


def weight_dtypes(container: Container) -> list[str]:
    """Return the float dtypes of the weights, the most used first."""
    elements: collections.Counter[str] = collections.Counter()
    for _, tensor in named_tensors([container.root, container.constants]):
        if "float" in tensor.dtype and tensor.shape:  # traces keep Python's floats as float64
            elements[tensor.dtype] += math.prod(tensor.shape)
    return [dtype for dtype, _ in elements.most_common()]
