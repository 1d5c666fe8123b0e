"""The samples on which the overhead of bundling is measured."""

from collections.abc import Callable
from typing import Any

import torch


def seven_samples(randn: Callable[[int], object]) -> list[tuple[Any, ...]]:
    """The cases of upstream's test_single_tensors."""
    count, picture = 2**16, (4, 8, 32, 32)
    tensors = [
        torch.ones(1, dtype=torch.int64),
        torch.arange(2, 5).expand(count, 3)[:, ::2],
        torch.arange(count)[-8:],
        torch.zeros(count),
        torch.ones(picture).to(memory_format=torch.channels_last),
        randn(count),
        torch.quantize_per_tensor(torch.zeros(picture), 1, 0, torch.qint8),
    ]
    return [(tensor,) for tensor in tensors]


def many_samples(count: int) -> list[tuple[Any, ...]]:
    return [(torch.randn(4),) for _ in range(count)]
