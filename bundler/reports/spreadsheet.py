"""Writes a report as CSV. Each row names its model, and ends in that model's result."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from bundler.diagnosis.records import Diagnosis
from bundler.reports.layout import AREAS, FAILING, WORDS, ModelRecord, View
from bundler.reports.problems import problem_lines
from bundler.size.records import ModelSize
from mobile_runtime.wire import Benchmark, Comparison, DataResult

Row = dict[str, Any]
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r\n]")  # what a spreadsheet would run


def as_csv(view: View) -> str:
    models = [*view.sections, view]
    rows = [(model, row) for model in models for row in _model_rows(model)]
    columns = [*dict.fromkeys(key for _, row in rows for key in row), "model", "result"]
    file = io.StringIO()
    writer = csv.DictWriter(file, columns, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for model, row in rows:
        whole = row | {"model": model.title, "result": WORDS[model.outcome].lower()}
        writer.writerow({key: _text_as_text(value) for key, value in whole.items()})
    return file.getvalue().removesuffix("\n")


def _text_as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _model_rows(view: View) -> list[Row]:
    if view.state:
        return [_gate_row(view)]
    rows = [row for record in view.records for row in _rows(record)]
    if (view.sections and not view.choice) or any(
        isinstance(record, ModelSize) for record in view.records
    ):
        return rows + [
            {"kind": "check", "name": case.name, "outcome": case.outcome, "detail": case.message}
            for case in view.cases
            if case.outcome != "measured"
        ]
    errors = view.cases_that("error") if rows else view.cases_that(*FAILING)
    return rows + [{"error": case.message} for case in errors]


def _rows(record: ModelRecord) -> Iterator[Row]:
    """Yield each result's fields that are not lists or objects, and then its metrics."""
    if isinstance(record, ModelSize):
        yield from _size_rows(record)
        return
    if isinstance(record, Diagnosis):
        yield from _diagnosis_rows(record)
        return
    if isinstance(record, Comparison):
        yield from map(_data_row, record.every_data)
    checks = record.self_test if isinstance(record, Benchmark | Comparison) else []
    for row in msgspec.to_builtins([*record.results, *checks]):
        if "ratio" in row:
            for side in ("old", "new"):
                count = row.pop(f"{side}_count")
                if timing := row.pop(side):
                    row[f"{side}_median_us"] = timing["median_us"]
                elif count:
                    row[f"{side}_instructions"] = count["instructions"]
            row |= {"answers": row["answers"]["status"], "detail": row["answers"]["detail"]}
        row |= row.get("metrics", {})
        yield {key: value for key, value in row.items() if not isinstance(value, list | dict)}


def _diagnosis_rows(result: Diagnosis) -> Iterator[Row]:
    mistakes = [mistake for own in result.inputs for mistake in own.mistakes]
    lists = {"suspect": result.suspects, "layer": result.layers, "unpaired": result.unpaired}
    for name, rows in (lists | {"preprocessing": mistakes}).items():
        yield from ({"row": name, **row} for row in msgspec.to_builtins(rows))


def _data_row(data: DataResult) -> Row:
    row: Row = {}
    for key, value in msgspec.structs.asdict(data).items():
        if isinstance(value, tuple):
            row[key.replace("interval", "low")], row[key.replace("interval", "high")] = value
        elif value is not None and not isinstance(value, list | dict):
            row[key] = value
    for name, figure in data.figures.items():
        row |= {name: figure.value} | ({} if figure.old is None else {f"old_{name}": figure.old})
    return row


def _size_rows(size: ModelSize) -> Iterator[Row]:
    def row(kind: str, name: str, count: int | None, growth: int | None) -> Row:
        return {"kind": kind, "name": name, "bytes": count, "growth": growth}

    change = size.difference
    yield row("total", "total", size.total, size.total - change.old_total if change else None)
    if size.download is not None:
        before = change.old_download if change else None
        yield row("download", "download", size.download, before and size.download - before)
    growths = {own.part: own.growth for own in change.changes} if change else {}
    for part in size.parts | growths:
        yield row("part", part, size.parts.get(part, 0), growths.get(part, 0) if change else None)
    for method, count in size.planned_memory.items():
        yield row("memory", f"memory/{method}", count, None)


def _gate_row(view: View) -> Row:
    row: Row = {"state": view.state, **{area: str(view.summary.get(area, "")) for area in AREAS}}
    row |= dict.fromkeys(("bytes", "growth", "download", "worst_ratio"))
    for record in view.records:
        if isinstance(record, ModelSize):
            total = next(_size_rows(record))
            row |= {"bytes": record.total, "growth": total["growth"], "download": record.download}
        elif isinstance(record, Comparison):
            row["worst_ratio"] = max((x.ratio for x in record.results if x.ratio), default=None)
    return row | {
        "failures": "\n".join(problem_lines(view.cases_that(*FAILING))),
        "allowed": "\n".join(problem_lines(view.cases_that("partial"))),
    }
