"""The command `convert`."""

from typing import Any

import click

from bundler.cli.common import (
    Command,
    allow_option,
    check_option,
    existing_output_options,
    json_option,
    model_argument,
    outliers_option,
    tolerance_options,
    worker_options,
)
from bundler.cli.option_groups import COMMON


@click.command(
    cls=Command,
    groups={COMMON: "--output --check", "If the output file exists": "--record --replace"},
)
@click.option("-o", "--output", required=True, metavar="FILE", help="The .pte to write.")
@check_option
@tolerance_options
@outliers_option
@existing_output_options
@allow_option
@worker_options
@json_option
@model_argument
def convert(model: str, output: str, as_json: bool, **flags: Any) -> None:
    """Convert a TorchScript model to an ExecuTorch .pte.

    MODEL needs samples, which `add` stores. The .pte uses the XNNPACK backend, gets the same
    samples, and is written only if it passes them.

    \b
    Example:
      model-bundler convert model.ptl -o model.pte
    """
    from bundler.api.addition import Addition
    from bundler.cli.additions import (
        check_settings,
        output_options,
        report_addition,
        reporting_failure,
    )
    from bundler.cli.model_output import taking_turns
    from bundler.lowering.convertible import check_convertible
    from bundler.support.progress import progress_bar
    from bundler.targets.table import TARGETS, check_output, spare_companion
    from mobile_runtime.formats import open_model
    from mobile_runtime.support import require_executorch

    with (
        taking_turns(output),
        open_model(model) as info,
        progress_bar(None) as progress,
        reporting_failure(model, as_json),
    ):
        info.check_is_model()
        check_output(output, TARGETS["executorch"])
        spare_companion(output)
        addition = Addition(info, output, checks=check_settings(flags), **output_options(flags))
        require_executorch("Converting")
        check_convertible(info.bundle)
        progress("Loading")
        from bundler.api.convert import convert

        carried = convert(addition, progress)
    report_addition(output, carried, info.size, as_json, against=model)
