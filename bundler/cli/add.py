"""The command `add`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from bundler.cli.common import (
    Command,
    allow_option,
    check_option,
    json_option,
    model_argument,
    outliers_option,
    sample_options,
    tolerance_options,
    worker_options,
)
from bundler.cli.option_groups import COMMON


@click.command(
    cls=Command,
    groups={
        COMMON: "--output --input --spec --check --self-test",
        "Describing the sample": "--name --note --method",
        "Existing samples": "--from --record --replace",
        "The file to write": "--companion --app --ops-allowed --ptd --keep-debug",
    },
)
@click.option(
    "-o", "--output", metavar="FILE", help="The .ptl, .pt or .pte to write. It may be MODEL."
)
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="INPUT",
    help="The input for one argument of the model. Give one for each, in order.",
)
@sample_options
@click.option(
    "--expect",
    type=click.Choice(["fingerprint", "full", "none"]),
    help="How to store the expected outputs: as a summary of a few hundred bytes, in full, or not "
    "at all, which does not run the model.  [default: fingerprint]",
)
@check_option
@tolerance_options
@outliers_option
@click.option(
    "--record",
    is_flag=True,
    help="Accept this model's outputs as the expected ones for existing samples, as after "
    "retraining.",
)
@allow_option
@click.option(
    "--replace", is_flag=True, help="Discard the samples that MODEL or the output file already has."
)
@click.option(
    "--companion",
    is_flag=True,
    help="Write only the samples, to a separate file, and leave the model as it is. Other commands "
    "read that file with --samples.",
)
@click.option(
    "--self-test/--no-self-test",
    default=None,
    help="Add or remove a self-test: methods that an app calls to check the model's outputs on the "
    "device.",
)
@click.option(
    "--keep-debug",
    is_flag=True,
    help="Keep TorchScript's debug records, which hold source paths. `strip` then restores the "
    "original file byte for byte.",
)
@click.option(
    "--from",
    "source",
    metavar="FILE",
    help="Copy the samples of another model or companion file, and check this model against them. "
    "git:REF means the output file in that commit, and git:REF:FILE any other file.",
)
@click.option(
    "--ptd",
    multiple=True,
    metavar="FILE",
    help="Use this .ptd file as the weights of the .pte, instead of looking for one beside it.",
)
@click.option(
    "--app",
    type=Path,
    metavar="FILE",
    help="For a .pte: regenerate the inputs with only the kernels that this APK, AAB, AAR or "
    "native library has.",
)
@click.option(
    "--ops-allowed",
    type=Path,
    metavar="FILE",
    help="Regenerate the inputs with only the operators listed in this file.",
)
@worker_options
@json_option
@model_argument
def add(model: str, output: str | None, spec: Path | None, as_json: bool, **flags: Any) -> None:
    """Store samples in a model file that you already have.

    A sample is the inputs of one call, with the outputs that the model gives for them now.
    `verify`, `bench` and `compare` run it later. With only MODEL, add prints a spec: a TOML file of
    samples to edit and pass to --spec.

    \b
    Examples:
      model-bundler add model.pte -i cat.jpg,resize=224x224 --name cat -o model.pte
      model-bundler add model.pte > samples.toml
      model-bundler add model.pte --spec samples.toml --self-test -o model.pte
      model-bundler add int8.pte --from float.pte --check top1 -o int8.pte
      model-bundler add retrained.pte --from git:HEAD --record -o models/model.pte
      model-bundler add shipped.pte -i randn:1x80 --companion -o samples.pte
      model-bundler add llm.pte --prompt "Hello" --tokenizer tokenizer.json -o llm.pte
      model-bundler add vad.pt -i speech.wav -i 16000 --chunk 512 -o vad.ptl

    \b
    An INPUT is one of these, with options after commas:
      an image     cat.jpg,resize=256,crop=224,normalize=imagenet
                   or preprocessor=preprocessor_config.json, from Hugging Face
                   also letterbox=, interpolation=, layout=, channels=, mean=, std=
                   psnr=38 stores it with lossy compression
      audio        speech.wav,rate=16000,length=1s
                   also start=, channels=, features=whisper
      text         "tokenizer.json,text=Hello there,key=input_ids,length=128"
      a tensor     x.npy, x.npz, x.safetensors, x.pt, x.json, x.csv
                   key=, dtype=, shape=; raw values in x.bin need the last two
      a template   randn:1x3x224x224,dtype=float16,memory_format=channels_last
                   also zeros, ones, rand, full (value=), randint (low=, high=),
                   arange (start=, step=)
      a scalar     16000, true, none, some text, or a JSON list
    For private data, like=true stores noise with the same statistics instead.
    """
    from bundler.cli.add_flags import run_add  # which needs NumPy
    from bundler.cli.model_output import taking_turns
    from bundler.gate.references import source_file
    from mobile_runtime.formats import open_model

    with (
        taking_turns(output) if output else nullcontext(),
        open_model(model) as info,
        source_file(flags["source"], output or model) as source,
    ):
        if flags["ptd"]:
            info.use_weights(flags["ptd"])
        run_add(info, output, spec, as_json, flags | {"source": source})
