"""One method of a .pte, written as kernel calls on planned memory. Slots follow program.fbs.

Going through torch.export would take ten seconds and ExecuTorch itself, and would repeat each
sample's code. Here samples share every table that they have in common.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from inflaters.dtypes import DType
from inflaters.errors import InvalidValueError
from inflaters.recipes import Recipe
from mobile_runtime.formats.executorch import ValueKind
from mobile_runtime.support import Field, Ref, Tables, double

ALIGNMENT = 16
_KERNEL_CALL, _JUMP_UNLESS = 1, 4  # members of the union InstructionArguments
_JUMP = "jump"  # stands among the calls in place of an operator
_MOST_AXES = 16
# With share_memory_arenas, methods share arenas 1 and 2, where the model would overwrite a sample.
_ARENA = 3


@dataclass(frozen=True)
class Held:
    """A dense tensor. Several may describe the same bytes."""

    kind: DType
    shape: tuple[int, ...]
    offset: int = 0  # in the method's arena
    constant: Recipe | None = None  # or else the step that reads it from the payload
    order: tuple[int, ...] | None = None
    borrowed: bool = False  # it is needed again, so it is neither overwritten nor freed

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def writable(self) -> bool:
        return self.constant is None and not self.borrowed


Argument = Held | bool | int | float | str | None | Sequence[int] | Sequence[Held]


@dataclass
class Calls:
    """A method's kernel calls, and the arena in which they work."""

    calls: list[tuple[str, tuple[Argument, ...]]] = field(default_factory=list)
    arena: int = 0  # its size in bytes
    _taken: dict[int, int] = field(default_factory=dict)  # each live tensor's start, and its end

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(operator for operator, _ in self.calls if operator != _JUMP))

    def trial(self) -> "Calls":
        """Return the same arena without the calls, to try a continuation on."""
        return replace(self, calls=[], _taken=dict(self._taken))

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
        self.arena = max(self.arena, offset + size)
        return Held(kind, tuple(shape), offset)

    def free(self, *tensors: Argument) -> None:
        for tensor in tensors:
            if isinstance(tensor, Held) and tensor.writable:
                del self._taken[tensor.offset]

    def call(self, operator: str, *arguments: Argument, out: Held) -> Held:
        self.calls.append((f"aten::{operator}", (*arguments, out, out)))
        return out

    def repeat_unless(self, done: Held, count: int) -> None:
        """Make the last `count` calls again, until `done` is true."""
        self.calls.append((_JUMP, (done, len(self.calls) - count)))

    def apply(self, operator: str, kind: DType, shape: Sequence[int], *inputs: Argument) -> Held:
        """Call a kernel into a new tensor, and free its inputs."""
        out = self.call(operator, *inputs, out=self.new(kind, shape))
        self.free(*inputs)
        return out


class MethodWriter:
    def __init__(self, tables: Tables, constant: Callable[[Recipe], int]) -> None:
        """`constant` gives the index, among the program's constants, of what a step reads."""
        self._tables, self._constant = tables, constant
        self._values: dict[Ref, int] = {}

    def write(
        self, name: str, method: Calls, outputs: Sequence[Argument], inputs: Sequence[Argument] = ()
    ) -> Ref:
        tables, operators, self._values = self._tables, method.operators, {}
        instructions = [
            self._jump(*arguments)
            if operator == _JUMP
            else self._instruction(operators.index(operator), arguments)
            for operator, arguments in method.calls
        ]
        results = tables.numbers("i", [self._value(output) for output in outputs])
        taken = tables.numbers("i", [self._value(x) for x in inputs])
        none, blank = tables.refs([]), tables.text("")
        names = (map(tables.text, operator.split(".")) for operator in operators)
        return tables.table(
            tables.text(name),
            tables.table(blank, blank),
            tables.refs(list(self._values)),
            taken,
            results,
            tables.refs([tables.table(none, none, tables.refs(instructions))]),
            tables.refs([tables.table(*parts) for parts in names]),
            none,
            tables.numbers("q", [0] * _ARENA + [method.arena] if method.arena else [0]),
        )

    def _instruction(self, operator: int, arguments: Sequence[Argument]) -> Ref:
        tables = self._tables
        indices = tables.numbers("i", [self._value(x) for x in arguments])
        return tables.table(("B", _KERNEL_CALL), tables.table(("i", operator), indices))

    def _jump(self, condition: Argument, destination: Argument) -> Ref:
        jump = self._tables.table(("i", self._value(condition)), ("i", cast(int, destination)))
        return self._tables.table(("B", _JUMP_UNLESS), jump)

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
        elif isinstance(value, str):
            kind, fields = ValueKind.STRING, [tables.text(value)]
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
            ("I", self._constant(x.constant) if x.constant else 0),
            None if x.constant else tables.table(("I", _ARENA), ("I", low), ("I", high)),
        ]
