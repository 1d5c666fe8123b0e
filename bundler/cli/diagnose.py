"""The command `diagnose`."""

from typing import Any

import click

import bundler
from bundler.cli.common import Command, allow_option
from bundler.cli.destination import CHECK_FORMATS, report_options
from bundler.cli.run_options import deliver, running_options


@click.command(cls=Command)
@click.argument("model")
@click.option(
    "--against",
    metavar="REF",
    help="The reference: a model file, a .pt2, MODULE:FACTORY or git:REF.  "
    "[default: with --device, MODEL on local]",
)
@click.option("--names", metavar="CHECKPOINT", help="Name the layers after this file's weights.")
@click.option(
    "--input",
    multiple=True,
    metavar="FILE",
    help="Check the preprocessing of this tensor, which an app made of a sample's image or audio.",
)
@allow_option
@running_options
@report_options(CHECK_FORMATS)
def diagnose(model: str, **flags: Any) -> None:
    """Find the layers in which a model goes wrong, and the likely cause.

    \b
    Examples:
      model-bundler diagnose int8.pte --against app.nets:build
      model-bundler diagnose int8.pte --against float.pte --names last.pt -o report.html
      model-bundler diagnose model.pte --against git:main
      model-bundler diagnose model.pte --device adb
      model-bundler diagnose model.pte --input dumped.bin
    """
    read = filter(None, [flags["against"], flags["names"], *flags["input"]])
    deliver(lambda **options: bundler.diagnose(model, **options), flags, *read, model)
