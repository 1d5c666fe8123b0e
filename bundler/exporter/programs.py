"""Exports the methods as an ExecuTorch program, through torch.export."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from bundler.exporter.methods import ExportedMethod
from bundler.lowering.shapes import covering
from bundler.lowering.xnnpack import lower, quiet
from bundler.targets.executorch.program import Program
from inflaters.errors import ModelError
from inflaters.user_code import user_code
from mobile_runtime.support import cause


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


class Exported:
    """One exported method, from which unused arguments can still be dropped."""

    def __init__(
        self, module: torch.nn.Module, method: ExportedMethod, samples: Sequence[list[Any]]
    ) -> None:
        self._method, self._samples = method, samples
        self._example, dynamic = covering([tuple(row) for row in samples], method.place)
        self._program = self._export(_Method(module, method), self._example, dynamic)
        self._graph = self._program.module(check_guards=False)

    def _export(self, module: torch.nn.Module, example: tuple[Any, ...], dynamic: Any) -> Any:
        with user_code(self._failure, keep_ours=True), quiet(), torch.no_grad():
            return _lean(torch.export.export(module, example, dynamic_shapes=dynamic))

    def _failure(self, error: Exception) -> ModelError:
        return ModelError(
            f"torch.export cannot export {self._method.name}: {cause(error)}. Fix a size that "
            "the model fixes, and write a branch on a tensor's values with torch.cond."
        )

    def needed(self) -> set[str]:
        inputs = iter(self._graph.graph.find_nodes(op="placeholder"))
        return {
            name
            for name, argument in zip(self._method.names, self._example, strict=True)
            for leaf, node in zip(pytree.tree_leaves(argument), inputs, strict=False)
            if node.users or not isinstance(leaf, torch.Tensor)
        }

    def taking(self, names: Sequence[str]) -> Any:
        if list(names) == self._method.names:
            return self._program
        kept = list(map(self._method.names.index, names))
        rows = [tuple(row[position] for position in kept) for row in self._samples]
        return self._export(
            _Without(self._graph, self._example, kept), *covering(rows, self._method.place)
        )


def lowered(
    methods: Mapping[str, Exported],
    names: Mapping[str, Sequence[str]],
    constants: Mapping[str, Any],
) -> Program:
    program = lower(
        {name: exported.taking(names[name]) for name, exported in methods.items()}, constants
    )
    return replace(program, argument_names={name: tuple(own) for name, own in names.items()})
