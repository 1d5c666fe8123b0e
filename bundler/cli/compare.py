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
from bundler.cli.option_groups import COMMON
from bundler.cli.run_options import (
    data_options,
    deliver,
    is_saved,
    refuse_for_saved_results,
    running_options,
    timing_options,
)

_LIMITS = {
    "max_p90": "Fail if the 90th percentile of latency is above a bound, such as 20ms, or grows by "
    "more than a percentage, such as 10%.",
    "max_memory": "Fail if peak memory is above a bound, such as 200MB, or grows by more than a "
    "percentage, such as 10%.",
    "max_load_time": "Fail if load time is above a bound, such as 0.5s, or grows by more than a "
    "percentage, such as 25%.",
    "min_tokens_per_s": "Fail if decoding speed is below a bound, such as 20, or falls by more "
    "than a percentage, such as -5%.",
}
_runtime_limit_options = together(
    *(
        click.option(f"--{name.replace('_', '-')}", multiple=True, metavar="LIMIT", help=text)
        for name, text in _LIMITS.items()
    )
)


@click.command(
    cls=Command,
    groups={
        COMMON: "--data --check --max-slowdown --device --output",
        "Limits on speed and memory": "--max-p90 --max-memory --max-load-time --min-tokens-per-s",
    },
)
@click.option(
    "--max-slowdown",
    metavar="PERCENT",
    help="Fail unless NEW's slowdown is below this, such as 3%, with 95% confidence.",
)
@click.option(
    "--measure",
    type=click.Choice(["time", "instructions"]),
    help="Measure time, or count CPU instructions, which stay steady on a busy machine.  [default: "
    "time]",
)
@click.option(
    "--no-time",
    "timed",
    is_flag=True,
    flag_value=False,
    default=True,
    help="Compare only outputs and size, which is much quicker.",
)
@_runtime_limit_options
@check_option
@data_options
@click.option(
    "--strict/--no-strict",
    default=None,
    help="--strict fails on changed outputs even without a limit or a check. --no-strict does not "
    "fail on what could not be checked.",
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
    """Compare models in accuracy, speed, size and outputs.

    OLD is the baseline. Several NEW models give one table, with a row for each. OLD and NEW may
    also be JSON results of `bench`.

    Without a limit or --check, compare only reports. With one, it exits with 1 if the limit is
    broken or the outputs changed.

    \b
    Examples:
      model-bundler compare float.pte int8.pte int4.pte --data val.toml --max-accuracy-drop 1%
      model-bundler compare float.pte int8.pte --check top1 -o report.html
      model-bundler compare old.pte new.pte --max-slowdown 3%
      model-bundler compare old.pte new.pte --measure instructions --max-slowdown 0.5%
      model-bundler compare old.ptl new.ptl --max-p90 10% --max-memory 200MB
      model-bundler compare old.json new.json --format markdown
    """
    limits = mobile_runtime.RuntimeLimits(**{name: flags.pop(name) for name in _LIMITS})
    if all(map(is_saved, (old, *new))):
        useful = "old", "new", "max_slowdown", "strict", "allow", "method", "sample"
        refuse_for_saved_results(*useful, *_LIMITS)
    candidates = list(new) if new[1:] else new[0]
    deliver(functools.partial(bundler.compare, old, candidates, limits=limits), flags, old, *new)
