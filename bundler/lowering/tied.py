"""Keeps once a weight that an embedding and a linear layer share. Importing it needs ExecuTorch.

ExecuTorch stores equal weights once among its constants, and once among XNNPACK's, which has no
embedding. So such a layer gets its weight as an input, from the constants.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.utils.utils import get_param_tensor, is_param_node


def _weights(program: Any, nodes: Iterable[Any], operator: str, position: int) -> list[Any]:
    """Return the stored tensors that calls of an operator take at a position."""
    calls = (x for x in nodes if getattr(x.target, "__name__", "").endswith(f"{operator}.default"))
    taken = (call.args[position] for call in calls)
    return [get_param_tensor(program, node) for node in taken if is_param_node(program, node)]


def tied_weights(programs: Sequence[Any]) -> list[torch.Tensor]:
    """Return the float32 tables of embeddings that are also the weight of a linear layer."""
    tables, linear = (
        [x for program in programs for x in _weights(program, program.graph.nodes, *place)]
        for place in (("embedding", 0), ("linear", 1))
    )
    return [x for x in tables if x.dtype == torch.float32 and any(map(x.equal, linear))]


class TiedPartitioner(XnnpackPartitioner):  # type: ignore[misc]
    """Takes only the linear layers that have one of these weights, and leaves the weight out."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        super().__init__(
            [LinearConfig], per_op_mode=True, force_non_static_weights_for_f32_linear=True
        )
        self._tied = weights

    def get_matched_nodes_from_configs(self, program: Any) -> list[list[Any]]:
        return [
            nodes
            for nodes in super().get_matched_nodes_from_configs(program)
            if any(x.equal(y) for x in _weights(program, nodes, "linear", 1) for y in self._tied)
        ]
