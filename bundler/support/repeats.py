"""Merges a message that repeats for many samples into one."""

import collections
import re
from collections.abc import Iterable

_PLACE = re.compile(r"""\w+\[(?:\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]""")  # forward['cat']
_PERCENTAGE = re.compile(r"\d+(?:\.\d+)?(?=%)")
_NAMED = 3


def without_repeats(messages: Iterable[str]) -> list[str]:
    """Merge messages that differ only in their sample and in percentages.

    The one with the largest percentages stays, and names the other samples.
    """
    alike = collections.defaultdict(list)
    for message in dict.fromkeys(messages):
        rest, placed = _PLACE.subn("", message, count=1)
        alike[(placed, _PERCENTAGE.sub("", rest) if placed else rest)].append(message)
    return [_merged(group) for group in alike.values()]


def _merged(messages: list[str]) -> str:
    def percentages(message: str) -> list[float]:
        return [float(text) for text in _PERCENTAGE.findall(_PLACE.sub("", message, count=1))]

    kept = max(messages, key=percentages)
    others = [_PLACE.findall(message)[0] for message in messages if message != kept]
    more = f" and {len(others) - _NAMED:,} more" if others[_NAMED:] else ""
    if not others:
        return kept
    return f"{kept.removesuffix('.')}. Likewise for {', '.join(others[:_NAMED])}{more}."
