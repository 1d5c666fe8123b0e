"""Finds faults that need no reference: the first NaN or infinity, and saturated int8 layers."""

import math

import torch

from bundler.diagnosis.causes import Cause, not_finite
from bundler.diagnosis.records import percent
from bundler.layers.traces import Node, Trace, span

_SATURATED = 0.01  # a well calibrated layer has up to 0.5% of its values at a limit
_FLOOR = 8  # steps from zero within which a limit is that of an activation such as ReLU


def symptoms_of(trace: Trace) -> list[tuple[Node, Cause]]:
    """Return the suspect layers with their causes, the worst first."""
    shares = {node: _saturation(node, value) for node, value in trace.values.items()}
    saturated = sorted((x for x in shares if shares[x] > _SATURATED), key=lambda x: -shares[x])
    clipped = "clipped range: {} of its values are at the limit of int8"
    return [
        *first_not_finite(trace),
        *((x, Cause("clipped-range", clipped.format(percent(shares[x])))) for x in saturated),
    ]


def first_not_finite(trace: Trace) -> list[tuple[Node, Cause]]:
    """Return the layer where NaN or +infinity first appears, in a list of at most one.

    Minus infinity is ignored, as masks use it. So is a float32 infinity if the outputs are finite.
    """
    values, spoiled = trace.values, not all(bool((x < math.inf).all()) for x in trace.outputs)
    broken = (x for x in trace.layers if not bool((values[x] < math.inf).all()))
    node = next((x for x in broken if spoiled or x.dtype == "float16"), None)
    while node:
        earlier = [x for x in span(node, values)[1] if not values[x].isfinite().all()]
        if not earlier:
            return [(node, not_finite(values[node], node.dtype))]
        node = min(earlier, key=trace.nodes.index)
    return []


def _saturation(node: Node, value: torch.Tensor) -> float:
    grid = node.grid
    # These are meant to reach their limits, or only pass on what is at one already.
    bounded = ("relu", "sigmoid", "tanh", "softmax", "max_pool2d", "cat", "constant_pad_nd")
    if grid is None or node.operator in bounded or not value.numel():
        return 0.0
    if value.min() == value.max() or (
        node.fused_relu and math.isclose(grid.limits[1], 6, rel_tol=0.01)
    ):
        return 0.0
    limits = [limit for limit in grid.limits if abs(limit) > _FLOOR * grid.scale]
    counts = [int(((value - limit).abs() < grid.scale / 2).sum()) for limit in limits]
    return sum(count for count in counts if count > 1) / value.numel()  # one is the largest
