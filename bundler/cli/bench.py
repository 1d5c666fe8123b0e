"""The command `bench`."""

from typing import Any

import click

import mobile_runtime
from bundler.cli.batches import for_each, model_paths, models_argument
from bundler.cli.common import Command, allow_option
from bundler.cli.destination import FORMATS, report_options
from bundler.cli.option_groups import COMMON
from bundler.cli.run_options import (
    deliver,
    is_saved,
    refuse_for_saved_results,
    running_options,
    timing_options,
)
from mobile_runtime.verdicts import parse_allowed
from mobile_runtime.wire import Batch, Benchmark, read_benchmarks


@click.command(cls=Command, groups={COMMON: "--device --threads --profile --output"})
@allow_option
@timing_options
@running_options
@report_options(FORMATS)
@models_argument
def bench(model: tuple[str, ...], **flags: Any) -> None:
    """Measure a model's latency, load time and memory.

    Each sample in the model is timed. MODEL may also be a JSON result of an earlier run, to show it
    again or in another format.

    \b
    Examples:
      model-bundler bench model.pte
      model-bundler bench model.pte --device adb --threads 1,4 --profile -o report.html
      model-bundler bench models/*.pte -o result.json -o github-action-benchmark=history.json
      model-bundler bench result.json --format markdown
    """
    paths = model_paths(model)
    saved = list(filter(is_saved, paths))
    if saved == paths:
        refuse_for_saved_results("model", "allow")

    def work(path: str, **options: Any) -> Benchmark | Batch:
        if path in saved:
            return read_benchmarks(path, parse_allowed(options.get("allow")))
        return mobile_runtime.benchmark(path, **options)

    deliver(for_each(model, work), flags, *paths)
