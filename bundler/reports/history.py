"""Writes sizes, times and counts as github-action-benchmark's `customSmallerIsBetter`."""

import collections
import json
from collections.abc import Iterator
from pathlib import PurePath

from bundler.reports.layout import ModelRecord, View
from bundler.reports.timings import threads_used
from bundler.size.records import ModelSize
from mobile_runtime.wire import Benchmark, Comparison, SampleCount, SampleTiming

Entry = dict[str, object]


def as_history(view: View) -> str:
    """Return the JSON entries.

    The action matches runs by `name`. Times include the model's name only if there are several.
    """
    entries = {  # a gate may time a sample twice, in a comparison and alone
        entry["name"]: entry
        for model in view.sections or [view]
        for record in model.records
        for entry in _entries(record, PurePath(model.title).as_posix(), named=bool(view.sections))
    }
    return json.dumps(list(entries.values()), indent=2)


def _entries(record: ModelRecord, model: str, *, named: bool) -> Iterator[Entry]:
    prefix = f"{model}: " if named else ""
    if isinstance(record, ModelSize):
        for name, count in _sizes(record).items():
            yield {"name": f"{model}: {name}", "unit": "bytes", "value": count}
    elif isinstance(record, Benchmark):
        yield from (_speed(row, prefix) for row in record.results)
    elif isinstance(record, Comparison):
        sides = (row.new or row.new_count for row in record.results)
        yield from (_speed(side, prefix) for side in sides if side)


def _sizes(size: ModelSize) -> dict[str, int]:
    """Return the totals and the size of each group. Single parts are too often renamed to track."""
    groups: collections.Counter[str] = collections.Counter()
    for name, count in size.parts.items():
        groups[name.partition("/")[0]] += count
    download = {} if size.download is None else {"download": size.download}
    memory = {f"memory/{method}": count for method, count in size.planned_memory.items() if count}
    return {"total": size.total, **download, **groups, **memory}


def _speed(row: SampleTiming | SampleCount, prefix: str) -> Entry:
    name = f"{prefix}{row.method}[{row.sample}] on {row.device}, {threads_used(row.threads)}"
    if isinstance(row, SampleCount):  # under its own name, so as not to join a history of times
        name += f", instructions ({row.counter})"
        return {"name": name, "unit": "instructions", "value": row.instructions}
    entry: Entry = {"name": name, "unit": "us", "value": row.median_us}
    if row.median_low_us and row.median_high_us:
        entry["range"] = f"± {(row.median_high_us - row.median_low_us) / 2:.3f}"
    return entry | {"extra": f"p90 {row.p90_us:.3f} us, {len(row.times_us)} runs"}
