"""Reads the layers of a TorchScript model, from a copy that stores each operator's result."""

import contextlib
import copy
import functools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from bundler.layers.traces import (
    Grid,
    Node,
    Opener,
    Session,
    Trace,
    Values,
    Weight,
    operator_name,
    tensors,
)
from bundler.targets.torchscript import private
from inflaters.dtype_codes import NAMES
from mobile_runtime.api import MadeCall
from mobile_runtime.formats import open_model
from mobile_runtime.formats.torchscript import ScriptInfo, plain_copy
from mobile_runtime.support import quiet_torch
from mobile_runtime.wire import Leaf

_torch: Any = torch  # for its functions that have no annotations
_TABLES = ("layer_taps", "layer_cuts")
# A quantized value's scale and zero point go under the negative of its number.
_TAP = """
def tap(value: Tensor, taps: Dict[int, Tensor], cuts: Dict[int, Tensor], at: int) -> int:
    if value.is_quantized:
        taps[at] = value.dequantize()
        grid = [torch.full([1], value.q_scale()), torch.full([1], float(value.q_zero_point()))]
        taps[-at] = torch.cat(grid)
    else:
        taps[at] = value.clone()
    if at in cuts:
        value.copy_(torch.where(cuts[at].isnan(), taps[at], cuts[at]))
    return at
"""
_METHODS = """
def clear_layers(self) -> int:
    self.layer_taps.clear()
    self.layer_cuts.clear()
    return 0

def cut_layer(self, at: int, value: Tensor) -> int:
    self.layer_cuts[at] = value
    return 0

def tapped_layers(self) -> Dict[int, Tensor]:
    return self.layer_taps
"""


class _Layers:
    """Adds a tap, which saves a value, after each operator of a method, and lists its nodes."""

    def __init__(self, module: Any, graph: Any, tap: Any) -> None:
        self._module, self._graph, self._tap = module, graph, tap
        self._makers: dict[int, Node] = {}
        self.nodes: list[Node] = []
        self.numbers: dict[Node, int] = {}
        self._visit(graph)
        self.last = self._producers(graph.outputs())

    def _producers(self, values: Any) -> list[Node]:
        return [self._makers[x.unique()] for x in values if x.unique() in self._makers]

    def _visit(self, block: Any) -> None:
        for own in list(block.nodes()):
            for inner in own.blocks():
                self._visit(inner)
            results = [value for inner in own.blocks() for value in inner.outputs()]
            parents, kind = self._producers([*own.inputs(), *results]), own.kind()
            for value in own.outputs():
                if not isinstance(value.type(), _torch.TensorType):
                    if parents and "Tensor" in str(value.type()):
                        self._makers[value.unique()] = Node("copy", parents)
                elif kind.startswith("prim::") or kind == "aten::__getitem__":
                    self._makers[value.unique()] = Node("copy", parents)
                else:
                    self._add(own, value, parents)

    def _add(self, own: Any, value: Any, parents: list[Node]) -> None:
        kind = own.kind()
        names = re.findall(r"([^.()]+)\([^)]*\)", own.getModuleHierarchy())
        node = Node(operator_name(kind), parents, module=".".join(names))
        node.fused_relu = kind.endswith(("_relu", "_relu_dynamic"))
        stored = [
            x for x in map(self._stored, own.inputs()) if torch.is_tensor(x) and x.numel() > 1
        ]
        if stored:
            weight = max(stored, key=torch.numel)
            node.weight = Weight(weight.numel(), str(weight.dtype)[6:], weight.detach)
        elif kind.startswith("quantized::") and node.operator in ("conv", "linear", "embedding"):
            node.weight = Weight(0, "int8")  # it is packed
        self._makers[value.unique()] = node
        if kind.endswith("_") and not kind.endswith("__"):  # later readers of its input see this
            self._makers[next(own.inputs()).unique()] = node
        self.nodes.append(node)
        if node.computes or kind == "aten::quantize_per_tensor":
            graph, self.numbers[node] = self._graph, len(self.nodes)
            graph.setInsertPoint(own)
            marker = graph.insertConstant(self.numbers[node])
            marker.node().moveAfter(own)
            anchor = graph.insertConstant(0).node()
            anchor.moveAfter(marker.node())
            graph.setInsertPoint(anchor)
            tables = []
            for name in _TABLES:
                read = graph.create("prim::GetAttr", [next(graph.inputs())]).s_("name", name)
                table = graph.insertNode(read).output()
                tables.append(
                    table.setType(_torch.DictType(_torch.IntType.get(), value.type().get()))
                )
            graph.insertGraph(self._tap, [value, *tables, marker])

    def _stored(self, value: Any) -> Any:
        """Return the constant or the attribute that a value is, if it is one."""
        node = value.node()
        if node.kind() == "prim::Constant":
            return value.toIValue() if isinstance(value.type(), _torch.TensorType) else None
        if node.kind() == "prim::GetAttr":
            return getattr(self._stored(node.input()), node.s("name"), None)
        return self._module if value.unique() == next(self._graph.inputs()).unique() else None


