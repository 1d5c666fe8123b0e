"""The command `compare`."""

from typing import Any

import click

import mobile_runtime
from bundler.cli.common import (
    Command,
    check_option,
    limit_option,
    tokenizer_option,
)
from bundler.cli.destination import FORMATS, report_options
from bundler.cli.run_options import (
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
@check_option
@click.option(
    "--strict", is_flag=True, help="Also fail on other answers, and on anything left in doubt."
)
@tokenizer_option
@timing_options
@running_options
@report_options(FORMATS)
@limit_option
@click.argument("old")
@click.argument("new")
def compare(old: str, new: str, **flags: Any) -> None:
    """Compare NEW with OLD in speed, size and answers: two models, or two saved results.

    \b
    Examples:
      model-bundler compare old.ptl new.ptl --max-slowdown 3%
      model-bundler compare float.ptl int8.pte --check top1 -o report.html
      model-bundler compare old.json new.json --format markdown
    """
    from mobile_runtime.wire import is_saved_result

    if is_saved_result(old) and is_saved_result(new):
        refuse_for_saved_results("old", "new", "max_slowdown", "strict", "method", "sample")

    def work(samples: str | None = None, **options: Any) -> object:
        if is_saved_result(old) or is_saved_result(new):
            return mobile_runtime.compare(old, new, **options)
        from msgspec.structs import replace

        from bundler.api.lending import samples_for

        with samples_for(old, new, samples) as sources:
            result = mobile_runtime.compare(old, new, samples=sources, **options)
        return replace(result, samples=samples or new) if sources[0] else result

    deliver(work, flags, old, new)
