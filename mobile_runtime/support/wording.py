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


def percentage(share: float) -> str:
    """Format a relative error with two significant digits, as in 0.013% or 59%."""
    return f"{share:,.0%}" if share >= 0.0995 else f"{100 * share:.2g}%"


def sample_place(method: str, label: str | int) -> str:
    """Name a sample as messages do: forward[1], or forward['cat']."""
    return f"{method}[{label!r}]"


def no_method(model: str, name: str, known: Iterable[str]) -> str:
    """Return the message for a method that the user named and the model lacks."""
    return f"{model} has no method {name!r}. {choices(name, known)}"


def no_method_for_samples(model: str, name: str) -> str:
    """Return the message for a method that stored samples call and the model lacks."""
    return f"{model} has no method {name!r}, so these samples are for another model."
