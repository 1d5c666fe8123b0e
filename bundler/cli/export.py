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
from bundler.cli.option_groups import COMMON


@click.command(
    cls=Command,
    groups={
        COMMON: "--output --input --spec --weights --quantize --check --self-test",
        "Describing the sample": "--name --note --method",
        "Building the model": "--backend --outputs --no-prune --dtype --mode --freeze",
        "If the output file exists": "--record --replace",
    },
)
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The .ptl, .pt or .pte to write."
)
@click.option("--weights", metavar="FILE", help="A checkpoint to load into the model first.")
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]INPUT",
    help="The input for one argument: a file, a template, or a shape such as 1x3x224x224. Give one "
    "for each, in order.",
)
@sample_options
@click.option(
    "--quantize",
    type=click.Choice(["fp16", "int8", "int8-dynamic", "int4"]),
    help="Quantize a .pte. Layers that would make it fail its check stay in float.",
)
@click.option(
    "--backend",
    type=click.Choice(["xnnpack", "coreml", "vulkan", "none"]),
    help="The ExecuTorch backend to delegate a .pte to.  [default: xnnpack]",
)
@click.option(
    "--data",
    metavar="SPEC",
    help="Calibrate and check on the data set that this TOML file describes. It is not stored in "
    "the model.",
)
@click.option(
    "--min-agreement",
    metavar="PERCENT",
    help="Fail unless the file agrees with the Python model on at least this much of the data, "
    "such as 97%.",
)
@click.option(
    "--max-accuracy-drop",
    metavar="POINTS",
    help="Fail unless accuracy on the data falls by less than this many points, such as 1%.",
)
@click.option(
    "--self-test",
    is_flag=True,
    help="Add a self-test: methods that an app calls to check the model's outputs on the device.",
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
@click.option(
    "--freeze", is_flag=True, help="Freeze TorchScript, which turns the weights into constants."
)
@click.option(
    "--expect",
    type=click.Choice(["fingerprint", "full"]),
    help="How to store the expected outputs: as a summary of a few hundred bytes, or in full.  "
    "[default: fingerprint]",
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
    """Export a Python model to a tested .pte or .ptl.

    Your inputs are stored in the file as samples, with the Python model's outputs for them. The
    file is written only if it reproduces those outputs.

    SOURCE is a .pt2 from torch.export, or MODULE:FACTORY: a class or a function that takes no
    arguments. It returns the nn.Module, or the module and a dict of options for bundler.export.
    Flags override those options.

    \b
    Examples:
      model-bundler export app.nets:build -i cat.jpg,resize=224x224 --self-test -o model.pte
      model-bundler export app.nets:build --spec samples.toml --quantize int8 \\
          --data val.toml --check sqnr:25 --self-test -o int8.pte
      model-bundler export app.nets:Tagger -i ids=1x1..256,dtype=int64,high=30000 -o model.pte
      model-bundler export saved.pt2 -i cat.jpg,resize=224x224 -o model.pte
      model-bundler export app.nets:build --weights last.pt -i Nx3x224x224 -o model.ptl

    An INPUT is anything that `add --help` lists, or only a shape, with the options dtype=, low= and
    high=. Write a dynamic dimension as a range, such as 1..256. N also works, if a sample has the
    largest size or the output is TorchScript.
    """
    from bundler.cli.export_flags import run  # which needs torch

    run(factory, output, weights, as_json, flags)
