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
from mobile_runtime.formats.executorch import Instruction, ValueKind
from mobile_runtime.support import Field, Ref, Tables, double

ALIGNMENT = 16
JUMP, MOVE = "jump", "move"  # they stand among the calls in place of an operator
_MOST_AXES = 16
# With share_memory_arenas, methods share arenas 1 and 2, where the model would overwrite a sample.
_ARENA = 3
NO_ARENA = 0  # of a view, which gets its memory while the method runs


@dataclass(frozen=True)
class Held:
    """A dense tensor at a fixed place in memory. Several may describe the same bytes."""

    kind: DType
    shape: tuple[int, ...]
    offset: int = 0  # in the method's arena
    constant: Recipe | None = None  # or else the step that reads it from the payload
    order: tuple[int, ...] | None = None
    borrowed: bool = False  # it is needed again, so it is neither overwritten nor freed
    arena: int | None = None  # its id, if it is not that of the samples
    dynamic: bool = False  # then `shape` holds upper bounds

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def writable(self) -> bool:
        return self.constant is None and not self.borrowed


@dataclass(frozen=True)
class Slot:
    """A value by its index in the method."""

    index: int
    tensor: bool = False  # which matters only to a list that holds it


@dataclass(frozen=True)
class Indices:
    """The argument of type `Tensor?[]` that indexes a tensor's first axis."""

    rows: Held


Stated = Held | Indices | bool | int | float | str | None | Sequence[int] | Sequence[Held]
Argument = Stated | Slot


@dataclass
class Calls:
    """A method's kernel calls, and the arena in which they work."""

    calls: list[tuple[str, tuple[Argument, ...]]] = field(default_factory=list)
    arena: int = 0  # its size in bytes
    arena_id: int = field(default_factory=lambda: _ARENA)
    _taken: dict[int, int] = field(default_factory=dict)  # each live tensor's start, and its end

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.calls if name not in (JUMP, MOVE)))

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
        own = None if self.arena_id == _ARENA else self.arena_id
        return Held(kind, tuple(shape), offset, arena=own)

    def free(self, *tensors: Argument) -> None:
        for tensor in tensors:
            if isinstance(tensor, Held) and tensor.writable:
                del self._taken[tensor.offset]

    def call(self, operator: str, *arguments: Argument, out: Held) -> Held:
        self.calls.append((f"aten::{operator}", (*arguments, out, out)))
        return out

    def put_rows(self, target: Held, rows: Held, values: Held) -> None:
        """Do `target[rows] = values` in place. Every kernel with an `out` would copy all of it."""
        self.calls.append(("aten::index_put_", (target, Indices(rows), values, False, target)))

    def repeat_unless(self, done: Held, count: int) -> None:
        """Make the last `count` calls again, until `done` is true."""
        self.calls.append((JUMP, (done, len(self.calls) - count)))

    def apply(self, operator: str, kind: DType, shape: Sequence[int], *inputs: Argument) -> Held:
        """Call a kernel into a new tensor, and free its inputs."""
        out = self.call(operator, *inputs, out=self.new(kind, shape))
        self.free(*inputs)
        return out


@dataclass
class Numbering:
    """A method's values and operators. Instructions name them by index."""

    values: list[Ref] = field(default_factory=list)
    operators: list[Ref] = field(default_factory=list)
    known: dict[Ref, int] = field(default_factory=dict)  # the index of each that may be used again
    used: set[Ref] = field(default_factory=set)

    def index(self, ref: Ref, among: list[Ref]) -> int:
        if ref not in self.known:
            self.known[ref] = len(among)
            among.append(ref)
        self.used.add(ref)
        return self.known[ref]

    def copy(self) -> "Numbering":
        return Numbering([*self.values], [*self.operators], {**self.known}, {*self.used})

    def only_used(self, among: list[Ref], filler: Ref | None = None) -> list[Ref]:
        """Return the list with `filler`, or else a used item, in place of each unused one."""
        kept = [index for index, ref in enumerate(among) if ref in self.used]
        needed = among[: max(kept, default=-1) + 1]
        return [ref if ref in self.used else filler or needed[-1] for ref in needed]


