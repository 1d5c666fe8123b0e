"""Names layers after their modules, by matching their weights with a checkpoint's."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from bundler.layers.traces import Node, span

_ROWS = 32  # of a weight, by which it is recognised
_SAME = 0.3  # the most that the rows of one weight differ in two files


def row_distances(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    """Return how far each pair of rows differs in direction.

    Directions survive quantization scales and folded batch norm.
    """
    first, second = (
        torch.nn.functional.normalize(x.float().reshape(len(x) if x.dim() > 1 else 1, -1), dim=1)
        for x in (ours, theirs)
    )
    distances = (first - second).norm(dim=1).minimum((first + second).norm(dim=1))
    return distances[first.any(1) & second.any(1)]  # type: ignore[no-any-return]


def name_from_checkpoint(nodes: Sequence[Node], state: Mapping[str, Any]) -> int:
    """Name each node whose weight is in the checkpoint, and return how many were named."""
    shapes = collections.defaultdict(list)
    for key, tensor in state.items():
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.dim():
            shapes[tensor.shape].append((key, tensor))
            if tensor.dim() == 2:  # as GPT-2 stores its linear layers
                shapes[tensor.T.shape].append((key, tensor.T))
    count = 0
    for node in nodes:
        stored = node.weight.read() if node.weight else None
        if stored is None:
            continue
        rows = _ROWS if stored.dim() > 1 else None
        found = [
            (float(row_distances(stored[:rows], x[:rows]).median().nan_to_num(1)), key)
            for key, x in shapes[stored.shape]
        ]
        distance, key = min(found, key=lambda x: x[0], default=(1, ""))
        if distance < _SAME:
            node.module, count = key.removesuffix(".weight"), count + 1
    return count


def display_names(nodes: Sequence[Node], modules: Mapping[Node, str]) -> dict[Node, str]:
    """Name a node by its module, or else by its operator: "conv#3" is the third convolution."""
    named = {node: name for node in nodes if (name := modules.get(node) or node.module)}
    places, counts = {node: at for at, node in enumerate(nodes)}, collections.Counter[str]()
    names = dict(named)
    for node in nodes:
        counts[node.operator] += 1
        if node not in named:
            names[node] = f"{node.operator}#{counts[node.operator]}"
            if named and (before := span(node, named)[1]):
                names[node] += f" after {named[max(before, key=places.__getitem__)]}"
    return names
