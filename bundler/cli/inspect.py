"""The command `inspect`."""

import click

from bundler.cli.common import (
    Command,
    json_option,
    model_argument,
    show,
)
from bundler.cli.option_groups import COMMON


@click.command(cls=Command, groups={COMMON: "--json"})
@json_option
@model_argument
def inspect(model: str, as_json: bool) -> None:
    """Show a model's inputs, outputs and samples.

    The file is only read. No code in it is run.

    \b
    Example:
      model-bundler inspect model.pte
    """
    from bundler.api.inspect import inspect
    from bundler.reports import contents
    from mobile_runtime.formats import open_model

    with open_model(model) as info:
        show(inspect(info), contents.inspection_lines, as_json)
