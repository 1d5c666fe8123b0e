"""Lets samples, or checks, that make the same calls share one chain of instructions in a method.

Each argument on which they differ gets a slot. A member moves its own values there, and then runs
the chain. Each member also has a method of its own, which shares that chain where it can.
"""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bundler.targets.executorch.linker import Linker
from bundler.targets.executorch.method import (
    JUMP,
    MOVE,
    Argument,
    Calls,
    Held,
    Indices,
    MethodWriter,
    Numbering,
    Slot,
)
from mobile_runtime.support import Ref

_VALUES_PER_INSTRUCTION = 12  # so many entries in a method's list of values take as many bytes
_MOST_POOLED = 50_000  # values that a group's own methods list in all; the verifier visits each


@dataclass(frozen=True)
class Member:
    writer: MethodWriter
    calls: Calls
    ends: Sequence[Argument]  # the inputs and outputs of its own method


class Templates:
    def __init__(self) -> None:
        self._places: dict[int, tuple[_Template, int]] = {}  # by the id of a member's calls

    def place(self, linker: Linker, members: Iterable[Member]) -> None:
        """Number the members' values now, before the linker has more of its own."""
        groups: dict[Hashable, list[Member]] = collections.defaultdict(list)
        for member in {id(x.calls): x for x in members}.values():
            groups[member.writer, *_mapped(member.calls, type).calls].append(member)
        templates = [_Template(linker, group) for group in groups.values()]
        for template in sorted(templates, key=lambda x: x.values_per_list):
            template.place()
            self._places |= {id(x.calls): (template, n) for n, x in enumerate(template.members)}

    def run(self, calls: Calls) -> None:
        """Make a member's calls in the linker's method, outside of any block."""
        template, number = self._places[id(calls)]
        template.run(number)

    def write(
        self,
        writer: MethodWriter,
        name: str,
        calls: Calls,
        outputs: Sequence[Argument],
        inputs: Sequence[Argument] = (),
        before: Sequence[Calls] = (),
    ) -> Ref:
        """Write a method of these calls, which need not be a member's."""
        like, moves = None, list[Calls]()
        if id(calls) in self._places:
            template, number = self._places[id(calls)]
            calls, like, moves = template.own_method(number)
        return writer.write(name, calls, outputs, inputs, like=like, before=[*before, *moves])


def _mapped(member: Calls, change: Callable[[Argument], Any]) -> Calls:
    """Apply `change` to each value in turn, also inside lists."""

    def changed(x: Argument) -> Any:
        if isinstance(x, Indices):
            return Indices(change(x.rows))
        return tuple(map(change, x)) if isinstance(x, list | tuple) else change(x)

    calls = [
        (name, (change(own[0]), own[1]) if name == JUMP else tuple(map(changed, own)))
        for name, own in member.calls
    ]
    return replace(member, calls=calls)


class _Template:
    """A member's own method lists its values at the same indices, with fillers before them.

    If the template is `pooled`, one list with the values of all members serves each such method.
    """

    def __init__(self, linker: Linker, members: Sequence[Member]) -> None:
        self.members, self._linker, self._writer = members, linker, members[0].writer
        rows = [list[Argument]() for _ in members]
        for member, row in zip(members, rows, strict=True):
            _mapped(member.calls, row.append)
        self._columns = [  # for each argument, the value that each member has there
            tuple(self._writer.encoded(x, linker.numbering) for x in column)
            for column in zip(*rows, strict=True)
        ]
        pool = {ref for column in self._columns if len(set(column)) > 1 for ref in column}
        same_ends = all(x.ends == members[0].ends for x in members)
        self._pooled = same_ends and 0 < len(pool) * len(members) <= _MOST_POOLED
        self._lists = 1 if self._pooled else len(members)
        # Those with few values and many lists go first, which takes the fewest fillers.
        self.values_per_list = (len(set(self._columns)) + len(pool) * self._pooled) / self._lists
        self._slots: dict[tuple[Ref, ...], Slot] = {}  # by the column
        self._calls, self._code = Calls(), list[Ref]()
        self._numbering: Numbering | None = None

    def place(self) -> None:
        numbering, columns = self._linker.numbering, iter(self._columns)
        start = len(numbering.values)

        def shared(first: Argument) -> Argument:
            column = next(columns)
            if len(set(column)) == 1:
                return first
            if column not in self._slots:
                self._slots[column] = Slot(len(numbering.values), isinstance(first, Held))
                numbering.values.append(column[0])
            return self._slots[column]

        self._calls = _mapped(self.members[0].calls, shared)
        self._calls.arena = max(x.calls.arena for x in self.members)
        self._code = self._writer.instructions(self._calls, numbering)
        pool = [ref for column in self._slots for ref in column] if self._pooled else []
        for ref in pool:
            numbering.index(ref, numbering.values)
        if self._lists * start <= _VALUES_PER_INSTRUCTION * len(self._code):
            self._numbering = replace(numbering, used={*pool}).copy()

    def _moves(self, number: int) -> Calls:
        numbering = self._linker.numbering
        return Calls(
            [
                (MOVE, (Slot(numbering.index(column[number], numbering.values)), slot))
                for column, slot in self._slots.items()
            ]
        )

    def run(self, number: int) -> None:
        self._linker.reserve(self._calls.arena_id, self._calls.arena)
        self._linker.run_calls(self._moves(number))
        self._linker.run_code(self._code)

    def own_method(self, number: int) -> tuple[Calls, Numbering | None, list[Calls]]:
        """Return a member's calls, how to number their values, and what must run before them."""
        calls = self.members[number].calls
        if self._numbering is None:
            return calls, None, []
        if self._pooled:
            return self._calls, self._numbering, [self._moves(number)]
        own = self._numbering.copy()
        for column, slot in self._slots.items():
            own.values[slot.index] = column[number]
            own.known[column[number]] = slot.index
        return calls, own, []
