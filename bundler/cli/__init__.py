"""The `model-bundler` command."""

import click

from bundler.cli.common import Commands
from bundler.cli.running import bench, inspect, verify


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="model-bundler")
def main() -> None:
    """Make a PyTorch model file its own test and benchmark.

    \b
    Examples:
      model-bundler inspect model.ptl
      model-bundler verify model.ptl
      model-bundler bench model.ptl --json

    Exit status: 0 fine, 1 a check failed, 2 bad input or usage.
    """


for _command in (inspect, verify, bench):
    main.add_command(_command)
