"""The options of commands that run a model, and how those commands deliver their result."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bundler.cli.common import (
    BAD_INPUT,
    CHECK_FAILED,
    F,
    json_option,
    library_option,
    samples_option,
    selection_options,
    timeout_option,
)

FORMATS = ("table", "json", "csv", "markdown", "github-action-benchmark", "html")
_SUFFIXES = {".txt": "table", ".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html"}


class Percent(click.ParamType):  # type: ignore[type-arg]
    name = "percent"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        found = re.fullmatch(r"\s*([0-9]*[.,]?[0-9]+)\s*%\s*|0", str(value))
        if not found:  # a bare 0.03 or 3 could mean either
            self.fail(f"write it with a percent sign, as in 3%, not {value!r}.", param, ctx)
        return float((found[1] or "0").replace(",", ".")) / 100


class Numbers(click.ParamType):  # type: ignore[type-arg]
    name = "list"

    def convert(self, value: Any, param: Any, ctx: Any) -> list[int]:
        parts = [
            re.fullmatch(r"\s*([0-9]{1,3})(?:-([0-9]{1,3}))?\s*", p) for p in str(value).split(",")
        ]
        spans = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else () for part in parts]
        if not all(spans):
            self.fail(f"write numbers as in 1,2,4 or 4-7, not {value!r}.", param, ctx)
        return [number for span in spans for number in span]


def _together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


running_options = _together(
    click.option(
        "--device",
        multiple=True,
        metavar="DEVICE",
        help="local (the default), native, adb[:SERIAL] or ssh://[USER@]HOST. Repeat it for more.",
    ),
    click.option("--runner", metavar="PATH", help="The native runner, if not the one built last."),
    samples_option,
    selection_options,
    library_option,
    timeout_option,
    json_option,
    click.option("--format", "kind", type=click.Choice(FORMATS), help="The kind of report."),
    click.option(
        "-o", "--output", metavar="FILE", help="Write the report here, and show the table too."
    ),
)
timing_options = _together(
    click.option("--threads", type=Numbers(), help="A list, such as 1,2,4, sweeps.  [default: 1]"),
    click.option("--processes", type=click.IntRange(1), help="Fresh processes for each sample."),
    click.option("--seconds", type=click.FloatRange(0), help="Time for each sample, in all."),
    click.option("--precision", type=Percent(), help="Stop early once the median is this close."),
    click.option("--runs", type=click.IntRange(1), help="Exactly this many calls in each process."),
    click.option(
        "--warmup", type=click.IntRange(0), help="Calls to leave out.  [default: until steady]"
    ),
    click.option("--pause", type=click.FloatRange(0), metavar="SECONDS", help="Before each call."),
    click.option("--cpus", type=Numbers(), help="Pin to these CPUs, such as 4-7."),
    click.option("--profile", is_flag=True, help="Also show the time by operator."),
)


def deliver(work: Callable[..., Any], flags: dict[str, Any], *files: str) -> None:
    """Call `work` with the flags that were given, report its result, and set the exit status."""
    from bundler.bundling import MODEL_SUFFIXES
    from bundler.progress import progress
    from bundler.reports import formats
    from mobile_runtime.files import check_writable, replacing

    as_json, kind, output = (flags.pop(key) for key in ("as_json", "kind", "output"))
    if as_json and kind not in (None, "json") and not output:
        raise click.UsageError(f"--json and --format {kind} both want stdout. Add -o FILE.")
    if output:
        kind = kind or _SUFFIXES.get(Path(output).suffix.lower())
        if kind is None or Path(output).suffix.lower() in MODEL_SUFFIXES:
            raise click.UsageError(f"End the report's name in one of {', '.join(_SUFFIXES)}.")
        inputs = filter(os.path.exists, [*files, flags["samples"] or ""])
        if os.path.exists(output) and any(os.path.samefile(output, file) for file in inputs):
            raise click.UsageError(f"The report would overwrite {output}. Name another file.")
        check_writable(output)
    with progress(None) as step:
        given = {key: value for key, value in flags.items() if value not in (None, ())}
        result = work(progress=step, **given)
    click.echo(
        formats.FORMATS["json" if as_json else "table" if output else kind or "table"](result)
    )
    if output:
        with replacing(output) as file:
            file.write(f"{formats.FORMATS[kind](result)}\n".encode())
    for failure in result.failures:
        click.echo(f"Error: {failure.message}", err=True)
    if result.failures or not getattr(result, "ok", True):
        sys.exit(BAD_INPUT if result.failures else CHECK_FAILED)
