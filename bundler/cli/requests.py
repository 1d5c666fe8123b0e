"""From the flags of `add` and `convert` to their work, and from its result to the terminal."""

import os
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from bundler import inspection
from bundler.cli.common import show
from bundler.progress import progress
from bundler.reports import contents
from bundler.reports.text import printable
from bundler.saving import check_output
from bundler.sources.options import validated
from bundler.sources.spec import Checks, Entry, read_spec
from bundler.sources.starter import starter_spec
from mobile_runtime.bundles import find_bundle
from mobile_runtime.containers import is_executorch, open_container
from mobile_runtime.extras import require_executorch
from mobile_runtime.planning import check_model
from mobile_runtime.traits import signatures
from mobile_runtime.wording import counted


def run_add(
    model: str, output: str | None, spec: Path | None, as_json: bool, flags: dict[str, Any]
) -> None:
    check_model(model)
    executorch, source = is_executorch(model), flags["samples"]
    entries = _entries(model, spec, flags)
    described = ("name", "note") if source else ("name", "note", *Checks.__struct_fields__)
    if not entries and any(flags[key] is not None for key in described):
        raise click.UsageError(
            "Those flags describe new samples. Pass --input, --method or --spec."
        )
    if not entries and not flags["samples"]:
        if as_json:
            raise click.UsageError("Without an input, add prints a spec. Leave out --json.")
        with open_container(model) as container:
            click.echo(starter_spec(signatures(container), ".pte" if executorch else ".ptl"))
        if output:
            raise click.UsageError(f"{output} was not written: pass --input or --spec.")
        return
    if output is None:
        raise click.UsageError("Name the file to write with -o, such as -o model.ptl.")
    check_output(output, executorch=executorch)
    if flags["companion"] and os.path.exists(output) and os.path.samefile(model, output):
        raise click.UsageError("The companion would overwrite the model. Name another file.")
    if flags["companion"] and os.path.exists(output) and not (flags["samples"] or flags["replace"]):
        raise click.UsageError(
            f"{output} exists. Pass --from {output} to add to it, or --replace to start afresh."
        )
    carried = find_bundle(source) if source else None
    if not flags["replace"]:
        find_bundle(model)  # refuse a damaged one before torch has taken its seconds to load
    from bundler import adding

    before = 0 if flags["companion"] else os.path.getsize(model)
    request = adding.Request(
        model,
        output,
        entries,
        carried,
        Checks() if entries else _checks(flags),
        replace=flags["replace"],
        companion=flags["companion"],
        libraries=flags["load_library"],
        timeout=flags["timeout"],
    )
    with progress(None) as step:
        added, notes = adding.add(request, step)
    report_addition(output, added, notes, before, as_json)


def run_convert(model: str, output: str, as_json: bool, flags: dict[str, Any]) -> None:
    check_model(model)
    check_output(output, executorch=True)
    checks = _checks(flags)
    require_executorch("Converting")
    find_bundle(model)  # as in `run_add`
    with progress(None) as step:
        step("Loading")
        from bundler.converting import convert

        carried, notes = convert(model, output, checks, flags["timeout"], step)
    report_addition(output, carried, notes, os.path.getsize(model), as_json, against=model)


def _checks(flags: dict[str, Any]) -> Checks:
    return validated({key: flags.get(key) for key in Checks.__struct_fields__}, Checks, "add")


def report_addition(
    output: str,
    added: list[tuple[str, int]],
    notes: list[str],
    before: int,
    as_json: bool,
    against: str = "",
) -> None:
    for note in notes:
        click.echo(f"Note: {printable(note)}", err=True)
    result = inspection.inspect(find_bundle(output))
    show(result, lambda result: contents.addition_lines(result, added, before), as_json)
    if against and not as_json:
        click.echo(f"Verified {counted(len(added), 'sample')} against {printable(against)}.")


def _entries(model: str, spec: Path | None, flags: dict[str, Any]) -> list[tuple[Entry, Path]]:
    given = {key: flags[key] for key in Entry.__struct_fields__ if flags.get(key) is not None}
    typed = validated({**given, "inputs": []}, Entry, "add")
    entries = []
    if spec:  # flags win over the spec
        entries = [(replace(entry, **typed.over(entry)), spec.parent) for entry in read_spec(spec)]
    if flags["inputs"] or (flags["method"] and not spec):
        with open_container(model) as container:
            methods = {signature.name: signature for signature in signatures(container)}
        known = (
            [p.name for p in methods[typed.method].parameters] if typed.method in methods else []
        )
        known += (
            find_bundle(model).manifest.method(typed.method).argument_names
        )  # a .pte lacks them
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
