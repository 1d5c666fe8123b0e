"""Guards for the branches on free sizes that a trace has fixed."""

import os
import traceback
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from bundler.exporter import input_specs as input_specs
from bundler.exporter.methods import ExportedMethod
from bundler.targets.torchscript.literals import source_of
from mobile_runtime.manifest import FREE

_TORCH = os.path.dirname(torch.__file__) + os.sep


class SizeBranches(TorchFunctionMode):
    """Sees each `if` on a size during a trace, in which a size is a tensor.

    The conditions become further outputs, and the method raises where one turns out otherwise.
    """

    def __init__(self, method: ExportedMethod) -> None:
        super().__init__()
        specs = input_specs.stored(method.input_specs, method.names)
        self._method, self._has_free = method, any(FREE in spec.shape for spec in specs)
        self.conditions: list[torch.Tensor] = []
        self._taken: list[tuple[bool, str]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._has_free and func is torch.Tensor.__bool__ and torch._C._get_tracing_state():
            caller = traceback.extract_stack(limit=2)[0]
            sizes = _sizes_in(torch._C._get_value_trace(args[0]))  # type: ignore[attr-defined]
            # torch's own branches check arguments. One that compares the sizes of two inputs
            # would keep an input that is to be pruned.
            prunable = sizes > 1 and self._method.choice is not None
            if sizes and not prunable and not caller.filename.startswith(_TORCH):
                self.conditions.append(args[0])
                self._taken.append((result, f"{caller.name}, line {caller.lineno}"))
        return result

    def statements(self, outputs: str) -> list[str]:
        """Return TorchScript that checks the conditions, which are the last of `outputs`."""
        lines = []
        for at, (taken, place) in enumerate(self._taken, -len(self._taken)):
            words = source_of(
                f"{self._method.name} was traced for sizes that take the other branch in {place}"
            )
            test = f"{'not ' if taken else ''}bool({outputs}[{at}])"
            lines.append(f"if {test}:\n    raise ValueError({words})")
        return lines


def _sizes_in(value: Any) -> int:
    """Count the sizes that a value is computed from. Return 0 if it depends on anything else."""
    sizes, seen, waiting = 0, set(), [value]
    while waiting:
        own = waiting.pop()
        if own.unique() in seen:
            continue
        seen.add(own.unique())
        kind = own.node().kind()
        if kind in ("prim::Param", "prim::GetAttr", "prim::TracedAttr"):
            return 0
        if kind in ("aten::size", "aten::numel"):
            sizes += 1
        else:
            waiting += own.node().inputs()
    return sizes
