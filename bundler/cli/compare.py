"""The command `compare`."""

import functools
from typing import Any

import click

import mobile_runtime
from bundler.cli.common import (
    Command,
    limit_option,
)
from bundler.cli.destination import report_options
from bundler.cli.run_options import (
    FORMATS,
    Percent,
    deliver,
    refuse_for_saved_results,
    running_options,
    timing_options,
)


@click.command(cls=Command)
@click.option(
    "--max-slowdown", type=Percent(), help="Exit with 1 if NEW is clearly this much slower."
)
@timing_options
@running_options
@report_options(FORMATS)
@limit_option
@click.argument("old")
@click.argument("new")
def compare(old: str, new: str, **flags: Any) -> None:
    """Tell whether NEW is faster or slower than OLD: two models, or two saved results.

    \b
    Examples:
      model-bundler compare old.ptl new.ptl --max-slowdown 3%
      model-bundler compare old.json new.json --format markdown
    """
    from mobile_runtime.wire.saved import is_saved_result

    if is_saved_result(old) and is_saved_result(new):
        refuse_for_saved_results("old", "new", "max_slowdown", "method", "sample")
    deliver(functools.partial(mobile_runtime.compare, old, new), flags, old, new)
