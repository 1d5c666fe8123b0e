"""The command `extract`."""

from pathlib import Path
from typing import Literal

import click

from bundler.cli.common import (
    Command,
    model_argument,
    samples_option,
    selection_options,
    show_notes,
    worker_options,
)
from bundler.cli.option_groups import COMMON


@click.command(cls=Command, groups={COMMON: "--output --format --run"})
@click.option(
    "-o", "--output", type=Path, required=True, help="The folder, .bpte or .pte to write."
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["npy", "safetensors", "raw", "bpte"]),
    help="The file format. raw writes each tensor's bytes to a .bin file.  [default: npy, or bpte "
    "if -o ends in .bpte]",
)
@click.option(
    "--run", is_flag=True, help="For a .bpte: run the model, to include its full outputs."
)
@samples_option
@selection_options
@worker_options
@model_argument
def extract(
    model: str,
    output: Path,
    kind: Literal["npy", "safetensors", "raw", "bpte"] | None,
    run: bool,
    samples: str | None,
    method: str | None,
    sample: str | None,
    load_library: tuple[str, ...],
    timeout: float,
) -> None:
    """Write a model's samples to files.

    -o FOLDER writes each input tensor, with a PNG for those that look like images. -o NAME.bpte
    writes an ExecuTorch BundledProgram. -o NAME.pte writes a program whose forward() runs the
    self-test.

    \b
    Examples:
      model-bundler extract model.pte -o samples
      model-bundler extract model.pte --sample cat --format safetensors -o samples
      model-bundler extract model.pte --run -o model.bpte
      model-bundler extract release.pte --samples samples.pte -o test.pte
    """
    from bundler.api.bpte import bpte_job, write_bpte
    from bundler.api.extract import extract
    from bundler.support.text import printable
    from mobile_runtime.formats import open_model

    if output.suffix.lower() == ".pte":
        from bundler.api.self_test_program import write_test_program

        if kind or run or method or sample:
            raise click.UsageError(
                "A test program has all the samples. Leave out --format, --run, --method and "
                "--sample, or name a folder."
            )
        with open_model(model) as info, open_model(samples or model) as source:
            show_notes(write_test_program(info, source if samples else info, output))
        click.echo(printable(output))
        return
    if samples:
        raise click.UsageError("--samples is for a .pte. For files, name the companion as MODEL.")
    named = output.suffix.lower() == ".bpte"
    kind = kind or ("bpte" if named else "npy")
    with open_model(model) as info:
        if kind == "bpte":
            written = [output if named else output / f"{Path(model).stem}.bpte"]
            job = bpte_job(info, method, sample, load_library, timeout)
            show_notes(write_bpte(job, written[0], run=run, folder=not named))
        elif run:
            raise click.UsageError("--run is for a .bpte, as other formats hold only the inputs.")
        else:
            written = extract(info.bundle, output, kind, method, sample)
    for path in written:
        click.echo(printable(path))
