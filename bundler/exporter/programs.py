"""Exports the methods as an ExecuTorch program, through torch.export."""

import contextlib
import functools
import io
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from bundler.exporter.agreement import concrete
from bundler.exporter.backends import Backend
from bundler.exporter.cases import Case, Run
from bundler.exporter.methods import ExportedMethod
from bundler.lowering.shapes import covering
from bundler.lowering.xnnpack import lower, quiet
from bundler.targets.executorch.program import Program
from inflaters.errors import ModelError
from inflaters.user_code import user_code
from mobile_runtime.host import CallError
from mobile_runtime.support import cause
from mobile_runtime.wire import Leaf, output_leaves

_ARGUMENT = re.compile(r"(?:L\[')?(?:arguments|args|flat_args)(?:'\])?(?:\[(\d+)\]|_(\d+))")
_FIXED = re.compile(r"(\S+)\.(?:size\(\)|shape)\[(\d+)\][^\n]*(?:specialized|constant)")
_SHOWN = 3


class _Method(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, method: ExportedMethod) -> None:
        super().__init__()
        self.module, self.method = module, method

    def forward(self, *arguments: Any) -> Any:
        return self.method.call(self.module, arguments)


class _Without(torch.nn.Module):
    """Calls a graph with stand-ins for the arguments that it does not use."""

    def __init__(self, whole: torch.nn.Module, example: tuple[Any, ...], kept: list[int]) -> None:
        super().__init__()
        self.whole, self.kept, self.example = whole, kept, lambda: example

    def forward(self, *arguments: Any) -> Any:
        given = dict(zip(self.kept, arguments, strict=True))
        return self.whole(*(given.get(i, unused) for i, unused in enumerate(self.example())))


def _lean(program: Any) -> Any:
    """Remove assertions, which keep inputs alive, and unused buffers, which would be stored."""
    from executorch.backends.transforms.utils import delete_constant_placeholder

    graph, signature = program.graph, program.graph_signature
    for node in list(graph.nodes):
        if str(node.target).startswith(("aten._assert", "aten.sym_constrain")):
            graph.erase_node(node)
    graph.eliminate_dead_code()
    stored = {*signature.inputs_to_buffers, *signature.inputs_to_lifted_tensor_constants}
    for node in graph.find_nodes(op="placeholder"):
        if node.name in stored and not node.users:
            delete_constant_placeholder(program, node)
    program.graph_module.recompile()
    return program


@contextlib.contextmanager
def keeping_buffers(module: torch.nn.Module) -> Iterator[None]:
    """Undo what a call does to a module's state. A quantizer's observers keep what they saw."""
    parts = (part for part in module.modules() if not hasattr(part, "calculate_qparams"))
    places = [(part, dict(part._buffers)) for part in parts]
    saved = [(x, x.clone()) for _, buffers in places for x in buffers.values() if x is not None]
    try:
        yield
    finally:
        for part, buffers in places:
            part._buffers.update(buffers)
        for buffer, before in saved:
            if not torch.equal(buffer, before):
                buffer.detach().copy_(before)


def graph_runner(graph: torch.fx.GraphModule) -> Run:
    """Return a function that calls the graph, each time from the same state."""

    def explain(error: Exception) -> CallError:
        return CallError(f"The graph fails: {cause(error)}.", cause(error))

    def run(case: Case) -> Sequence[Leaf]:
        with user_code(explain), torch.no_grad(), keeping_buffers(graph):
            return output_leaves(graph(*concrete(case.arguments)))

    return run


