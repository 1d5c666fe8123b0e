"""The command `compare`."""

import functools
from typing import Any

import click

import bundler
import mobile_runtime
from bundler.cli.common import (
    Command,
    allow_option,
    check_option,
    limit_option,
    together,
    tokenizer_option,
)
from bundler.cli.destination import FORMATS, report_options
from bundler.cli.run_options import (
    data_options,
    deliver,
    is_saved,
    refuse_for_saved_results,
    running_options,
    timing_options,
)

_LIMITS = {
    "max_p90": "Exit with 1 if p90 is over this, such as 20ms, or grows by more, such as 10%.",
    "max_memory": "Likewise for peak memory, such as 200MB or 10%.",
    "max_load_time": "Likewise for the time to load, such as 0.5s or 25%.",
    "min_tokens_per_s": "Exit with 1 if a generation decodes fewer tokens a second, such as 20, "
    "or falls by more, such as -5%.",
}
_runtime_limit_options = together(
    *(
        click.option(f"--{name.replace('_', '-')}", multiple=True, metavar="LIMIT", help=text)
        for name, text in _LIMITS.items()
    )
)


@click.command(cls=Command)
@click.option(
    "--max-slowdown", metavar="PERCENT", help="Exit with 1 if NEW may be this much slower."
)
@click.option(
    "--measure",
    type=click.Choice(["time", "instructions"]),
    help="Time the calls (the default), or count their instructions, which other work on the "
    "machine does not disturb.",
)
@_runtime_limit_options
@check_option
@data_options
@click.option(
    "--strict/--no-strict",
    default=None,
    help="--strict gives a verdict even without a limit or a check. --no-strict passes what "
    "could not be checked.",
)
@allow_option
@tokenizer_option
@timing_options
@running_options
@report_options(FORMATS)
@limit_option
@click.argument("old")
@click.argument("new", nargs=-1, required=True, metavar="NEW...")
def compare(old: str, new: tuple[str, ...], **flags: Any) -> None:
    """Compare NEW with OLD in speed, size and answers: models, or saved results.

    Several NEW give one table, with a row for each. Without a limit or a check it only reports.
    With one, changed answers fail too.

    \b
    Examples:
      model-bundler compare old.ptl new.ptl --max-slowdown 3%
      model-bundler compare old.ptl new.ptl --measure instructions --max-slowdown 0.5%
      model-bundler compare old.pte new.pte --max-p90 10% --max-memory 200MB
      model-bundler compare float.ptl int8.pte --check top1 -o report.html
      model-bundler compare float.pte int8.pte int4.pte --data val.toml --max-accuracy-drop 1%
      model-bundler compare old.json new.json --format markdown
    """
    limits = mobile_runtime.RuntimeLimits(**{name: flags.pop(name) for name in _LIMITS})
    if all(map(is_saved, (old, *new))):
        useful = "old", "new", "max_slowdown", "strict", "allow", "method", "sample"
        refuse_for_saved_results(*useful, *_LIMITS)
    candidates = list(new) if new[1:] else new[0]
    deliver(functools.partial(bundler.compare, old, candidates, limits=limits), flags, old, *new)
