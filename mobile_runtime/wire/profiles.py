"""Summarizes a profile of several calls by operator. native/lite.cpp does the same."""

import collections
import itertools
import statistics
from collections.abc import Iterable, Sequence


def typical_call(calls: Sequence[Iterable[tuple[str, float]]]) -> list[tuple[str, int, int]]:
    """Return each operator's name, number of uses and nanoseconds in a typical call.

    `calls` lists the uses in each call, in order. Each use counts with its median over the calls,
    which leaves out interruptions even if every call has some.
    """
    uses: dict[str, list[list[float]]] = collections.defaultdict(lambda: [[] for _ in calls])
    for number, call in enumerate(calls):
        for name, nanoseconds in call:
            uses[name][number].append(nanoseconds)
    return [
        (
            name,
            statistics.median_low(map(len, own)),
            round(sum(map(statistics.median_low, itertools.zip_longest(*own, fillvalue=0)))),
        )
        for name, own in uses.items()
    ]
