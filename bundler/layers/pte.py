"""The layers of a .pte, inside XNNPACK too. Another backend's delegate is one layer."""

import contextlib
import functools
import math
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from bundler.layers.pte_taps import TAPPED, Method, Tap, tapped_program
from bundler.layers.traces import (
    PRECISIONS,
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
from inflaters.errors import InvalidValueError
from inflaters.units import format_tensor
from mobile_runtime.api import MadeCall
from mobile_runtime.formats import open_model, parsing
from mobile_runtime.formats.executorch import (
    DelegateGraph,
    DelegateNode,
    ExecutionPlan,
    FlatValue,
    Instruction,
    Program,
    ProgramInfo,
    PteContainer,
    Tensor,
    instructions_of,
    spliced,
    tensor_in,
)
from mobile_runtime.support import Fields
from mobile_runtime.wire import walk

_FLOATS = ("float32", "float16", "bfloat16")
_IN_BRANCH = "it is inside a branch or a loop"
_TORCH_AXES = {"conv": (0, 3, 1, 2), "depthwise_conv": (3, 0, 1, 2), "conv_transpose": (3, 0, 1, 2)}
_TRANSPOSED = 1  # the flag of a linear layer whose weight has a column for each output


class Layers:
    """The nodes of one method, and the taps (extra outputs) that expose their values."""

    def __init__(self, program: PteContainer, table: Fields) -> None:
        self._program, self._values = program, table.children(ExecutionPlan.VALUES)
        self._producers: dict[int, Node] = {}
        self.nodes: list[Node] = []
        self.taps: dict[Node, Tap] = {}
        steps = instructions_of(program, table)
        graphs = {
            step: graph
            for step, x in enumerate(steps)
            if x.blob and (graph := DelegateGraph.at(program, x.blob))
        }
        skipped = {
            between
            for step, x in enumerate(steps)
            if x.destination is not None
            for between in range(*sorted((step, x.destination)))
        }
        outputs = table.numbers(ExecutionPlan.OUTPUTS)
        self._used = {*outputs, *(i for x in steps for i in x.reads if i not in x.writes)}
        for step, instruction in enumerate(steps):
            hidden = _IN_BRANCH if step in skipped else ""
            if step in graphs:
                self._add_graph(step, instruction, graphs[step], hidden)
            else:
                self._add_kernel(step, instruction, hidden)
        self.ends = [Node("output", self._producers_of([index])) for index in outputs]
        self.method = Method(table, steps, graphs, list(self.taps.values()))

    def _producers_of(self, indices: Sequence[int]) -> list[Node]:
        return [self._producers[index] for index in indices if index in self._producers]

    def _add(self, node: Node, tap: Tap, hidden: str) -> None:
        self.nodes.append(node)
        if node.computes and hidden:
            node.hidden = hidden
        elif not hidden and (node.computes or (node.grid and node.operator == "convert")):
            self.taps[node] = tap

    def _add_kernel(self, step: int, instruction: Instruction, hidden: str) -> None:
        parents = self._producers_of(instruction.reads)
        operator = instruction.name if instruction.blob else operator_name(instruction.name)
        # Such a kernel writes into state, whose memory must stay where it is.
        if instruction.name.endswith("_") or operator.startswith("update_cache"):
            for index in (*instruction.writes, *instruction.reads[1:2] * ("cache" in operator)):
                self._producers[index] = Node("copy", parents)
            return
        for index in instruction.writes:
            value = FlatValue.of(self._values[index])
            if value.dtype not in _FLOATS or index not in self._used:
                self._producers[index] = Node("copy", parents, value.dtype)
                continue
            node = Node(operator, parents, value.dtype, weight=self._constant(instruction))
            self._producers[index] = node
            self._add(node, Tap(step, index), hidden)

    def _constant(self, instruction: Instruction) -> Weight | None:
        """Return the kernel's largest constant."""
        stored = [
            (FlatValue.of(self._values[index]), str(tensor.number(Tensor.CONSTANT)))
            for index in instruction.reads
            if (tensor := tensor_in(self._values[index])) and not tensor.has(Tensor.ALLOCATION)
        ]
        stored = [
            x for x in stored if x[1] in self._storages and x[0].dtype in (*PRECISIONS, "uint8")
        ]
        value, key = max(stored, key=lambda x: math.prod(x[0].shape), default=(None, ""))
        if value is None or math.prod(value.shape) < 2:
            return None

        def read() -> torch.Tensor:
            flat = _tensor(self._program.read(key), value.dtype)
            weight = flat.as_strided(value.shape, value.strides(value.shape))
            return weight.T if instruction.name.endswith(("::addmm", "::mm")) else weight

        if "4bit" in instruction.name:
            return Weight(2 * math.prod(value.shape), "int4")
        return Weight(math.prod(value.shape), value.dtype, read)

    @functools.cached_property
    def _storages(self) -> set[str]:
        return set(self._program.storages())

    def _add_graph(self, step: int, call: Instruction, graph: DelegateGraph, hidden: str) -> None:
        producers = {
            key: self._producers[call.arguments[value.argument]]
            for key, value in graph.values.items()
            if value.argument is not None and call.arguments[value.argument] in self._producers
        }
        for own in graph.nodes:
            (key,) = own.ids("o")
            value, parents = (
                graph.values[key],
                [producers[x] for x in own.ids("iw") if x in producers],
            )
            node = producers[key] = Node(operator_name(own.operator), parents, value.dtype)
            node.weight = self._filter(graph, own)
            node.fused_relu = own.is_clamped and own.operator != "clamp"
            if scaled := value.quantization:
                lowest = -128 if value.dtype == "int8" else 0
                node.grid = Grid(scaled.number(0, "f"), scaled.number(1, "i"), lowest)
            if value.argument is not None:
                self._producers[call.arguments[value.argument]] = node
            readable = node.grid or value.dtype in _FLOATS
            self._add(node, Tap(step, key, own), hidden or ("" if readable else "XNNPACK hides it"))

    def _filter(self, graph: DelegateGraph, node: DelegateNode) -> Weight | None:
        value = next((graph.values[key] for key in node.ids("w")), None)
        if value is None or not value.tensor.number(value.CONSTANT):
            return None
        extent, count = graph.data_of(value), math.prod(value.shape)
        if extent is None or value.dtype == "int4":
            return Weight(count, value.dtype)
        flags = node.table.child(node.FIELDS).number(len(node.roles))
        axes = _TORCH_AXES.get(node.operator, (1, 0) if flags & _TRANSPOSED else (0, 1))

        def read() -> torch.Tensor:
            flat = _tensor(self._program.pages.read(*extent), value.dtype)[:count]
            return flat.reshape(value.shape).permute(axes)

        return Weight(count, value.dtype, read)


def _tensor(data: bytes, dtype: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=getattr(torch, dtype))


def layers_of(model: ProgramInfo, methods: Collection[str]) -> dict[str, Layers]:
    with parsing(model.path):
        tables = model.container.program.children(Program.PLANS)
        named = {table.text(ExecutionPlan.NAME): table for table in tables}
        return {name: Layers(model.container, named[name]) for name in methods}


@contextlib.contextmanager
def traced_program(
    model: ProgramInfo, methods: Collection[str], path: Path, opener: Opener, *, cut: bool
) -> Iterator["TracedProgram"]:
    """Write a copy with taps to `path`, and run it. With `cut`, values can also be replaced."""
    layers = layers_of(model, methods)
    with parsing(model.path), path.open("wb") as file:
        parts = tapped_program(model.container, [x.method for x in layers.values()], cut=cut)
        shutil.copyfileobj(spliced(parts), file, 1 << 20)
    with open_model(path) as copy:
        copy.weights = model.weights
        with opener(copy) as session:
            yield TracedProgram(model, copy.container, layers, session)


class TracedProgram:
    def __init__(
        self, model: ProgramInfo, copy: Any, layers: dict[str, Layers], session: Session
    ) -> None:
        self._model, self._copy, self._layers, self._session = model, copy, layers, session
        self._changed = False

    def plain(self, calls: Sequence[MadeCall]) -> list[list[torch.Tensor]]:
        self._start(calls)
        return [self._results(x.method, self._call(x, x.method, [])) for x in calls]

    def trace(self, calls: Sequence[MadeCall], forced: Values) -> Trace:
        self._start(calls)
        for call in calls:
            bounds = self._bounds(call.method, forced if call is calls[-1] else {})
            outputs = self._call(call, call.method + TAPPED, bounds)
        method = calls[-1].method
        layers, values = self._layers[method], {}
        for node, raw in zip(layers.taps, outputs[len(layers.ends) :], strict=True):
            grid = node.grid
            values[node] = (raw.float() - grid.zero_point) * grid.scale if grid else raw.float()
        ends = self._results(method, layers.ends)
        return Trace(layers.nodes, values, self._results(method, outputs), ends)

    def _start(self, calls: Sequence[MadeCall]) -> None:
        if self._changed:
            self._session.reset()
        self._changed = any(self._model.container.plans[x.method].stateful for x in calls)

    def _results(self, method: str, flat: Sequence[Any]) -> list[Any]:
        """Leave out the inputs that a method writes into, and outputs that are not tensors."""
        plan = self._model.container.plans[method]
        places = [at for _, at in walk(plan.result) if isinstance(at, int)]
        return [flat[at] for at in places if plan.outputs[at].type == "Tensor"]

    def _call(self, call: MadeCall, name: str, bounds: list[torch.Tensor]) -> list[torch.Tensor]:
        wanted = self._model.container.plans[call.method].inputs
        given = [x for _, x in walk(call.arguments) if not isinstance(x, tuple | list | dict)]
        if len(given) != len(wanted) or not all(map(_fits, given, wanted)):
            shown = [
                format_tensor(str(x.dtype).removeprefix("torch."), x.shape)
                if torch.is_tensor(x)
                else repr(x)
                for x in given
            ]
            raise InvalidValueError(
                f"{call.place} has {', '.join(shown)}, but {self._model.path} takes "
                f"{', '.join(map(str, wanted))}. Name a model that takes the same inputs."
            )
        arguments = [*map(_fitted, given, wanted), *bounds]
        return tensors(self._session.call(name, arguments, call.place))

    def _bounds(self, method: str, forced: Values) -> list[torch.Tensor]:
        count = len(self._model.container.plans[method].inputs)
        inputs, bounds = self._copy.plans[method + TAPPED].inputs[count:], []
        for node, wanted in zip(self._layers[method].taps, inputs[::2], strict=False):
            for free in (-math.inf, math.inf):
                bound = torch.full([1] * len(wanted.shape), free)
                if node in forced:
                    bound = forced[node].nan_to_num(free, math.inf, -math.inf)
                bounds.append(_fitted(bound, wanted))
        return bounds


def _fits(value: Any, wanted: FlatValue) -> bool:
    if not torch.is_tensor(value) or wanted.type != "Tensor":
        return not torch.is_tensor(value) and wanted.type != "Tensor"
    within = value.dim() == len(wanted.shape) and all(map(int.__le__, value.shape, wanted.shape))
    alike = value.is_floating_point() == ("float" in wanted.dtype)
    return alike and (within if wanted.dynamic else value.shape == wanted.shape)


def _fitted(value: Any, wanted: FlatValue) -> Any:
    """Return a copy in the method's dtype and memory format."""
    if not torch.is_tensor(value):
        return value
    dtype = getattr(torch, wanted.dtype)
    return torch.empty_strided(value.shape, wanted.strides(value.shape), dtype=dtype).copy_(value)
