"""The command `strip`."""

import os

import click

from bundler.cli.common import (
    Command,
    library_option,
    model_argument,
    show_notes,
)


@click.command(cls=Command)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="The .ptl, .pt or .pte to write. It may be MODEL.",
)
@library_option
@model_argument
def strip(model: str, output: str, load_library: tuple[str, ...]) -> None:
    """Write a model without its samples, whether ours or upstream's.

    \b
    Example:
      model-bundler strip model.ptl -o release.ptl
    """
    from bundler.api.strip import strip_file
    from bundler.cli.model_output import naming_lost_samples, taking_turns
    from bundler.reports import contents
    from mobile_runtime.formats import open_model

    with taking_turns(output), open_model(model) as info, naming_lost_samples(output, model):
        info.check_is_model()
        show_notes(strip_file(info, output, load_library))
    click.echo(contents.written(output, os.path.getsize(output), info.size))
