"""The command `inspect`."""

import click

from bundler.cli.common import (
    Command,
    json_option,
    model_argument,
    show,
)


@click.command(cls=Command)
@json_option
@model_argument
def inspect(model: str, as_json: bool) -> None:
    """Show what a model takes and returns, and its samples, running nothing from the file.

    \b
    Example:
      model-bundler inspect model.ptl
    """
    from bundler.api.inspect import inspect
    from bundler.reports import contents
    from mobile_runtime.formats import open_model

    with open_model(model) as info:
        show(inspect(info), contents.inspection_lines, as_json)
