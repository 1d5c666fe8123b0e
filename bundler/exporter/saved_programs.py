"""An `ExportedProgram` as a module to export, with input specs from its own shapes."""

from typing import Any, Self

import torch
from torch.utils import _pytree as pytree

from bundler.exporter.input_specs import InputSpec
from bundler.lowering.xnnpack import quiet


class ProgramModule(torch.nn.Module):
    """Takes the program's keyword arguments by position, after its other ones."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        with quiet():
            self.program = program.module()
        stored = set(program.graph_signature.user_inputs)
        kinds = zip(
            program.graph.find_nodes(op="placeholder"),
            program.graph_signature.input_specs,
            strict=True,
        )
        inputs = [x for x, kind in kinds if x.name in stored or kind.kind.name == "USER_INPUT"]
        leaves = [_spec(x.meta.get("val"), program.range_constraints) for x in inputs]
        args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        signature = program.module_call_graph[0].signature
        own = signature.forward_arg_names if signature else None
        self.specs, self.keywords = [*args, *kwargs.values()], list(kwargs)
        self.names = [*(own or [f"arg{at}" for at in range(len(args))])[: len(args)], *kwargs]

    def train(self, mode: bool = True) -> Self:
        """Set only the flag, as the program stays in the mode that it was exported in."""
        self.training = mode
        return self

    def forward(self, *arguments: Any) -> Any:
        count = len(arguments) - len(self.keywords)
        named = dict(zip(self.keywords, arguments[count:], strict=True))
        return self.program(*arguments[:count], **named)


def _spec(value: Any, ranges: Any) -> Any:
    def size(own: Any) -> int | tuple[int, int] | None:
        if isinstance(own, int):
            return own
        bounds = ranges.get(own.node.expr)
        if bounds is None or not bounds.upper.is_Integer:
            return None
        return (int(bounds.lower) if bounds.lower > 2 else 1), int(bounds.upper)

    if not isinstance(value, torch.Tensor):
        return value
    return InputSpec(list(map(size, value.shape)), value.dtype)
