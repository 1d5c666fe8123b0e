"""Renders any result in any report format. Each format escapes users' text."""

from collections.abc import Callable
from dataclasses import replace

from bundler.reports.annotations import as_annotations
from bundler.reports.history import as_history
from bundler.reports.junit import as_junit
from bundler.reports.layout import View
from bundler.reports.markdown import as_markdown
from bundler.reports.sizes import TOP
from bundler.reports.spreadsheet import as_csv
from bundler.reports.terminal import as_text
from bundler.reports.views import Result, view
from bundler.size.records import ModelSize


def _as_html(report: View) -> str:
    from bundler.reports.html import as_html

    return as_html(report)


def _as_operators(report: View) -> str:
    from bundler.size.operators import as_yaml

    records = (record for model in report.sections or [report] for record in model.records)
    return as_yaml([record for record in records if isinstance(record, ModelSize)])


WRITERS: dict[str, Callable[[View], str]] = {
    "table": as_text,
    "csv": as_csv,
    "markdown": as_markdown,
    "html": _as_html,
    "junit": as_junit,
    "github-annotations": as_annotations,
    "github-action-benchmark": as_history,
    "operators": _as_operators,
}


def render(result: Result, kind: str, top: int = TOP, *, show_inputs: bool = False) -> str:
    """Return the report in the format `kind`. `top` is how many parts of a model `size` lists."""
    if kind == "json":
        return result.to_json()
    return WRITERS[kind](replace(view(result, top), show_inputs=show_inputs))
