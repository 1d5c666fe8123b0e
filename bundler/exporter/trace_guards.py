"""Guards for what a trace fixes: the branches that it took, and the numbers that Python read."""

import os
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from bundler.exporter import input_specs as input_specs
from bundler.exporter.methods import ExportedMethod
from bundler.targets.torchscript.literals import source_of
from inflaters.errors import InvalidValueError
from mobile_runtime.manifest import FREE

_TORCH = os.path.dirname(torch.__file__) + os.sep
_DISPATCH = (__file__, torch.overrides.__file__, torch._tensor.__file__)
# The methods by which Python reads a tensor, past the tracer.
_NUMBERS = ("__int__", "__index__", "__float__", "__len__", "__array__", "item", "tolist", "numpy")
# Those that give a bool, each with what computes the same as a tensor.
_BRANCHES: dict[str, Callable[..., torch.Tensor]] = {
    "__bool__": lambda x: x.ne(0),
    "is_nonzero": lambda x: x.ne(0),
    "__contains__": lambda x, item: x.eq(item).any(),
    "equal": lambda x, y: x.eq(y).all() if x.shape == y.shape else torch.tensor(False),
    "allclose": lambda *args, **kwargs: torch.isclose(*args, **kwargs).all(),
}


@dataclass
class _Sources:
    """What a traced value is computed from."""

    inputs: set[int]
    sizes: bool = False
    input_values: bool = False
    attribute_values: bool = False


@dataclass(frozen=True)
class _Read:
    unchanged: torch.Tensor  # whether a later call would read the same
    is_branch: bool
    sources: _Sources
    place: str


class TraceGuards(TorchFunctionMode):
    """Sees each `if`, `int()` or `len()` on a tensor during a trace, in which sizes are tensors.

    The method then raises on a call in which one of those would turn out otherwise.
    """

    def __init__(self, method: ExportedMethod) -> None:
        super().__init__()
        specs = input_specs.stored(method.input_specs, method.names)
        self._method, self._has_free = method, any(FREE in spec.shape for spec in specs)
        self._reads: list[_Read] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if (name in _NUMBERS or name in _BRANCHES) and torch._C._get_tracing_state():
            caller = next(x for x in traceback.extract_stack()[::-1] if x.filename not in _DISPATCH)
            if not caller.filename.startswith(_TORCH):  # torch's own only check arguments
                value = args[0].size(0) if name == "__len__" else args[0]
                value = _BRANCHES[name](*args, **(kwargs or {})) if name in _BRANCHES else value
                self._note(value, result, f"{caller.name}, line {caller.lineno}")
        return result

    def _note(self, value: torch.Tensor, result: Any, place: str) -> None:
        sources = _sources([value])
        # A float from a weight is a constant, and would differ if the weight is stored in float16.
        state = sources.attribute_values and not value.is_floating_point()
        if state or sources.input_values or (sources.sizes and self._has_free):
            unchanged = value.eq(torch.tensor(result, dtype=value.dtype)).all()
            self._reads.append(_Read(unchanged, isinstance(result, bool), sources, place))

    def conditions(self, outputs: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        """Return the further outputs that the trace needs for its guards."""
        if self._method.choice is not None:  # a guard must not keep an input that is to be pruned
            needed = _sources(outputs).inputs
            self._reads = [read for read in self._reads if read.sources.inputs <= needed]
        for read in self._reads:
            if read.sources.input_values and not read.is_branch:
                raise InvalidValueError(
                    f"{self._method.name} turns values from its input into Python numbers in "
                    f"{read.place}, and a trace would keep the example's. Compute with the tensor "
                    "itself, or script that part."
                )
        return [read.unchanged for read in self._reads]

    def statements(self, outputs: str) -> list[str]:
        """Return TorchScript that checks the conditions, which are the last of `outputs`."""
        lines = []
        for at, read in enumerate(self._reads, -len(self._reads)):
            by_value = read.sources.input_values or read.sources.attribute_values
            how = "take the other branch" if read.is_branch else "give Python another number"
            words = (
                f"{self._method.name} was traced for {'values' if by_value else 'sizes'} that "
                f"{how} in {read.place}"
            )
            lines.append(f"if not bool({outputs}[{at}]):\n    raise ValueError({source_of(words)})")
        return lines


def _sources(tensors: Iterable[torch.Tensor]) -> _Sources:
    found, seen = _Sources(set()), set()
    waiting = [(torch._C._get_value_trace(x), False) for x in tensors]  # type: ignore[attr-defined]
    while waiting:
        value, only_size = waiting.pop()
        if (value.unique(), only_size) in seen:
            continue
        seen.add((value.unique(), only_size))
        kind = value.node().kind()
        if kind == "prim::Param":
            found.inputs.add(value.unique())
            found.sizes |= only_size
            found.input_values |= not only_size
        elif kind in ("prim::GetAttr", "prim::TracedAttr"):
            found.attribute_values |= not only_size
        else:
            only_size |= kind in ("aten::size", "aten::numel")
            waiting += [(x, only_size) for x in value.node().inputs()]
    return found
