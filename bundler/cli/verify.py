"""The command `verify`."""

from typing import Any

import click

import mobile_runtime
from bundler.cli.batches import for_each, model_paths, models_argument
from bundler.cli.common import Command, allow_option, show_notes, tokenizer_option
from bundler.cli.destination import CHECK_FORMATS, report_options
from bundler.cli.option_groups import COMMON
from bundler.cli.run_options import deliver, running_options
from mobile_runtime.wire import Verification


@click.command(
    cls=Command, groups={COMMON: "--device --output --allow", "Checking outputs": "--record"}
)
@click.option(
    "--record",
    is_flag=True,
    help="First store this device's outputs as the expected ones. This changes MODEL, or the file "
    "given with --samples.",
)
@click.option(
    "--strict/--no-strict",
    default=True,
    help="--no-strict passes a sample whose values could not be compared, such as one with random "
    "outputs.  [default: strict]",
)
@allow_option
@tokenizer_option
@running_options
@report_options(CHECK_FORMATS)
@models_argument
def verify(model: tuple[str, ...], record: bool, strict: bool, **flags: Any) -> None:
    """Check that a model still gives the expected outputs.

    Runs each sample that `export` or `add` stored, on this machine or on a device, and exits with 1
    if one fails.

    \b
    Examples:
      model-bundler verify model.pte
      model-bundler verify models/*.pte -o junit.xml -o report.html
      model-bundler verify model.pte --device adb --device ssh://pi --json
      model-bundler verify shipped.ptl --samples samples.ptl --device adb --record
    """
    if record and len(flags["device"]) > 1:
        raise click.UsageError("--record takes its outputs from one device. Name only that.")
    paths = model_paths(model)
    if record and flags["samples"] and len(paths) > 1:
        raise click.UsageError("--record with --samples holds one model's outputs. Name only that.")

    def work(path: str, **options: Any) -> Verification:
        if record:
            from bundler.api.record import record_from_device

            show_notes(record_from_device(path, **options))
        return mobile_runtime.verify(path, strict=strict, **options)

    deliver(for_each(model, work), flags, *paths)
