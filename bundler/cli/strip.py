"""The command `strip`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from bundler.cli.batches import model_paths, models_argument
from bundler.cli.common import Command, library_option, show_notes
from bundler.cli.option_groups import COMMON
from bundler.support.patterns import expand, is_pattern
from inflaters.errors import Error, InvalidValueError
from mobile_runtime.support import MODEL_SUFFIXES, make_folder
from mobile_runtime.verdicts import BAD_INPUT


@click.command(cls=Command, groups={COMMON: "--output --replace"})
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="The .ptl, .pt or .pte to write, which may be MODEL. For several models, a folder.",
)
@click.option("--method", metavar="NAME", help="Remove only this method's samples.")
@click.option("--sample", metavar="NAME", help="Remove only this sample, by name or index.")
@click.option(
    "--samples",
    metavar="FILE",
    help="Remove samples from this companion file instead, and write the rest to -o.",
)
@click.option(
    "--replace",
    is_flag=True,
    help="Overwrite the output even if it is another model whose samples would be lost.",
)
@library_option
@models_argument
def strip(model: tuple[str, ...], output: str, **options: Any) -> None:
    """Remove the samples from a model, for release.

    This also removes inputs that torch.utils.bundled_inputs added. --sample and --method remove
    only some samples.

    \b
    Examples:
      model-bundler strip model.pte -o release.pte
      model-bundler strip "models/*.pte" -o release/
      model-bundler strip model.pte --sample cat -o model.pte
    """
    several = len(model) > 1 or (is_pattern(model[0]) and not os.path.exists(model[0]))
    if not several and not output.endswith(("/", os.sep)) and not os.path.isdir(output):
        _strip_one(model[0], output, **options)
        return
    if several and options["samples"]:
        raise click.UsageError("--samples is for one model at a time.")
    failed = False
    for place, path in _places(model_paths(model), Path(output)).items():
        try:
            _strip_one(path, str(place), **options)
        except Error as error:  # which must not hide the others
            click.echo(f"Error: {error}", err=True)
            failed = True
    if failed:
        sys.exit(BAD_INPUT)


def _places(paths: list[str], folder: Path) -> dict[Path, str]:
    """Create the output folder, and return each model's path by the file to write for it."""
    if folder.suffix.lower() in MODEL_SUFFIXES and not folder.is_dir():
        raise InvalidValueError(f"For several models, -o names a folder, and not {folder}.")
    by_name: dict[str, str] = {}
    for path in paths:
        if is_pattern(path) and not os.path.exists(path):
            expand(path, Path())  # to say that it matches nothing
        if (first := by_name.setdefault(Path(path).name.casefold(), path)) != path:
            raise InvalidValueError(
                f"{first} and {path} would both be written to {folder / Path(path).name}. "
                "Strip them into different folders."
            )
    make_folder(folder)
    return {folder / Path(path).name: path for path in paths}


def _strip_one(
    path: str,
    output: str,
    *,
    method: str | None,
    sample: str | None,
    samples: str | None,
    replace: bool,
    load_library: tuple[str, ...],
) -> None:
    from bundler.api.strip import refuse_companion, strip_file
    from bundler.cli.model_output import taking_turns
    from bundler.reports import contents
    from mobile_runtime.formats import is_companion
    from mobile_runtime.host import open_subject

    if is_companion(path):
        refuse_companion(path)
    with taking_turns(output), open_subject(path, samples) as subject:
        notes = strip_file(
            subject, output, load_library, method=method, sample=sample, replace=replace
        )
    show_notes(notes)
    click.echo(contents.written(output, os.path.getsize(output), subject.source.size))