class Exported:
    """One exported method, which can still be quantized, and lose its unused arguments."""

    def __init__(
        self, module: torch.nn.Module, method: ExportedMethod, samples: Sequence[list[Any]]
    ) -> None:
        self.method, self._module, self._samples = method, module, samples
        self.example, dynamic = covering([tuple(row) for row in samples], method.place)
        with keeping_buffers(module):
            self._program = self._export(_Method(module, method), self.example, dynamic)
        self._graph = self.graph()
        self._operators = {node.target for node in self._program.graph.nodes}

    def graph(self) -> torch.fx.GraphModule:
        """Return a new copy of the graph, which shares only the weights."""
        with quiet():
            graph: torch.fx.GraphModule = self._program.module(check_guards=False)
        graph._forward_pre_hooks.clear()  # their checks of sizes are not in a .pte either
        return graph

    @functools.cached_property
    def is_random(self) -> bool:
        with torch.random.fork_rng(devices=[]), torch.no_grad(), keeping_buffers(self._graph):
            before = torch.get_rng_state()
            self._graph(*concrete(self.example))
            return not torch.equal(before, torch.get_rng_state())

    def control_flow(self) -> list[str]:
        kinds = (x for x in self._operators if isinstance(x, torch._ops.HigherOrderOperator))
        return [f"torch.{kind.name()}" for kind in kinds]

    def conditions(self) -> str:
        """Describe the assumptions about sizes that torch.export made, as a clause."""
        guards = [self._named(x) for x in self._program._guards_code if not x.endswith("!= 1")]
        return f", and assumed {' and '.join(guards[:_SHOWN])}" if guards else ""

    def _named(self, text: str) -> str:
        """Put the user's names for the arguments in place of torch.export's."""
        names = self.method.names
        return _ARGUMENT.sub(lambda x: names[min(int(x[1] or x[2]), len(names) - 1)], text)

    def _export(self, module: torch.nn.Module, example: tuple[Any, ...], dynamic: Any) -> Any:
        with user_code(self._failure, keep_ours=True), quiet(), torch.no_grad():
            return _lean(torch.export.export(module, example, dynamic_shapes=dynamic))

    def _failure(self, error: Exception) -> ModelError:
        paths = {id(part): path for path, part in self._module.named_modules()}
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        owners = [x.f_locals["self"] for x in frames if paths.get(id(x.f_locals.get("self")))]
        where = f", in {paths[id(owners[-1])]} ({type(owners[-1]).__name__})" if owners else ""
        reason = cause(error)
        remedy = "Write a branch on a tensor's values with torch.cond, and avoid .item()."
        if fixed := _FIXED.search(self._named(str(error))):
            reason = f"the model fixes size {fixed[2]} of {fixed[1]}, which was to be free"
            remedy = "Give it one size, or compute with that size as it is, without int()."
            for path, part in self._module.named_modules():
                if isinstance(part, torch.nn.RNNBase):
                    remedy = (
                        f"{path or 'The model'} ({type(part).__name__}) is unrolled for one length."
                        " Give it that length, and call it on chunks with its state passed along."
                    )
        return ModelError(
            f"torch.export cannot export {self.method.name}{where}: {self._named(reason)}. {remedy}"
        )

    def needed(self) -> set[str]:
        inputs = iter(self._graph.graph.find_nodes(op="placeholder"))
        return {
            name
            for name, argument in zip(self.method.names, self.example, strict=True)
            for leaf, node in zip(pytree.tree_leaves(argument), inputs, strict=False)
            if node.users or not isinstance(leaf, torch.Tensor)
        }

    def taking(self, names: Sequence[str], graph: torch.fx.GraphModule | None) -> Any:
        """Return the program with only these arguments, from `graph` if it was changed."""
        if list(names) == self.method.names and graph is None:
            return self._program
        kept = list(map(self.method.names.index, names))
        rows = [tuple(row[position] for position in kept) for row in self._samples]
        whole = _Without(graph or self._graph, self.example, kept)
        return self._export(whole, *covering(rows, self.method.place))


def lowered(
    programs: Mapping[str, Any],
    names: Mapping[str, Sequence[str]],
    constants: Mapping[str, Any],
    backend: Backend,
) -> Program:
    fuse = backend.has_quantizer and backend.name == "xnnpack"
    with contextlib.redirect_stderr(io.StringIO()):  # Core ML draws progress bars
        program = lower(programs, constants, partitioners=backend.partitioners(), fuse=fuse)
    return replace(program, argument_names={name: tuple(own) for name, own in names.items()})
