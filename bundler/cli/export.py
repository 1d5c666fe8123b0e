"""The command `export`."""

from typing import Any

import click

from bundler.cli.common import (
    Command,
    allow_option,
    check_option,
    existing_output_options,
    json_option,
    limit_option,
    outliers_option,
    sample_options,
    tolerance_options,
    worker_options,
)


@click.command(cls=Command)
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The .ptl, .pt or .pte to write."
)
@click.option("--weights", metavar="FILE", help="A checkpoint to load first.")
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]INPUT",
    help="The input for one argument, as for add, or only its shape, such as 1x1..256.",
)
@sample_options
@click.option(
    "--quantize",
    type=click.Choice(["fp16", "int8", "int8-dynamic", "int4"]),
    help="Quantize a .pte. Layers stay in float where the check needs that.",
)
@click.option(
    "--backend",
    type=click.Choice(["xnnpack", "coreml", "vulkan", "none"]),
    help="The delegate of a .pte.  [default: xnnpack]",
)
@click.option(
    "--data", metavar="SPEC", help="A data set to calibrate and check on. It is not stored."
)
@click.option(
    "--min-agreement", metavar="PERCENT", help="The least agreement on the data, such as 97%."
)
@click.option(
    "--max-accuracy-drop",
    metavar="POINTS",
    help="The most accuracy to lose on the data, such as 1%.",
)
@click.option(
    "--self-test",
    is_flag=True,
    help="Add methods with which the model judges its outputs inside an app.",
)
@click.option("--outputs", metavar="KEY,...", help="Keep only these outputs, by key or position.")
@click.option(
    "--no-prune", is_flag=True, help="Keep the inputs and weights that --outputs does not need."
)
@click.option(
    "--mode",
    type=click.Choice(["script", "trace"]),
    help="How to make TorchScript.  [default: script, or else trace]",
)
@click.option(
    "--dtype",
    type=click.Choice(["float16", "bfloat16"]),
    help="Store the parameters in this dtype.",
)
@click.option("--freeze", is_flag=True, help="Fold the weights into the code.")
@click.option(
    "--expect",
    type=click.Choice(["fingerprint", "full"]),
    help="How to store the eager model's outputs.  [default: fingerprint]",
)
@check_option
@tolerance_options
@outliers_option
@existing_output_options
@allow_option
@worker_options
@json_option
@limit_option
@click.argument("factory", metavar="SOURCE")
def export(factory: str, output: str, weights: str | None, as_json: bool, **flags: Any) -> None:
    """Export a Python model as a verified, bundled file.

    SOURCE is a .pt2, or MODULE:FACTORY: a class or a function without arguments. That returns the
    module, or the module and a dict of options for bundler.export. Flags win over those.

    A shape has a range such as 1..256 for a free size, or N if a sample shows the largest or the
    output is TorchScript. Its options are dtype=, low= and high=.

    \b
    Examples:
      model-bundler export app.nets:build --weights last.pt -i Nx3x224x224 -o model.ptl
      model-bundler export app.nets:Tagger -i ids=1x1..256,dtype=int64,high=30000 -o model.pte
      model-bundler export saved.pt2 -i cat.jpg,resize=224x224 --self-test -o model.pte
      model-bundler export app.nets:build --spec samples.toml --quantize int8 \\
          --data val.toml --check sqnr:25 --self-test -o int8.pte
    """
    from bundler.cli.export_flags import run  # which needs torch

    run(factory, output, weights, as_json, flags)
