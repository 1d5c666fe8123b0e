"""Commands that read or run a bundled model, and the one that builds the runner."""

import functools
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import mobile_runtime
from bundler.cli.common import Command, json_option, limit_option, model_argument, show, show_notes
from bundler.cli.measuring import (
    CHECK_FORMATS,
    FORMATS,
    Percent,
    deliver,
    running_options,
    timing_options,
)
from bundler.cli.output import report_options


@click.command(cls=Command)
@json_option
@model_argument
def inspect(model: str, as_json: bool) -> None:
    """Show a model's samples, running nothing from the file.

    \b
    Example:
      model-bundler inspect model.ptl
    """
    from bundler.api import inspect
    from bundler.reports import contents
    from mobile_runtime.formats.bundles import find_bundle

    show(inspect.inspect(find_bundle(model)), contents.inspection_lines, as_json)


@click.command(cls=Command)
@click.option(
    "--record",
    is_flag=True,
    help="First store this device's outputs as the expected ones, in MODEL or in --samples.",
)
@running_options
@report_options(CHECK_FORMATS)
@model_argument
def verify(model: str, record: bool, **flags: Any) -> None:
    """Regenerate the samples, and check the model's answers.

    \b
    Examples:
      model-bundler verify model.ptl
      model-bundler verify model.ptl --device adb --device ssh://pi --json
      model-bundler verify shipped.ptl --samples samples.ptl --device adb --record
    """
    from mobile_runtime.host.jobs import check_model

    check_model(model)
    if record and len(flags["device"]) > 1:
        raise click.UsageError("--record takes its outputs from one device. Name only that.")

    def work(**options: Any) -> object:
        if record:
            from bundler.api.record import record_from_device

            show_notes(record_from_device(model, **options))
        return mobile_runtime.verify(model, **options)

    deliver(work, flags, model)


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
    from mobile_runtime.host.jobs import check_model
    from mobile_runtime.wire.saved import is_saved_result, read_benchmark

    if is_saved_result(model):
        _refuse_for_saved_results("model")
        deliver(lambda **options: read_benchmark(model), flags, model)
    else:
        check_model(model)
        deliver(functools.partial(mobile_runtime.benchmark, model), flags, model)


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
    from mobile_runtime.host.jobs import check_model
    from mobile_runtime.wire.saved import is_saved_result

    models = [path for path in (old, new) if not is_saved_result(path)]
    for path in models:
        check_model(path)
    if not models:
        _refuse_for_saved_results("old", "new", "max_slowdown", "method", "sample")
    deliver(functools.partial(mobile_runtime.compare, old, new), flags, old, new)


def _refuse_for_saved_results(*useful: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        typed = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if typed and option.name not in (*useful, "as_json", "kind", "output"):
            raise click.UsageError(f"{option.opts[-1]} means nothing for a saved result.")


@click.group()
def runner() -> None:
    """The native runner, which runs models on devices that have no Python.

    \b
    Example:
      model-bundler runner build
    """


@runner.command(cls=Command)
@click.option(
    "--engine",
    multiple=True,
    type=click.Choice(["lite", "executorch"]),
    help="[default: those named below, or else all that are installed]",
)
@click.option("--executorch", type=Path, metavar="FOLDER", help="Instead of the installed one.")
@click.option("--libtorch", type=Path, metavar="FOLDER", help="Instead of the installed torch.")
@click.option("--toolchain", type=Path, metavar="FILE", help="A CMake toolchain file.")
@click.option("-D", "--define", multiple=True, metavar="NAME=VALUE", help="A CMake variable.")
@click.option("-o", "--output", type=Path, metavar="FOLDER", help="Instead of the user's cache.")
def build(
    engine: tuple[str, ...],
    executorch: Path | None,
    libtorch: Path | None,
    toolchain: Path | None,
    define: tuple[str, ...],
    output: Path | None,
) -> None:
    """Build the runner with CMake, and print its path.

    \b
    Examples:
      model-bundler runner build
      model-bundler runner build --engine executorch
      model-bundler runner build --libtorch build_android/install -D ANDROID_ABI=arm64-v8a \\
          --toolchain $ANDROID_NDK/build/cmake/android.toolchain.cmake
    """
    from bundler.support.progress import progress_bar
    from mobile_runtime.worker.native.building import build_runner

    with progress_bar(None) as progress:
        progress("Compiling")
        path = build_runner(libtorch, toolchain, output, define, engine, executorch)
    click.echo(path)
