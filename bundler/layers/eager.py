"""The layers of an nn.Module or an ExportedProgram: each operator that torch runs for it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from bundler.layers.traces import Node, Trace, Values, Weight, operator_name
from inflaters.errors import Error, ModelError, NotFoundError
from inflaters.user_code import user_code
from mobile_runtime.api import MadeCall
from mobile_runtime.support import no_method_for_samples

_TRANSPOSING = ("aten::addmm", "aten::mm")  # which take a linear layer's weight by columns


def _memory(tensor: torch.Tensor) -> int:
    """Return the address of a tensor's storage, which its views share."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True  # so that a branch is one operator

    def __init__(self, model: "TracedModule", known: list[Node], forced: Values) -> None:
        super().__init__()
        self._model, self._known, self._forced = model, known, forced
        self.makers: dict[int, Node] = {}
        self.values: dict[Node, torch.Tensor] = {}
        self._count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "is_view", False):
            return result
        read = _tensors((args, kwargs))
        parents = [self.makers[key] for key in map(_memory, read) if key in self.makers]
        name = func.name().partition(".")[0]
        for number, value in enumerate(_tensors(result)):
            # Further results of a normalization are statistics, which no layer reads.
            is_layer = value.is_floating_point() and not (number and "norm" in name)
            node = self._node(name if is_layer else "copy", parents, read, value)
            self.makers[_memory(value)] = node
            if node.computes and value.numel():
                self.values[node] = value.to(torch.float32, copy=True)
                if node in self._forced and (new := self._forced[node]).shape == value.shape:
                    value.copy_(new.where(~new.isnan(), self.values[node]))
        return result

    def _node(
        self, name: str, parents: list[Node], read: list[torch.Tensor], value: torch.Tensor
    ) -> Node:
        """Return the node that the first run made at this point."""
        self._count += 1
        if self._count > len(self._known):
            stored = [x for x in read if _memory(x) in self._model.parameters and x.numel() > 1]
            weight = max(stored, key=torch.numel, default=None)
            dtype = str(value.dtype).removeprefix("torch.")
            node = Node(operator_name(name), parents, dtype, self._model.inside[-1])
            if weight is not None:
                rows = weight.T if name in _TRANSPOSING and weight.dim() == 2 else weight
                node.weight = Weight(weight.numel(), dtype, rows.detach)
            self._known.append(node)
        return self._known[self._count - 1]


class _Interpreter(torch.fx.Interpreter):
    """Runs an exported graph, whose nodes remember the modules that they came from."""

    inside: list[str]

    def run_node(self, n: torch.fx.Node) -> Any:
        self.inside[:] = ["", *(path for path, _ in n.meta.get("nn_module_stack", {}).values())]
        return super().run_node(n)


class TracedModule:
    """Traces a Python module, and restores its mode, its buffers and its hooks afterwards."""

    def __init__(self, model: nn.Module | torch.export.ExportedProgram, keywords: Any) -> None:
        """`keywords` has, for each method, the names of its last arguments that go by name."""
        self._exported = isinstance(model, torch.export.ExportedProgram)
        self._module: Any = (
            model if isinstance(model, nn.Module) else model.module(check_guards=False)
        )
        self._keywords = keywords
        own = list(self._module.parameters())
        self.parameters = set(map(_memory, own))
        self._dtype = next((x.dtype for x in own if x.is_floating_point()), None)
        self.inside = [""]  # the paths of the modules that are running
        self._nodes: dict[str, list[Node]] = {}
        self._ends: dict[str, list[Node]] = {}

    def plain(self, calls: Sequence[MadeCall]) -> list[list[torch.Tensor]]:
        with self._borrowed():
            return [[x.clone() for x in self._call(call)] for call in calls]

    def trace(self, calls: Sequence[MadeCall], forced: Values) -> Trace:
        *earlier, last = calls
        nodes = self._nodes.setdefault(last.place, [])
        recorder = _Recorder(self, nodes, forced)
        with self._borrowed(), self._naming():
            for call in earlier:
                self._call(call)
            outputs = self._call(last, recorder)
            makers = [recorder.makers.get(_memory(output)) for output in outputs]
            outputs = [output.clone() for output in outputs]
        ends = [Node("output", [maker] if maker else []) for maker in makers]
        return Trace(nodes, recorder.values, outputs, self._ends.setdefault(last.place, ends))

    def _call(self, call: MadeCall, recorder: _Recorder | None = None) -> list[torch.Tensor]:
        def fitted(x: torch.Tensor) -> torch.Tensor:
            return x.to(self._dtype or x.dtype, copy=True) if x.is_floating_point() else x.clone()

        def explain(error: Exception) -> Error:
            return ModelError(
                f"The reference failed in {call.place} ({type(error).__name__}: {error}). "
                "Name one that takes the same inputs as the model."
            )

        if not hasattr(self._module, call.method):
            raise NotFoundError(no_method_for_samples("The reference", call.method))
        given, names = pytree.tree_map_only(torch.Tensor, fitted, call.arguments), self._keywords
        count = len(given) - len(names.get(call.method, ()))
        named = dict(zip(names.get(call.method, ()), given[count:], strict=True))
        with user_code(explain), recorder or contextlib.nullcontext():
            if self._exported:
                interpreter = _Interpreter(self._module)
                interpreter.inside = self.inside
                flat = pytree.tree_leaves(given)
                result = interpreter.run(*flat, enable_io_processing=False)
            else:
                method = (
                    self._module if call.method == "forward" else getattr(self._module, call.method)
                )
                result = method(*given[:count], **named)
        return _tensors(result)

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        """Run in evaluation mode, and with attention in the steps that an export has."""
        parts = [(x, dict(vars(x)), dict(x._buffers)) for x in self._module.modules()]
        buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        fast = torch.backends.mha.get_fastpath_enabled()
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), torch.random.fork_rng(devices=[]):
            try:
                torch.backends.mha.set_fastpath_enabled(False)
                for part, _, _ in parts:
                    part.training = False
                yield
            finally:
                torch.backends.mha.set_fastpath_enabled(fast)
                for part, attributes, own in parts:
                    vars(part).update(attributes)
                    part._buffers.update(own)
                for buffer, saved in buffers:
                    if not torch.equal(buffer, saved):
                        buffer.copy_(saved)

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        def leave(*_: object) -> None:
            self.inside.pop()

        self.inside[:] = [""]
        with contextlib.ExitStack() as hooks:
            for path, part in self._module.named_modules() if not self._exported else ():
                if not isinstance(part, torch.jit.ScriptModule):  # which takes no hooks
                    enter = lambda *_, path=path: self.inside.append(path)  # noqa: E731
                    hooks.enter_context(part.register_forward_pre_hook(enter))
                    hooks.enter_context(part.register_forward_hook(leave))
            yield
