"""The options of commands that run a model, and how those commands deliver their result."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from bundler.cli.common import (
    samples_option,
    selection_options,
    together,
    worker_options,
)
from bundler.cli.destination import FORMATS, OPTION_NAMES, ReportDestination
from inflaters.errors import Error
from mobile_runtime.support import PathLike
from mobile_runtime.verdicts import Verdict, parse_share
from mobile_runtime.wire import Batch, Candidates, is_saved_result


class Percent(click.ParamType):  # type: ignore[type-arg]
    name = "percent"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        return parse_share(param.opts[-1], str(value))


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


running_options = together(
    click.option(
        "--device",
        multiple=True,
        metavar="DEVICE",
        help="Where to run the model: local (in Python; the default), native (the C++ runner on "
        "this machine), adb[:SERIAL] or ssh://[USER@]HOST. Repeat it for several devices.",
    ),
    click.option(
        "--runner",
        metavar="PATH",
        help="Use this C++ runner.  [default: the last one from `runner build`]",
    ),
    samples_option,
    selection_options,
    worker_options,
)
timing_options = together(
    click.option(
        "--threads",
        type=Numbers(),
        help="Number of threads. Give a list, such as 1,2,4, to time each.  [default: 1]",
    ),
    click.option(
        "--processes",
        type=click.IntRange(1),
        metavar="N",
        help="Number of separate processes that time each sample.  [default: 5, or 12 in compare]",
    ),
    click.option(
        "--seconds",
        type=click.FloatRange(0),
        metavar="SECONDS",
        help="Total time to spend on each sample.  [default: 1.5, or 5 in compare]",
    ),
    click.option(
        "--precision",
        type=Percent(),
        help="Stop early once the median is known to within this, such as 1%.",
    ),
    click.option(
        "--runs",
        type=click.IntRange(1),
        metavar="N",
        help="Make exactly this many timed calls in each process.",
    ),
    click.option(
        "--warmup",
        type=click.IntRange(0),
        metavar="N",
        help="Number of untimed calls to make first.  [default: until times stop falling]",
    ),
    click.option(
        "--pause",
        type=click.FloatRange(0),
        metavar="SECONDS",
        help="Wait this long before each call.",
    ),
    click.option("--cpus", type=Numbers(), help="Pin the model to these CPU cores, such as 4-7."),
    click.option("--profile", is_flag=True, help="Also show the time spent in each operator."),
)


data_options = together(
    click.option(
        "--data",
        metavar="SPEC",
        help="Measure accuracy and agreement on the data set that this TOML file describes.",
    ),
    click.option(
        "--min-agreement",
        metavar="PERCENT",
        help="Fail unless the model agrees with its baseline on at least this much of the data, "
        "such as 97%, with 95% confidence.",
    ),
    click.option(
        "--max-accuracy-drop",
        metavar="POINTS",
        help="Fail unless accuracy on the data falls by less than this many points, such as 1%, "
        "with 95% confidence.",
    ),
    click.option(
        "--show-inputs",
        is_flag=True,
        help="Include images from a companion file or a data set in the HTML report. By default "
        "they are left out, as they may be private.",
    ),
)


def data_files(spec: PathLike | None) -> list[Path]:
    """Return the files of a data set, which no report may replace."""
    if spec is None:
        return []
    from bundler.data.specs import files_of

    return files_of(Path(spec))


def deliver(work: Callable[..., Any], flags: dict[str, Any], *files: str) -> None:
    """Call `work` with the flags that were given, report its result, and set the exit status.

    `files` are those that it reads, with the model that an error is about last.
    """
    from bundler.support.progress import progress_bar

    if flags.get("runs") and (flags["seconds"], flags["precision"]) != (None, None):
        raise click.UsageError("--runs cannot be combined with --seconds or --precision. Drop one.")
    output = ReportDestination.of(
        flags,
        FORMATS,
        [*files, flags["samples"], flags.get("tokenizer"), *data_files(flags.get("data"))],
    )
    show_inputs = flags.pop("show_inputs", False)
    with output.reporting_errors(files[-1]):
        tokenizer = None
        if path := flags.pop("tokenizer", None):
            from bundler.sources.tokens import Tokenizer

            tokenizer = Tokenizer(path)
        with progress_bar(None) as progress:
            given = {key: value for key, value in flags.items() if value not in (None, ())}
            result = work(progress=progress, **given)
        if tokenizer:
            from bundler.api.tokens import with_text

            if isinstance(result, Batch):
                result = replace(result, models=[with_text(x, tokenizer) for x in _parts(result)])
            elif isinstance(result, Candidates):
                spelled = [with_text(x, tokenizer) for x in result.comparisons]
                result = replace(result, comparisons=spelled)
            else:
                result = with_text(result, tokenizer)
    output.write(result, show_inputs=show_inputs)
    finish(result.verdict)


def _parts(result: Any) -> list[Any]:
    return result.models if isinstance(result, Batch) else []


def finish(verdict: Verdict) -> None:
    """Print each distinct error, and exit with the verdict's status if it failed."""
    from bundler.reports.terminal import escape_github_commands

    for message in dict.fromkeys(x.message for x in verdict.failures if x.outcome == "error"):
        click.echo(escape_github_commands(f"Error: {message}"), err=True)
    if not verdict.ok:
        sys.exit(verdict.exit_status)


def is_saved(path: str) -> bool:
    """Return whether this is a saved result. A file that cannot be read fails later, as a model."""
    try:
        return is_saved_result(path)
    except Error:
        return False


def refuse_for_saved_results(*useful: str) -> None:
    """Refuse any flag that the user gave, other than `useful` ones and those for reports."""
    context = click.get_current_context()
    for option in context.command.params:
        typed = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if typed and option.name not in (*useful, *OPTION_NAMES):
            raise click.UsageError(f"{option.opts[-1]} means nothing for a saved result.")
