"""Measures each paired layer: its accumulated error, its own, and its effect on the output."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from bundler.layers.opening import Reference, here, keywords_of, traced
from bundler.layers.pairing import Match, forcing, pair
from bundler.layers.traces import (
    HEAVY,
    Node,
    Trace,
    Traced,
    coarsest,
    output_error,
    relative_error,
    span,
)
from inflaters.errors import InvalidValueError
from mobile_runtime.api import MadeCall
from mobile_runtime.formats import ModelInfo
from mobile_runtime.support import Progress, silent

_EXACT = 1e-5  # an own error that is only float32's rounding
_MOST_EFFECTS = 256  # each costs a run of the reference
_BYTES = {"int4": 0.5, "int8": 1, "uint8": 1}


@dataclass(eq=False)
class Pair:
    """A layer of the model, with all that computes it from other layers, and its counterpart."""

    ours: list[Node]  # the paired node comes first, here and in `theirs`
    theirs: list[Node]
    sources: set[Node]  # the paired nodes of the model that it reads
    value: torch.Tensor  # in the reference's layout
    expected: torch.Tensor  # what the reference makes of the same input
    match: Match
    error: float
    own_error: float
    effect: float | None = None
    # Inputs that the reference had to round again, as it quantizes them in its own way.
    rounded_again: list[Node] = field(default_factory=list)

    @property
    def node(self) -> Node:
        return self.ours[0]

    @property
    def principal(self) -> Node:
        """The node that names the layer, such as its convolution."""
        return _principal(self.ours)

    @property
    def counterpart(self) -> Node:
        return _principal(self.theirs)

    @property
    def operator(self) -> str:
        return self.principal.operator

    @property
    def module(self) -> str:
        return self.principal.module or self.counterpart.module

    @property
    def name(self) -> str:
        return self.module or self.operator

    @property
    def dtype(self) -> str:
        return coarsest(node.precision for node in self.ours)

    @property
    def float_growth(self) -> int:
        """The bytes that the file gains if this layer's weights are float32."""
        weights = [node.weight for node in self.ours if node.weight]
        return int(sum(x.count * (4 - _BYTES[x.dtype]) for x in weights if x.dtype in _BYTES))


def _principal(nodes: Sequence[Node]) -> Node:
    def rank(node: Node) -> tuple[bool, ...]:
        minor = node.operator in ("relu", "output")
        return node.operator not in HEAVY, not node.weight, not node.computes, minor

    return min(nodes, key=rank)


@dataclass(frozen=True)
class Effects:
    output_error: float
    layers: list[Pair]  # in execution order
    ours: Trace
    theirs: Trace


def check_comparable(
    ours: Sequence[torch.Tensor], theirs: Sequence[torch.Tensor], place: str
) -> None:
    shapes = [[list(output.shape) for output in outputs] for outputs in (ours, theirs)]
    if shapes[0] != shapes[1]:
        raise InvalidValueError(
            f"In {place}, the model's outputs have the shapes {shapes[0]}, and the reference's "
            f"{shapes[1]}. Name a reference that returns the same outputs."
        )


def measure(
    ours: Trace, reference: Traced, calls: Sequence[MadeCall], progress: Progress = silent
) -> Effects:
    """Pair the layers and measure their errors. `ours` is the model's trace of the last call."""
    rerun = functools.partial(reference.trace, calls)
    progress("Pairing layers")
    free = rerun({})
    check_comparable(ours.outputs, free.outputs, calls[-1].place)
    pairs, forced = pair(ours, free, rerun)
    given, layers = forcing(pairs, ours, free), []
    for node, match in pairs.items():
        value, expected = given[match.node], forced.values[match.node]
        inside, sources = span(node, pairs)
        error, own = (relative_error(value, x) for x in (free.values[match.node], expected))
        theirs = span(match.node, given)[0]
        layers.append(Pair(inside, theirs, sources, value, expected, match, error, own))
        read = ((source, pairs[source].node) for source in sources)
        layers[-1].rounded_again = [y for x, y in read if y.grid not in (None, x.grid)]
    ranked = sorted(layers, key=lambda layer: -layer.own_error)
    for number, layer in enumerate(ranked):
        if layer.own_error < _EXACT:
            layer.effect = 0.0
        elif math.isinf(layer.own_error):
            layer.effect = math.inf
        elif number < _MOST_EFFECTS:
            progress(f"Measuring the effect of {layer.name}")
            alone = free.values[layer.match.node] + (layer.value - layer.expected).nan_to_num(0)
            layer.effect = output_error(rerun({layer.match.node: alone}).outputs, free.outputs)
    for at, (end, their_end) in enumerate(zip(ours.ends, free.ends, strict=True)):
        # What follows the last pair is a layer too, so that no error can fall between layers.
        (inside, sources), theirs = span(end, pairs), span(their_end, given)[0]
        value, expected = ours.outputs[at], forced.outputs[at]
        own = relative_error(value, expected)
        if own >= _EXACT or any(node.computes for node in (*inside[1:], *theirs[1:])):
            error, match = relative_error(value, free.outputs[at]), Match(their_end)
            layers.append(Pair(inside, theirs, sources, value, expected, match, error, own, own))
    return Effects(output_error(ours.outputs, free.outputs), layers, ours, free)


def layer_effects(
    model: ModelInfo, reference: Reference, arguments: Sequence[Any], method: str = "forward"
) -> Effects:
    """Measure one call, with both models in this process."""
    calls = [MadeCall(method, tuple(arguments), method)]
    with (
        traced(model, [method], here) as ours,
        traced(reference, [method], here, keywords=keywords_of(model)) as theirs,
    ):
        return measure(ours.trace(calls, {}), theirs, calls)
