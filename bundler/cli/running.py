"""Commands that read a bundled model: `inspect`, `verify` and `bench`."""

import sys
from typing import Any

import click

import mobile_runtime
from bundler.cli.common import (
    CHECK_FAILED,
    json_option,
    library_option,
    model_argument,
    samples_option,
    selection_options,
    show,
    timeout_option,
)


@click.command()
@json_option
@model_argument
def inspect(model: str, as_json: bool) -> None:
    """Show a model's samples, running nothing from the file.

    \b
    Example:
      model-bundler inspect model.ptl
    """
    from bundler import inspection
    from bundler.reports import terminal
    from mobile_runtime.bundles import find_bundle

    show(inspection.inspect(find_bundle(model)), terminal.inspection_lines, as_json)


@click.command()
@samples_option
@selection_options
@library_option
@timeout_option
@json_option
@model_argument
def verify(model: str, as_json: bool, **options: Any) -> None:
    """Regenerate the samples, and check the model's answers.

    \b
    Examples:
      model-bundler verify model.ptl
      model-bundler verify model.ptl --method embed --sample cat --json
    """
    from bundler.reports import terminal
    from mobile_runtime.containers import check_suffix

    check_suffix(model)
    result = mobile_runtime.verify(model, **options)
    show(result, terminal.verification_lines, as_json)
    if not result.ok:
        sys.exit(CHECK_FAILED)


@click.command()
@samples_option
@selection_options
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option(
    "--warmup", type=click.IntRange(0), default=5, show_default=True, help="Calls to leave out."
)
@click.option("--runs", type=click.IntRange(1), help="Time exactly this many calls.")
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=1.0,
    show_default=True,
    help="Otherwise, time each sample for this long.",
)
@library_option
@timeout_option
@json_option
@model_argument
def bench(model: str, as_json: bool, **options: Any) -> None:
    """Time each method on its samples.

    \b
    Examples:
      model-bundler bench model.ptl
      model-bundler bench model.ptl --threads 2 --runs 200 --json
    """
    from bundler.reports import terminal
    from mobile_runtime.containers import check_suffix

    check_suffix(model)
    show(mobile_runtime.benchmark(model, **options), terminal.benchmark_lines, as_json)
