"""The command `bench`."""

import functools
from typing import Any

import click

import mobile_runtime
from bundler.cli.common import (
    Command,
    model_argument,
)
from bundler.cli.destination import report_options
from bundler.cli.run_options import (
    FORMATS,
    deliver,
    refuse_for_saved_results,
    running_options,
    timing_options,
)


@click.command(cls=Command)
@timing_options
@running_options
@report_options(FORMATS)
@model_argument
def bench(model: str, **flags: Any) -> None:
    """Time each method on its samples. Given a saved result, report on that instead.

    \b
    Examples:
      model-bundler bench model.ptl
      model-bundler bench model.ptl --device adb --threads 1,4 --profile -o report.html
      model-bundler bench result.json --format markdown
    """
    from mobile_runtime.wire import is_saved_result, read_benchmark

    if is_saved_result(model):
        refuse_for_saved_results("model")
        deliver(lambda **options: read_benchmark(model), flags, model)
    else:
        deliver(functools.partial(mobile_runtime.benchmark, model), flags, model)
