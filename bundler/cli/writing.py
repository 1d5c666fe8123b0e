"""Commands that write files: `add`, `convert`, `extract` and `strip`."""

import os
from pathlib import Path
from typing import Any, Literal

import click

from bundler.cli.common import (
    Command,
    json_option,
    library_option,
    model_argument,
    selection_options,
    show_notes,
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
    help="One for each argument, in order.",
)
@click.option("--method", help="The method that the inputs are for.  [default: forward]")
@click.option("--name", help="A name for the sample.")
@click.option("--note", help="A note for people.")
@click.option("--spec", type=Path, metavar="FILE", help="A TOML file of samples.")
@click.option(
    "--expect",
    type=click.Choice(["fingerprint", "full", "none"]),
    help="How to record outputs; none does not run the model.  [default: fingerprint]",
)
@tolerance_options
@click.option(
    "--record", is_flag=True, help="Take the outputs of the samples that are kept afresh."
)
@click.option("--replace", is_flag=True, help="Drop the samples that the model has.")
@click.option("--companion", is_flag=True, help="Write only the samples, as a file of their own.")
@click.option(
    "--from",
    "source",
    metavar="FILE",
    help="Start from the samples of another model, or of a companion file.",
)
@worker_options
@json_option
@model_argument
def add(model: str, output: str | None, spec: Path | None, as_json: bool, **flags: Any) -> None:
    """Add samples to a model. Without any, show its methods and a spec to start from.

    \b
    An INPUT is one of these, with options after commas:
      a template   randn:1x3x224x224,dtype=float16,memory_format=channels_last
                   also zeros, ones, rand, full (value=), randint (low=, high=)
      a scalar     16000, true, none, some text, or a JSON list
      a tensor     x.npy, x.npz, x.safetensors, x.pt, x.json, x.csv
                   key=, dtype=, shape=
      a picture    cat.jpg,resize=256,crop=224,normalize=imagenet
                   psnr=38 stores it with loss; also layout=, channels=, mean=, std=
      a sound      speech.wav,rate=16000,length=1s   also start=, channels=
      a sentence   "tokenizer.json,text=Hello there,key=input_ids,length=128"

    \b
    Examples:
      model-bundler add model.pt > samples.toml
      model-bundler add model.pt --spec samples.toml -o model.ptl
      model-bundler add model.pt --input cat.jpg,resize=224x224 --name cat -o model.ptl
      model-bundler add shipped.ptl --input randn:1x80 --companion -o samples.ptl
      model-bundler add new.pte --from old.ptl -o bundled.pte
      model-bundler add retrained.pt --from old.ptl --record -o new.ptl
    """
    from bundler.cli.requests import run_add

    run_add(model, output, spec, as_json, flags)


@click.command(cls=Command)
@click.option("-o", "--output", required=True, metavar="FILE", help="The .pte to write.")
@tolerance_options
@worker_options
@json_option
@model_argument
def convert(model: str, output: str, as_json: bool, **flags: Any) -> None:
    """Convert bundled TorchScript to ExecuTorch with XNNPACK, and verify its samples there.

    \b
    Example:
      model-bundler convert model.ptl -o model.pte
    """
    from bundler.cli.requests import run_convert

    run_convert(model, output, as_json, flags)


@click.command(cls=Command)
@click.option("-o", "--output", type=Path, required=True, help="A folder, or a .bpte.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["npy", "safetensors", "bpte"]),
    help="[default: npy, or bpte for a name that ends so]",
)
@click.option("--run", is_flag=True, help="For a .bpte: run the model, to get its outputs in full.")
@selection_options
@worker_options
@model_argument
def extract(
    model: str,
    output: Path,
    kind: Literal["npy", "safetensors", "bpte"] | None,
    run: bool,
    method: str | None,
    sample: str | None,
    load_library: tuple[str, ...],
    timeout: float,
) -> None:
    """Write a model's samples as files with pictures to look at, or as ExecuTorch's .bpte.

    \b
    Examples:
      model-bundler extract model.ptl -o samples
      model-bundler extract model.ptl --sample cat --format safetensors -o samples
      model-bundler extract model.pte --run -o model.bpte
    """
    from bundler.api import extract
    from bundler.support.text import printable
    from mobile_runtime.formats.bundles import find_bundle

    bundle, named = find_bundle(model), output.suffix.lower() == ".bpte"
    kind = kind or ("bpte" if named else "npy")
    if kind == "bpte":
        from bundler.api.bpte import check_is_program, write_bpte
        from mobile_runtime.host.jobs import plan

        check_is_program(bundle)
        written = [output if named else output / f"{Path(model).stem}.bpte"]
        job = plan(model, None, method, sample, load_library, timeout)[1]
        show_notes(write_bpte(bundle, job, written[0], run=run, folder=not named))
    elif run:
        raise click.UsageError("--run is for a .bpte, as other formats hold only the inputs.")
    else:
        written = extract.extract(bundle, output, kind, method, sample)
    for path in written:
        click.echo(printable(path))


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
    from bundler.api import bundle, save
    from bundler.reports import contents
    from mobile_runtime.formats import is_executorch
    from mobile_runtime.host.jobs import check_model

    check_model(model)
    save.check_output(output, executorch=is_executorch(model))
    if load_library:
        from mobile_runtime.worker.engines.torchscript import load_libraries

        load_libraries(load_library)
    before = os.path.getsize(model)
    save.save(bundle.strip(model), output)
    click.echo(contents.written(output, os.path.getsize(output), before))