class MethodWriter:
    def __init__(self, tables: Tables, constant: Callable[[Recipe], int]) -> None:
        """`constant` gives the index, among the program's constants, of what a step reads."""
        self._tables, self._constant = tables, constant

    def write(
        self,
        name: str,
        method: Calls,
        outputs: Sequence[Argument],
        inputs: Sequence[Argument] = (),
        *,
        like: Numbering | None = None,
        before: Sequence[Calls] = (),
    ) -> Ref:
        """`like` is of a method with the same calls, whose instructions this one can then share.

        Each of `before` runs first, in the method's arena, as a chain that others can share.
        """
        own = like.copy() if like else Numbering()
        chain, *first = (self.chain(self.instructions(x, own)) for x in (method, *before))
        results = [self.index(x, own) for x in outputs]
        taken = [self.index(x, own) for x in inputs]
        own = Numbering(
            own.only_used(own.values, self.encoded(None, own)), own.only_used(own.operators)
        )
        arenas = [0] * method.arena_id + [method.arena] if method.arena else [0]
        return self.plan(name, own, (taken, results), [*first, chain], arenas)

    def plan(
        self,
        name: str,
        numbering: Numbering,
        inputs_and_outputs: tuple[Sequence[int], Sequence[int]],
        chains: Sequence[Ref],
        arenas: Sequence[int],
        delegates: Sequence[Ref] = (),
    ) -> Ref:
        tables, blank = self._tables, self._tables.text("")
        return tables.table(
            tables.text(name),
            tables.table(blank, blank),
            tables.refs(numbering.values),
            *(tables.numbers("i", indices) for indices in inputs_and_outputs),
            tables.refs(chains),
            tables.refs(numbering.operators),
            tables.refs(delegates),
            tables.numbers("q", arenas),
        )

    def chain(self, instructions: Sequence[Ref]) -> Ref:
        none = self._tables.refs([])
        return self._tables.table(none, none, self._tables.refs(instructions))

    def instructions(self, method: Calls, numbering: Numbering) -> list[Ref]:
        return [self.instruction(*call, numbering) for call in method.calls]

    def instruction(
        self, operator: str, arguments: Sequence[Argument], numbering: Numbering
    ) -> Ref:
        tables = self._tables
        if operator == JUMP:
            return self.jump(arguments[0], cast(int, arguments[1]), numbering)
        if operator == MOVE:  # from the first value to the second
            move = tables.table(*(("i", self.index(x, numbering)) for x in arguments))
            return tables.table(("B", Instruction.MOVE), move)
        name = tables.table(*map(tables.text, operator.split(".")))
        indices = tables.numbers("i", [self.index(x, numbering) for x in arguments])
        call = tables.table(("i", numbering.index(name, numbering.operators)), indices)
        return tables.table(("B", Instruction.KERNEL), call)

    def jump(self, condition: Argument, destination: int, numbering: Numbering) -> Ref:
        """Return the instruction that goes to `destination` unless the condition holds."""
        jump = self._tables.table(("i", self.index(condition, numbering)), ("i", destination))
        return self._tables.table(("B", Instruction.JUMP), jump)

    def index(self, value: Argument, numbering: Numbering) -> int:
        if isinstance(value, Slot):
            return value.index
        return numbering.index(self.encoded(value, numbering), numbering.values)

    def encoded(self, value: Stated, numbering: Numbering) -> Ref:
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
        elif isinstance(value, Indices):
            items = [self.index(value.rows, numbering)]
            kind, fields = ValueKind.OPTIONAL_TENSOR_LIST, [tables.numbers("i", items)]
        else:  # a list holds the indices of its items
            tensors = any(isinstance(x, Held) or (isinstance(x, Slot) and x.tensor) for x in value)
            kind = ValueKind.TENSOR_LIST if tensors else ValueKind.INT_LIST
            items = [self.index(x, numbering) for x in value]
            fields = [tables.numbers("i" if tensors else "q", items)]
        return tables.table(("B", kind), tables.table(*fields))

    def _tensor(self, x: Held) -> list[Field]:
        if len(x.shape) > _MOST_AXES or max(x.shape, default=0) >= 2**31:
            raise InvalidValueError(
                f"ExecuTorch cannot hold a tensor of shape {list(x.shape)}. Use a smaller sample."
            )
        tables, (high, low) = self._tables, divmod(x.offset, 2**32)
        arena = NO_ARENA if x.constant else _ARENA if x.arena is None else x.arena
        return [
            ("b", x.kind.code),
            None,
            tables.numbers("i", x.shape),
            tables.numbers("B", x.order or range(len(x.shape))),
            None,
            ("I", self._constant(x.constant) if x.constant else 0),
            tables.table(("I", arena), ("I", low), ("I", high)) if arena else None,
            None,
            ("b", x.dynamic),
        ]
