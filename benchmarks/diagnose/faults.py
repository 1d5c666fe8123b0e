"""Plants one fault in one layer of a finished .pte, by editing its bytes."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bundler.layers.pte import layers_of
from mobile_runtime.formats.executorch import NODE_KINDS, DelegateGraph, DelegateNode, ProgramInfo

Edit = Callable[[bytearray], None]
_NUMBERS = {name: kind for kind, (name, _) in enumerate(NODE_KINDS)}
_KEEP_THEIR_SCALE = ("permute", "view", "max_pool2d", "clamp", "cat", "slice", "clone")


@dataclass(frozen=True)
class Fault:
    kind: str
    index: int  # of the layer, as a diagnosis counts
    edit: Edit
    readers: tuple[int, ...] = ()  # if the layer is gone: those that now get the wrong input


def faults_of(model: ProgramInfo) -> Iterator[Fault]:
    """Yield every fault that can be planted inside XNNPACK."""
    layers = layers_of(model, ["forward"])["forward"]
    places = {node: at for at, node in enumerate(layers.nodes)}

    def readers(node: Any) -> Iterator[int]:
        for other in (x for x in layers.nodes if node in x.parents):
            yield from [places[other]] if other.computes else readers(other)

    for node, tap in layers.taps.items():
        if tap.node and node.computes:
            for kind, edit in _edits(layers.method.graphs[tap.step], tap.node):
                gone = kind == "dropped activation"
                yield Fault(kind, places[node], edit, tuple(readers(node)) if gone else ())


def _edits(graph: DelegateGraph, node: DelegateNode) -> Iterator[tuple[str, Edit]]:
    output = graph.values[node.ids("o")[0]]

    def become(operator: str) -> Edit:
        return lambda data: struct.pack_into(
            "B", data, node.table.at(node.KIND), _NUMBERS[operator]
        )

    def changing(key: int, change: Callable[[Any], Any]) -> Edit:
        def edit(data: bytearray) -> None:
            values = _constant(data, graph, key)
            new = change(values.astype(np.float64))
            values[...] = new.round().clip(-127, 127) if values.dtype == np.int8 else new

        return edit

    for key in node.ids("w"):
        noise = np.random.default_rng(0).standard_normal
        yield "noise in weights", changing(key, lambda x: x + 0.1 * x.std() * noise(x.shape))  # noqa: B023
        yield "swapped rows", changing(key, lambda x: x[[1, 0, *range(2, len(x))]])
        yield "reversed inputs", changing(key, lambda x: x[..., ::-1])
        if not output.quantization:
            yield "scaled weights", changing(key, lambda x: 1.25 * x)
        if (bias := node.ids("i")[-1]) in graph.values:
            yield "dropped bias", changing(bias, np.zeros_like)
    if node.is_clamped and not output.quantization:
        top = node.table.child(node.LIMITS).at(1)
        yield "capped ReLU", lambda data: struct.pack_into("<f", data, top, 2)
    if node.operator in ("gelu", "sigmoid") and not output.quantization:
        yield "dropped activation", become("clone")
        yield "wrong operator", become("hardswish" if node.operator == "gelu" else "tanh")
    if node.operator == "add":
        yield "wrong operator", become("sub")
    readers = [x for x in graph.nodes if node.ids("o")[0] in x.ids("i")]
    free = not any(x.operator in _KEEP_THEIR_SCALE for x in (node, *readers))
    if (scaled := output.quantization) and output.argument is None and free:

        def clip(data: bytearray) -> None:
            """As if calibration had seen a quarter of the range. A bias is in its input's scale."""
            struct.pack_into("<f", data, scaled.at(0), scaled.number(0, "f") / 4)
            for reader in (x for x in readers if x.ids("w") and x.ids("i")[-1] in graph.values):
                changing(reader.ids("i")[-1], lambda x: 4 * x)(data)

        yield "clipped range", clip


def _constant(data: bytearray, graph: DelegateGraph, key: int) -> Any:
    value = graph.values[key]
    extent = graph.data_of(value)
    if extent is None:
        raise ValueError("The weights are in a .ptd.")
    return np.ndarray(value.shape, value.dtype, data, extent[0])
