"""One method of a .pte, written as kernel calls on planned memory. Slots follow program.fbs.

Going through torch.export would take ten seconds and ExecuTorch itself, and would repeat each
sample's code. Here samples share every table that they have in common.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bundler.targets.executorch.tables import Field, Ref, Tables, double
from inflaters.dtypes import DType
from inflaters.errors import InvalidValueError
from mobile_runtime.formats.executorch.schema import ValueKind

ALIGNMENT = 16
_KERNEL_CALL, _MOST_AXES = 1, 16


@dataclass(frozen=True)
class Held:
    """A dense tensor. Several may describe the same bytes."""

    kind: DType
    shape: tuple[int, ...]
    offset: int = 0  # in the method's planned memory
    constant: int = 0  # or else its index among the program's constants
    order: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Argument = Held | bool | int | float | None | Sequence[int] | Sequence[Held]


class MethodWriter:
    def __init__(self, tables: Tables) -> None:
        self.operators: dict[str, int] = {}
        self._tables = tables
        self._values: dict[Ref, int] = {}
        self._instructions: list[Ref] = []
        self._taken: dict[int, int] = {}  # from the start of each live tensor to its end
        self._memory = 0

    def new(self, kind: DType, shape: Sequence[int]) -> Held:
        """Reserve memory for a tensor, in the first gap that is wide enough."""
        size = max(math.prod(shape) * kind.size, 1)
        size += -size % ALIGNMENT
        offset = 0
        for start, end in sorted(self._taken.items()):
            if start - offset >= size:
                break
            offset = end
        self._taken[offset] = offset + size
        self._memory = max(self._memory, offset + size)
        return Held(kind, tuple(shape), offset)

    def free(self, *tensors: Argument) -> None:
        for tensor in tensors:
            if isinstance(tensor, Held) and not tensor.constant:
                del self._taken[tensor.offset]

    def call(self, operator: str, *arguments: Argument, out: Held) -> Held:
        tables = self._tables
        index = self.operators.setdefault(f"aten::{operator}", len(self.operators))
        indices = tables.numbers("i", [self._value(x) for x in (*arguments, out, out)])
        call = tables.table(("i", index), indices)
        self._instructions.append(tables.table(("B", _KERNEL_CALL), call))
        return out

    def finish(self, name: str, outputs: Sequence[Argument]) -> Ref:
        tables = self._tables
        results = tables.numbers("i", [self._value(output) for output in outputs])
        none, blank = tables.refs([]), tables.text("")
        names = (map(tables.text, operator.split(".")) for operator in self.operators)
        return tables.table(
            tables.text(name),
            tables.table(blank, blank),
            tables.refs(list(self._values)),
            none,
            results,
            tables.refs([tables.table(none, none, tables.refs(self._instructions))]),
            tables.refs([tables.table(*parts) for parts in names]),
            none,
            tables.numbers("q", [0, self._memory] if self._memory else [0]),
        )

    def _value(self, value: Argument) -> int:
        tables = self._tables
        fields: Sequence[Field]
        if value is None:
            kind, fields = ValueKind.NULL, ()
        elif isinstance(value, Held):
            kind, fields = ValueKind.TENSOR, self._tensor(value)
        elif isinstance(value, bool):
            kind, fields = ValueKind.BOOL, [("B", value)]
        elif isinstance(value, int):
            kind, fields = ValueKind.INT, [("q", value)]
        elif isinstance(value, float):
            kind, fields = ValueKind.DOUBLE, [double(value)]
        else:  # a list holds the indices of its items
            tensors = any(isinstance(item, Held) for item in value)
            kind = ValueKind.TENSOR_LIST if tensors else ValueKind.INT_LIST
            fields = [tables.numbers("i" if tensors else "q", [self._value(x) for x in value])]
        ref = tables.table(("B", kind), tables.table(*fields))
        return self._values.setdefault(ref, len(self._values))

    def _tensor(self, x: Held) -> list[Field]:
        if len(x.shape) > _MOST_AXES or max(x.shape, default=0) >= 2**31:
            raise InvalidValueError(
                f"ExecuTorch cannot hold a tensor of shape {list(x.shape)}. Use a smaller sample."
            )
        tables, (high, low) = self._tables, divmod(x.offset, 2**32)
        return [
            ("b", x.kind.code),
            None,
            tables.numbers("i", x.shape),
            tables.numbers("B", x.order or range(len(x.shape))),
            None,
            ("I", x.constant),
            None if x.constant else tables.table(("I", 1), ("I", low), ("I", high)),
        ]
