"""Runs a calibrated graph with any choice of its layers quantized, without lowering it again."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from bundler.exporter.quantizers import ANNOTATION
from bundler.layers.traces import output_error

_ACTIVATIONS = ("relu", "hardtanh")  # which are fused with the layer before them


@dataclass(frozen=True)
class Layer:
    node: str  # its name in the graph
    name: str  # in the user's model
    operator: str
    growth: int  # the bytes that its weights gain in float32


def observers_of(observed: torch.fx.GraphModule) -> dict[Node, Any]:
    calls = observed.graph.find_nodes(op="call_module")
    return {
        x: observed.get_submodule(x.target)
        for x in calls
        if x.target.startswith("activation_post_process")
    }


class Simulation:
    """Takes a graph from `prepare_pt2e`, whose observers have seen the calibration inputs."""

    def __init__(self, observed: torch.fx.GraphModule) -> None:
        self._module, self._nodes = observed, list(observed.graph.nodes)
        self._interpreter = torch.fx.Interpreter(observed)
        self._weights: dict[Node, torch.Tensor] = {}
        self.observers = observers_of(observed)
        for observer in self.observers.values():  # a histogram takes long to search
            if hasattr(observer, "min_val"):
                observer.calculate_qparams = functools.cache(
                    functools.partial(type(observer).calculate_qparams, observer)
                )
        self._owners = {
            (observer, reader): {
                owner.name
                for owner in (_producer(observer), reader if _reads(reader, observer) else None)
                if owner
            }
            for observer in self.observers
            for reader in observer.users
        }
        names = set().union(*self._owners.values())
        self.layers = [self._layer(x) for x in self._nodes if x.name in names]

    def _layer(self, node: Node) -> Layer:
        stored = [x for x in node.all_input_nodes if x in self.observers and _is_weight(x)]
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        growth = 0
        for observer in stored:
            small = self.observers[observer].quant_max < 8
            weight = self._interpreter.fetch_attr(observer.all_input_nodes[0].target)  # type: ignore[arg-type]
            growth += int(weight.numel() * (3.5 if small else 3)) if weight.dim() > 1 else 0
        name = re.sub(r"^module\.?", "", paths[-1] if paths else "")
        return Layer(node.name, name or "the model", _operator(node), growth)

    def run(self, arguments: Sequence[Any], quantized: Collection[str]) -> Any:
        """Return the result with these layers quantized, and the others in float."""
        return self._finish(0, self._start(arguments), quantized)

    def effects(self, arguments: Sequence[Any]) -> dict[str, float]:
        """Return each layer's effect as `diagnose` has it: the output's error from it alone."""
        values, found = self._start(arguments), {}
        right = _floats(self.run(arguments, ()))
        names = {layer.node for layer in self.layers}
        for at, node in enumerate(self._nodes):
            if node.name in names:  # the layers before it need not run again
                own = {x: v if x.op == "get_attr" else _cloned(v) for x, v in values.items()}
                found[node.name] = output_error(_floats(self._finish(at, own, {node.name})), right)
            self._step(node, values, ())
        return found

    def _start(self, arguments: Sequence[Any]) -> dict[Node, Any]:
        inputs = [x for x in self._nodes if x.op == "placeholder"]
        return dict(zip(inputs, _cloned(pytree.tree_leaves(list(arguments))), strict=True))

    def _finish(self, start: int, values: dict[Node, Any], quantized: Collection[str]) -> Any:
        for node in self._nodes[start:]:
            self._step(node, values, quantized)
        return self._module.graph.process_outputs(values[self._nodes[-1]])

    def _step(self, node: Node, values: dict[Node, Any], quantized: Collection[str]) -> None:
        def read(source: Node) -> Any:
            if not any(name in quantized for name in self._owners.get((source, node), ())):
                return values[source]
            if not _is_weight(source):
                return _rounded(values[source], self.observers[source], node)
            if source not in self._weights:
                self._weights[source] = _rounded(values[source], self.observers[source], node)
            return self._weights[source]

        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), read)
        if node in self.observers:
            values[node] = args[0]
        elif node.op == "get_attr":  # a call may write into a buffer
            value = self._interpreter.fetch_attr(str(node.target))
            values[node] = value if isinstance(value, torch.nn.Parameter) else _cloned(value)
        elif node.op != "placeholder":
            values[node] = getattr(self._interpreter, node.op)(node.target, args, kwargs)
        for unused in self._interpreter.user_to_last_uses.get(node, ()):
            del values[unused]


def _cloned(value: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, value)


def _operator(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0].rstrip("_")


def _is_weight(observer: Node) -> bool:
    return observer.all_input_nodes[0].op == "get_attr"


def _is_layer(node: Node) -> bool:
    """Return whether a node is quantized in its own right, unlike a view or a pooling."""
    annotation = node.meta.get(ANNOTATION)
    specs = annotation.input_qspec_map.values() if annotation else ()
    return any(hasattr(spec, "dtype") for spec in specs)


def _reads(reader: Node, observer: Node) -> bool:
    source = observer.all_input_nodes[0]
    return _is_layer(reader) and bool(reader.meta[ANNOTATION].input_qspec_map.get(source))


def _producer(observer: Node) -> Node | None:
    """Return the layer that quantizes this value as its output."""
    node = observer.all_input_nodes[0]
    if not getattr(node.meta.get(ANNOTATION), "output_qspec", None):
        return None
    if _operator(node) in _ACTIVATIONS and not _is_layer(node):
        node = node.all_input_nodes[0]
    return node if _is_layer(node) else None


def _rounded(value: torch.Tensor, observer: Any, reader: Node) -> torch.Tensor:
    """Quantize and dequantize a value, as the converted graph will."""
    ops, kind = torch.ops.quantized_decomposed, observer.dtype
    if kind.is_floating_point or not value.numel():
        return value
    low, high = observer.quant_min, observer.quant_max
    if observer.is_dynamic:  # XNNPACK takes a range for each row of a linear layer's input
        rows = value.flatten(0, -2) if _operator(reader) == "linear" and value.dim() > 1 else None
        rows = value.reshape(1, -1) if rows is None else rows
        least, most = rows.amin(1, keepdim=True).clamp(max=0), rows.amax(1, keepdim=True).relu()
        step = ((most - least) / (high - low)).clamp(min=1e-12)
        rounded: torch.Tensor = ((rows / step).round() * step).reshape(value.shape)
        return rounded
    scale, point = observer.calculate_qparams()
    if hasattr(observer, "ch_axis"):
        form = scale, point, observer.ch_axis, low, high, kind
        result: torch.Tensor = ops.dequantize_per_channel(
            ops.quantize_per_channel(value, *form), *form
        )
        return result
    return torch.fake_quantize_per_tensor_affine(value, float(scale), int(point), low, high)


def _floats(result: Any) -> list[torch.Tensor]:
    tensors = [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]
    return [x for x in tensors if x.is_floating_point()] or tensors
