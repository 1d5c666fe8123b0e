"""The command `verify`."""

from typing import Any

import click

import mobile_runtime
from bundler.cli.common import (
    Command,
    model_argument,
    show_notes,
    tokenizer_option,
)
from bundler.cli.destination import report_options
from bundler.cli.run_options import (
    CHECK_FORMATS,
    deliver,
    running_options,
)


@click.command(cls=Command)
@click.option(
    "--record",
    is_flag=True,
    help="First store this device's outputs as the expected ones, in MODEL or in --samples.",
)
@click.option("--strict", is_flag=True, help="Also fail a sample whose values were not compared.")
@tokenizer_option
@running_options
@report_options(CHECK_FORMATS)
@model_argument
def verify(model: str, record: bool, strict: bool, **flags: Any) -> None:
    """Regenerate the samples, and check the model's answers.

    \b
    Examples:
      model-bundler verify model.ptl
      model-bundler verify model.ptl --device adb --device ssh://pi --json
      model-bundler verify shipped.ptl --samples samples.ptl --device adb --record
    """
    if record and len(flags["device"]) > 1:
        raise click.UsageError("--record takes its outputs from one device. Name only that.")

    def work(**options: Any) -> object:
        if record:
            from bundler.api.record import record_from_device

            show_notes(record_from_device(model, **options))
        return mobile_runtime.verify(model, strict=strict, **options)

    deliver(work, flags, model)
