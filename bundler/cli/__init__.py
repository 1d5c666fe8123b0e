"""The `model-bundler` command. Each subcommand imports what it needs when it runs."""

import click

from bundler.cli import (
    add,
    bench,
    compare,
    convert,
    diagnose,
    export,
    extract,
    gate,
    inspect,
    java,
    runner,
    size,
    strip,
    verify,
)
from bundler.cli.common import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="model-bundler")
def main() -> None:
    """Make a PyTorch model file its own test and benchmark.

    \b
    Examples:
      model-bundler add model.pt --input randn:1x3x224x224 -o model.ptl
      model-bundler inspect model.ptl
      model-bundler verify model.ptl
      model-bundler bench model.ptl --device adb
      model-bundler compare old.ptl new.ptl --max-slowdown 3%
      model-bundler diagnose int8.pte --against float.pte
      model-bundler size new.ptl --against old.ptl --max-growth 2%
      model-bundler gate
      model-bundler extract model.ptl -o samples
      model-bundler strip model.ptl -o release.ptl
      model-bundler export app.nets:build --weights last.pt -i Nx3x224x224 -o model.ptl
      model-bundler convert model.ptl -o model.pte

    Exit status: 0 fine, 1 a check failed, 2 bad input or usage.
    """


for _command in (
    add.add,
    inspect.inspect,
    verify.verify,
    bench.bench,
    compare.compare,
    diagnose.diagnose,
    size.size,
    gate.gate,
    extract.extract,
    strip.strip,
    export.export,
    convert.convert,
    runner.runner,
    java.java,
):
    main.add_command(_command)
