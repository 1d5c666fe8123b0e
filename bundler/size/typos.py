"""Finds typos in a ban (a budget of zero), which would otherwise pass by matching nothing."""

import difflib
import re
from collections.abc import Iterable

_SHORTEST = 4  # names of fewer letters are all one edit apart
_ALIKE = 0.9


def probably_meant(ban: str, parts: Iterable[str]) -> str | None:
    """Return a part whose name differs from `ban` only by a typo, its case or its group."""
    wanted = _words(ban)
    for part in parts:
        words = _words(part)
        for start in range(len(words) - len(wanted) + 1 if wanted else 0):
            if _is_close(".".join(wanted), ".".join(words[start : start + len(wanted)])):
                return part
    return None


def _words(part: str) -> list[str]:
    """Split a part's name into lower-case words, leaving out its group."""
    return re.findall(r"[^/.:\[\]*]+", part.partition("/")[2].lower())


def _is_close(typed: str, name: str) -> bool:
    if len(typed) < _SHORTEST or re.findall(r"\d+", typed) != re.findall(r"\d+", name):
        return typed == name  # layer5 is no typo for layer4
    starts = (name[: len(typed) + more] for more in (-1, 0, 1))
    alike = difflib.SequenceMatcher(None, typed, name).ratio() >= _ALIKE
    return alike or any(_is_one_edit(typed, start) for start in starts)


def _is_one_edit(a: str, b: str) -> bool:
    """Return whether at most one letter was added, dropped or changed, or two were swapped."""
    for _ in ("start", "end"):
        same = next((i for i, x in enumerate(a) if x != b[i : i + 1]), len(a))
        a, b = a[same:][::-1], b[same:][::-1]
    return max(len(a), len(b)) <= 1 or (len(a) == 2 and a == b[::-1])
