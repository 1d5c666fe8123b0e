"""From the flags of `add` and `convert` to their work, and from its result to the terminal."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from bundler.api import inspect
from bundler.api.save import check_output
from bundler.cli.common import show, show_notes
from bundler.reports import contents
from bundler.sources.options import validated
from bundler.sources.screening import screen
from bundler.sources.spec import Checks, SampleEntry, read_spec
from bundler.sources.starter import starter_spec
from bundler.support.progress import progress_bar
from bundler.support.text import printable
from mobile_runtime.formats import open_container
from mobile_runtime.formats.bundles import BundleFile, find_bundle
from mobile_runtime.formats.traits import Precision, Signature, signatures
from mobile_runtime.host.jobs import check_model, is_companion
from mobile_runtime.manifest.model import Key
from mobile_runtime.support.extras import require_executorch
from mobile_runtime.support.files import is_same_file
from mobile_runtime.support.wording import counted


def run_add(
    model: str, output: str | None, spec: Path | None, as_json: bool, flags: dict[str, Any]
) -> None:
    check_model(model)
    own, source = find_bundle(model), flags["source"]
    executorch, methods = own.format == "executorch", _signatures(own)
    entries = _entries(methods, spec, flags)
    if not entries and (flags["name"] or flags["note"]) is not None:
        raise click.UsageError("--name and --note describe a new sample. Pass --input or --method.")
    if flags["expect"] == "none" and flags["record"]:
        raise click.UsageError("--record runs the model, and --expect none does not. Drop one.")
    revising = flags["record"] or (not entries and _checks(flags) != Checks())
    if revising and not source and (flags["replace"] or flags["companion"] or not own.size):
        raise click.UsageError("Those flags need samples. Pass --input, --spec or --from.")
    if not entries and not source and not revising:
        if as_json:
            raise click.UsageError("Without an input, add prints a spec. Leave out --json.")
        click.echo(starter_spec(list(methods.values()), ".pte" if executorch else ".ptl"))
        if output:
            raise click.UsageError(f"{output} was not written: pass --input or --spec.")
        return
    if output is None:
        raise click.UsageError("Name the file to write with -o, such as -o model.ptl.")
    check_output(output, executorch=executorch)
    if flags["companion"] and os.path.exists(output):
        _check_replaces_companion(output, meant=bool(source or flags["replace"]))
    carried, floats = find_bundle(source) if source else None, _floats(own)
    screen(entries, methods, floats)
    from bundler.api import add  # only now, as it loads torch

    before = 0 if flags["companion"] else os.path.getsize(model)
    request = add.Request(
        own,
        output,
        entries,
        carried,
        Checks() if entries else _checks(flags),
        floats=floats,
        record=flags["record"],
        replace=flags["replace"] or bool(source and is_same_file(source, model)),
        companion=flags["companion"],
        libraries=flags["load_library"],
        timeout=flags["timeout"],
    )
    with progress_bar(None) as progress:
        added, notes = add.add(request, progress)
    report_addition(output, added, notes, before, as_json)


def _check_replaces_companion(path: str, *, meant: bool) -> None:
    if os.path.getsize(path) and not is_companion(path):
        raise click.UsageError(f"{path} is no companion, and would be lost. Name another file.")
    if not meant:
        raise click.UsageError(
            f"{path} exists. Pass --from {path} to add to it, or --replace to start afresh."
        )


def _signatures(model: BundleFile) -> dict[str, Signature]:
    """A .pte keeps no names of arguments, but its bundle may."""
    with open_container(model.path) as container:
        names = {method.name: method.argument_names for method in model.manifest.methods}
        return {signature.name: signature for signature in signatures(container, names)}


def _floats(model: BundleFile) -> str:
    """The dtype that the model takes its floats in, as far as its file tells."""
    taken = [spec.dtype for method in model.manifest.methods for spec in method.input_specs]
    dtypes = (*taken, *Precision.of_file(model.path).floats)
    return next((dtype for dtype in dtypes if "float" in dtype), "float32")


def run_convert(model: str, output: str, as_json: bool, flags: dict[str, Any]) -> None:
    check_model(model)
    check_output(output, executorch=True)
    checks = _checks(flags)
    require_executorch("Converting")
    bundle = find_bundle(model)  # refuses a damaged one before torch loads
    with progress_bar(None) as progress:
        progress("Loading")
        from bundler.api.convert import convert

        carried, notes = convert(
            bundle, output, checks, flags["load_library"], flags["timeout"], progress
        )
    report_addition(output, carried, notes, os.path.getsize(model), as_json, against=model)


def _checks(flags: dict[str, Any]) -> Checks:
    return validated({key: flags.get(key) for key in Checks.__struct_fields__}, Checks, "add")


def report_addition(
    output: str,
    added: list[Key],
    notes: list[str],
    before: int,
    as_json: bool,
    against: str = "",
) -> None:
    show_notes(notes)
    result = inspect.inspect(find_bundle(output))
    show(result, lambda result: contents.addition_lines(result, added, before), as_json)
    if against and not as_json:
        click.echo(f"Verified {counted(len(added), 'sample')} against {printable(against)}.")


def _entries(
    methods: Mapping[str, Signature], spec: Path | None, flags: dict[str, Any]
) -> list[tuple[SampleEntry, Path]]:
    given = {key: flags[key] for key in SampleEntry.__struct_fields__ if flags.get(key) is not None}
    typed = validated({**given, "inputs": []}, SampleEntry, "add")
    entries = []
    if spec:  # flags win over the spec
        entries = [(replace(entry, **typed.over(entry)), spec.parent) for entry in read_spec(spec)]
    if flags["inputs"] or (flags["method"] and not spec):
        parameters = methods[typed.method].parameters if typed.method in methods else ()
        known = {parameter.name for parameter in parameters}
        for text in flags["inputs"]:
            key, equals, value = text.partition("=")
            if equals and key in typed.kwargs:
                raise click.UsageError(f"There are two inputs for {key}. Remove one.")
            if equals and key in known:
                typed.kwargs[key] = value
            elif isinstance(typed.inputs, list):
                typed.inputs.append(text)
        entries.append((typed, Path()))
    elif spec and any(flags[key] for key in ("method", "name", "note")):
        raise click.UsageError("--method, --name and --note go with --input. A spec has its own.")
    return entries