@contextlib.contextmanager
def traced_script(
    model: ScriptInfo, methods: Collection[str], path: Path, opener: Opener, *, cut: bool
) -> Iterator["TracedScript"]:
    """Write a copy of the model with taps to `path`, and yield it ready for tracing.

    With `cut`, layers' values can also be overwritten, and the copy is always full TorchScript.
    """
    with contextlib.ExitStack() as stack:
        data = model.read_bytes()
        if model.for_worker.prepacked and not _torch._C._is_xnnpack_enabled():
            data = Path(stack.enter_context(plain_copy(model.path))).read_bytes()
        plain = stack.enter_context(opener(model))
        with quiet_torch():
            module: Any = private.deserialise(data, model.path)
            graphs = {name: private.method(module, name).graph for name in methods}
            for graph in graphs.values():
                _torch._C._jit_pass_inline(graph)
            table = _torch.DictType(_torch.IntType.get(), _torch.TensorType.get())
            for name in _TABLES:
                module._c._register_attribute(name, table, {})
            module.define(_METHODS)
            tap = _torch.jit.CompilationUnit(_TAP).tap.graph
            layers = {name: _Layers(module, graph, tap) for name, graph in graphs.items()}
            data = private.serialise(module)
            if model.format.for_phones and not cut:  # loading drops graphs that torch has cached
                data = private.serialise(private.deserialise(data), lite=True)
        path.write_bytes(data)
        session = stack.enter_context(opener(stack.enter_context(open_model(path))))
        yield TracedScript(model, layers, plain, session)


class TracedScript:
    def __init__(
        self, model: ScriptInfo, layers: dict[str, _Layers], plain: Session, tapped: Session
    ) -> None:
        self._model, self._layers, self._plain, self._tapped = model, layers, plain, tapped
        self._changed: set[Session] = set()
        self._ends: dict[tuple[str, int], Node] = {}

    def plain(self, calls: Sequence[MadeCall]) -> list[list[torch.Tensor]]:
        self._start(self._plain, calls)
        return [self._call(self._plain, call) for call in calls]

    def trace(self, calls: Sequence[MadeCall], forced: Values) -> Trace:
        session, (*earlier, last) = self._tapped, calls
        layers = self._layers[last.method]
        self._start(session, calls)
        for call in earlier:
            self._call(session, call)
        session.call("clear_layers", ())
        for node, value in forced.items():
            session.call("cut_layer", (layers.numbers[node], value))
        outputs = self._call(session, last)
        taps: dict[Any, Leaf] = {x.keys[0]: x for x in session.call("tapped_layers", ()) if x.keys}
        session.call("clear_layers", ())
        values = {}
        for node, number in layers.numbers.items():
            if number in taps and "float" in taps[number].dtype:
                values[node], node.dtype = tensors([taps[number]])[0].float(), taps[number].dtype
            if -number in taps:
                scale, zero_point = tensors([taps[-number]])[0].tolist()
                node.grid, node.dtype = Grid(scale, round(zero_point), 0), "uint8"
        end = functools.partial(Node, "output", layers.last)
        ends = [self._ends.setdefault((last.method, at), end()) for at in range(len(outputs))]
        return Trace(layers.nodes, values, outputs, ends)

    def _start(self, session: Session, calls: Sequence[MadeCall]) -> None:
        if session in self._changed:
            session.reset()
        if any(self._model.changes_state(call.method) for call in calls):
            self._changed.add(session)

    def _call(self, session: Session, call: MadeCall) -> list[torch.Tensor]:
        arguments = copy.deepcopy(call.arguments)
        if "float16" not in self._model.precision.floats:
            arguments = pytree.tree_map_only(torch.Tensor, _widened, arguments)
        leaves = session.call(call.method, arguments, call.place)
        return tensors(leaf for leaf in leaves if leaf.dtype in NAMES.values())


def _widened(value: torch.Tensor) -> torch.Tensor:
    return value.float() if value.dtype == torch.float16 else value
