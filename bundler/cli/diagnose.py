"""The command `diagnose`."""

from typing import Any

import click

import bundler
from bundler.cli.common import Command, allow_option
from bundler.cli.destination import CHECK_FORMATS, report_options
from bundler.cli.option_groups import COMMON
from bundler.cli.run_options import deliver, running_options


@click.command(cls=Command, groups={COMMON: "--against --names --input --device --output"})
@click.argument("model")
@click.option(
    "--against",
    metavar="REF",
    help="The reference to compare with: a model file, a .pt2, MODULE:FACTORY as for `export`, or "
    "git:REF.  [default: with --device, MODEL on this machine]",
)
@click.option(
    "--names",
    metavar="CHECKPOINT",
    help="Name the layers by matching their weights with those in this checkpoint.",
)
@click.option(
    "--input",
    multiple=True,
    metavar="FILE",
    help="Find preprocessing mistakes. FILE is the tensor that your app computed from a sample's "
    "image or audio.",
)
@allow_option
@running_options
@report_options(CHECK_FORMATS)
def diagnose(model: str, **flags: Any) -> None:
    """Find the layers that make a model's outputs wrong.

    Runs MODEL and a reference on the samples of both, compares them layer by layer, and names the
    likely cause.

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
