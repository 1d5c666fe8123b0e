"""Writes a result in each output format. In all of them, users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Callable

import msgspec

from bundler.reports.views import Result, view
from inflaters.errors import InvalidValueError
from mobile_runtime.support import counted
from mobile_runtime.wire import Benchmark, Comparison, SampleCount, SampleTiming


def as_csv(result: Result) -> str:
    """Return one row for each result, with the JSON's fields that are not lists or objects.

    Its metrics follow, as columns of their own.
    """
    rows = []
    for row in msgspec.to_builtins(result.results):
        for side in ("old", "new") if isinstance(result, Comparison) else ():
            count = row.pop(f"{side}_count")
            if timing := row.pop(side):
                row[f"{side}_median_us"] = timing["median_us"]
            else:
                row[f"{side}_instructions"] = count["instructions"]
        if isinstance(result, Comparison):
            row |= {"answers": row["answers"]["status"], "detail": row["answers"]["detail"]}
        row |= row.get("metrics", {})
        rows.append(
            {
                # A spreadsheet would run these as formulas.
                key: f"'{value}"
                if re.match(r"[-=+@\t\r]", value if isinstance(value, str) else "")
                else value
                for key, value in row.items()
                if not isinstance(value, list | dict)
            }
        )
    file = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.DictWriter(file, columns, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().removesuffix("\n")


def as_github_action(result: Result) -> str:
    """Return github-action-benchmark's customSmallerIsBetter. A comparison gives its new side."""
    if not isinstance(result, Benchmark | Comparison):
        raise InvalidValueError("Only timings fit github-action-benchmark. Use bench or compare.")
    rows = (r if isinstance(r, SampleTiming) else r.new or r.new_count for r in result.results)
    return json.dumps([_action_entry(row) for row in rows if row], indent=2)


def _action_entry(row: SampleTiming | SampleCount) -> dict[str, object]:
    name = f"{row.method}[{row.sample}] on {row.device}, {counted(row.threads, 'thread')}"
    if isinstance(row, SampleCount):  # under its own name, so as not to join a history of times
        name += f", instructions ({row.counter})"
        return {"name": name, "unit": "instructions", "value": row.instructions}
    return {
        "name": name,
        "unit": "us",
        "value": row.median_us,
        **(
            {"range": f"± {(row.median_high_us - row.median_low_us) / 2:.3f}"}
            if row.median_low_us and row.median_high_us
            else {}
        ),
        "extra": f"p90 {row.p90_us:.3f} us, {len(row.times_us)} runs",
    }


def as_html(result: Result) -> str:
    from bundler.reports.plots import render

    return render(result)


FORMATS: dict[str, Callable[[Result], str]] = {
    "table": lambda result: view(result).as_text(),
    "json": lambda result: result.to_json(),
    "csv": as_csv,
    "markdown": lambda result: view(result).as_markdown(),
    "html": as_html,
    "github-action-benchmark": as_github_action,
}
