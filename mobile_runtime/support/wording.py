"""Phrases that many messages share."""

import difflib
from collections.abc import Iterable

_LISTED = 12


def choices(given: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest name, or else lists them."""
    names = list(known)
    close = difflib.get_close_matches(given, names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "There are none to choose from."
    more = ", ..." if len(names) > _LISTED else "."
    return f"Choose from: {', '.join(names[:_LISTED])}{more}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sample_place(method: str, label: str | int) -> str:
    """Name a sample as messages do: forward[1], or forward['cat']."""
    return f"{method}[{label!r}]"
