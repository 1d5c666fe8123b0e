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
    """Test a PyTorch model on the device that it ships to.

    model-bundler stores samples (inputs with their expected outputs) inside an ExecuTorch .pte or a
    TorchScript .ptl or .pt file. Any machine, phone or app can then check and time the model.

    \b
    Examples:
      model-bundler export app.nets:build -i cat.jpg,resize=224x224 --self-test -o model.pte
      model-bundler add model.pte -i dog.jpg,resize=224x224 -o model.pte
      model-bundler verify model.pte --device adb
      model-bundler compare float.pte int8.pte --data val.toml
      model-bundler diagnose int8.pte --against app.nets:build
      model-bundler gate

    Run `model-bundler COMMAND --help` for a command's options. The exit status is 0 for success,
    1 if a check failed, and 2 for bad input or usage.
    """


for _command in (  # in the order of the work: make a file, test it, ship it
    export.export,
    add.add,
    convert.convert,
    inspect.inspect,
    verify.verify,
    bench.bench,
    compare.compare,
    diagnose.diagnose,
    size.size,
    gate.gate,
    runner.runner,
    java.java,
    extract.extract,
    strip.strip,
):
    main.add_command(_command)
