"""Lets samples, or checks, that make the same calls share one chain of instructions in a method.

Each argument on which they differ gets a slot. A member moves its own values there, and then runs
the chain.
"""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from bundler.targets.executorch.linker import Linker
from bundler.targets.executorch.method import (
    JUMP,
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


class Templates:
    def __init__(self, linker: Linker, members: Iterable[tuple[MethodWriter, Calls]]) -> None:
        """Number the members' values now, before the linker has more of its own."""
        groups: dict[tuple[MethodWriter, Hashable], list[Calls]] = collections.defaultdict(list)
        for writer, calls in {id(pair[1]): pair for pair in members}.values():
            groups[writer, tuple(_mapped(calls, type).calls)].append(calls)
        self._places: dict[int, tuple[_Template, int]] = {}  # by the id of a member
        # A member's own method pays for each value before its template, so large groups go first.
        for (writer, _), group in sorted(
            groups.items(), key=lambda x: len(x[1][0].calls) / len(x[1])
        ):
            template = _Template(linker, writer, group)
            self._places |= {id(calls): (template, n) for n, calls in enumerate(group)}

    def run(self, member: Calls) -> None:
        """Make a member's calls, outside of any block."""
        template, number = self._places[id(member)]
        template.run(number)

    def like(self, calls: Calls) -> Numbering | None:
        """Return the numbering with which a method of these calls shares their chain, if any."""
        if id(calls) not in self._places:
            return None
        template, number = self._places[id(calls)]
        return template.numbering(number)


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
    def __init__(self, linker: Linker, writer: MethodWriter, members: Sequence[Calls]) -> None:
        self._linker, self._members, numbering = linker, members, linker.numbering
        start, rows = len(numbering.values), [list[Argument]() for _ in members]
        for member, row in zip(members, rows, strict=True):
            _mapped(member, row.append)
        self._slots: dict[tuple[Ref, ...], Slot] = {}  # by the value that each member puts there
        columns = zip(*rows, strict=True)

        def shared(first: Argument) -> Argument:
            column = tuple(writer.encoded(x, numbering) for x in next(columns))
            if len(set(column)) == 1:
                return first
            if column not in self._slots:
                self._slots[column] = Slot(len(numbering.values), isinstance(first, Held))
                numbering.values.append(column[0])
            return self._slots[column]

        self._code = writer.instructions(_mapped(members[0], shared), numbering)
        # A member's own method would have to fill the slots before the template's.
        pays = len(members) * start <= _VALUES_PER_INSTRUCTION * len(self._code)
        self._numbering = numbering.copy() if pays else None
        self._last: int | None = None  # a second call of the method finds other values than a first

    def run(self, number: int) -> None:
        linker, numbering, member = self._linker, self._linker.numbering, self._members[number]
        moves = [
            (slot, column[number])
            for column, slot in self._slots.items()
            if self._last is None or column[self._last] != column[number]
        ]
        if moves:
            with linker.chain():
                for slot, ref in moves:
                    linker.assign(slot, Slot(numbering.index(ref, numbering.values)))
        self._last = number
        linker.reserve(member.arena_id, member.arena)
        linker.run_code(self._code)

    def numbering(self, number: int) -> Numbering | None:
        if self._numbering is None:
            return None
        own = self._numbering.copy()
        for column, slot in self._slots.items():
            own.values[slot.index] = column[number]
            own.known[column[number]] = slot.index
        return own
