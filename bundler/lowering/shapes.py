"""The shapes to export a method with, taken from its samples."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from inflaters.errors import InvalidValueError

_LEAST_BOUND = 3  # torch takes a size with an upper bound of 2 for a fixed one


def covering(
    samples: Sequence[tuple[Any, ...]], place: Callable[[int], str]
) -> tuple[tuple[Any, ...], Any]:
    """Return an example as large as any sample, and the dynamic shapes for the sizes that vary."""
    first, form = pytree.tree_flatten_with_path(samples[0])
    by_path = [dict(pytree.tree_leaves_with_path(sample)) for sample in samples]
    rows: list[list[Any]] = [[own.get(path) for path, _ in first] for own in by_path]

    def fixed(x: Any) -> object:
        return (x.dtype, x.dim()) if isinstance(x, torch.Tensor) else x

    for index, row in enumerate(rows):
        if by_path[index].keys() != by_path[0].keys() or list(map(fixed, row)) != list(
            map(fixed, rows[0])
        ):
            raise InvalidValueError(
                f"{place(0)} and {place(index)} differ in more than their tensors' "
                "sizes and values, and a method of a .pte takes one nesting, one dtype and one "
                "value of each number. Use only samples that agree in those."
            )
    leaves, dynamic = [], torch.export.ShapesCollection()
    for column in zip(*rows, strict=True):
        leaf = column[0]
        if isinstance(leaf, torch.Tensor):
            sizes = list(zip(*(x.shape for x in column), strict=True))
            largest = [x for x in column if list(x.shape) == list(map(max, sizes))]
            leaf = (
                largest[0].clone(memory_format=torch.contiguous_format)
                if largest
                else leaf.new_zeros(list(map(max, sizes)))
            )
            dynamic[leaf] = {
                axis: torch.export.Dim.DYNAMIC(max=max(_LEAST_BOUND, *own))
                for axis, own in enumerate(sizes)
                if len(set(own)) > 1
            }
        leaves.append(leaf)
    example = pytree.tree_unflatten(leaves, form)
    return example, dynamic
