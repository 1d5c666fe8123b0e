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


@click.command(cls=Command)
@click.option(
    "-o", "--output", metavar="FILE", help="The .ptl, .pt or .pte to write. It may be MODEL."
)
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="INPUT",
    help="The input for one argument. Give one for each, in order.",
)
@sample_options
@click.option(
    "--expect",
    type=click.Choice(["fingerprint", "full", "none"]),
    help="How to record outputs; none does not run the model.  [default: fingerprint]",
)
@check_option
@tolerance_options
@outliers_option
@click.option(
    "--record",
    is_flag=True,
    help="Accept this model's answers for the samples that are kept, or that the output has.",
)
@allow_option
@click.option("--replace", is_flag=True, help="Drop the samples that the model or the output has.")
@click.option("--companion", is_flag=True, help="Write only the samples, as a file of their own.")
@click.option(
    "--self-test/--no-self-test",
    default=None,
    help="Add methods with which the model judges its outputs inside an app, or remove them.",
)
@click.option(
    "--keep-debug",
    is_flag=True,
    help="Keep the debug records, which hold source paths. Then strip gives back the same bytes.",
)
@click.option(
    "--from",
    "source",
    metavar="FILE",
    help="Start from the samples of another model or companion. git:REF is the output in that "
    "commit, and git:REF:FILE another file.",
)
@click.option(
    "--ptd",
    multiple=True,
    metavar="FILE",
    help="Take this .ptd as the program's weights, whatever lies beside it.",
)
@click.option(
    "--app",
    type=Path,
    metavar="FILE",
    help="Use only the kernels that this APK, AAB, AAR or native library has, in a .pte.",
)
@click.option(
    "--ops-allowed", type=Path, metavar="FILE", help="Use only the operators in this list."
)
@worker_options
@json_option
@model_argument
def add(model: str, output: str | None, spec: Path | None, as_json: bool, **flags: Any) -> None:
    """Add samples to a model. Without any, show its methods and a spec to start from.

    \b
    An INPUT is one of these, with options after commas:
      a template   randn:1x3x224x224,dtype=float16,memory_format=channels_last
                   also zeros, ones, rand, full (value=), randint (low=, high=),
                   arange (start=, step=)
      a scalar     16000, true, none, some text, or a JSON list
      a tensor     x.npy, x.npz, x.safetensors, x.pt, x.json, x.csv
                   key=, dtype=, shape=; bare values in x.bin need the last two
                   like=true stores noise in place of any file's private values
      a picture    cat.jpg,resize=256,crop=224,normalize=imagenet
                   or preprocessor=preprocessor_config.json; psnr=38 stores it with loss
                   also letterbox=, interpolation=, layout=, channels=, mean=, std=
      a sound      speech.wav,rate=16000,length=1s
                   also start=, channels=, features=whisper
      a sentence   "tokenizer.json,text=Hello there,key=input_ids,length=128"

    \b
    Examples:
      model-bundler add model.pt > samples.toml
      model-bundler add model.pt --spec samples.toml -o model.ptl
      model-bundler add model.pt --input cat.jpg,resize=224x224 --name cat -o model.ptl
      model-bundler add shipped.ptl --input randn:1x80 --companion -o samples.ptl
      model-bundler add vad.ptl --input speech.wav --input 16000 --chunk 512 -o vad.ptl
      model-bundler add llm.pte --prompt "Hello" --tokenizer tokenizer.json -o llm.pte
      model-bundler add model.pte --input cat.jpg,resize=224x224 --app app.apk -o model.pte
      model-bundler add model.pte --self-test -o model.pte
      model-bundler add new.pte --from old.ptl -o bundled.pte
      model-bundler add exported.pte --from git:HEAD -o models/model.pte
      model-bundler add retrained.pt --from old.ptl --record -o new.ptl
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
