"""Lists the cases that did not pass, shortened to fit the space that a format has."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bundler.reports.layout import Case
from bundler.support.repeats import without_repeats
from bundler.support.text import shortened


@dataclass(frozen=True)
class Room:
    messages: int  # how many are given for one model; the other cases are only named
    characters: int  # of each message
    names: int  # on one line; the others are only counted


ROOMS = (
    Room(messages=10_000, characters=10_000, names=10_000),
    Room(messages=10, characters=1000, names=20),
    Room(messages=3, characters=200, names=12),
    Room(messages=1, characters=120, names=8),
    Room(messages=0, characters=0, names=8),
    Room(messages=0, characters=0, names=0),
)
BRIEF = ROOMS[1]


def problem_lines(cases: Sequence[Case], room: Room = ROOMS[0]) -> list[str]:
    """Return a line for each message, after the names of the cases that share it."""
    by_message = collections.defaultdict(list)
    for case in cases:
        by_message[case.message].append(case.label)
    seen: collections.Counter[str] = collections.Counter()

    def turn(group: tuple[str, list[str]]) -> int:
        seen[group[1][0]] += 1
        return seen[group[1][0]]

    groups = sorted(by_message.items(), key=turn)  # one of each kind, before a second of any
    given = dict(groups[: room.messages])
    lines = [
        ": ".join(filter(None, [_names(labels, room), shortened(message, room.characters)]))
        for message, labels in by_message.items()
        if message in given
    ]
    if all(case.outcome == "partial" for case in cases):  # no failure is merged into another
        lines = without_repeats(lines)
    if rest := [label for _, labels in groups[room.messages :] for label in labels]:
        lines.append(f"also {_names(rest, room)}" if lines else _names(rest, room))
    return lines


def _names(labels: Iterable[str], room: Room) -> str:
    counts = collections.Counter(labels)
    named = [name if n == 1 else f"{name} ({n:,} times)" for name, n in counts.items()]
    if not room.names:
        return f"{counts.total():,} in all"
    more = f" and {len(named) - room.names:,} more" if named[room.names :] else ""
    return ", ".join(named[: room.names]) + more
