"""Turns the flags of `add` into an `Addition`, and refuses those that do not go together."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from bundler.api.add import add
from bundler.api.addition import Addition
from bundler.cli.additions import check_settings, report_addition, reporting_failure, typed_flags
from bundler.size.allowed import Allowed
from bundler.sources.options import validated
from bundler.sources.spec import (
    CheckSettings,
    Entry,
    SampleEntry,
    ScenarioEntry,
    checked_entry,
    read_spec,
)
from bundler.sources.starter import starter_spec
from bundler.support.progress import progress_bar
from bundler.targets.table import check_output, kind_of, spare_companion
from mobile_runtime.formats import ModelInfo, Signature, bundle_of, is_companion
from mobile_runtime.support import is_same_file
from mobile_runtime.verdicts import parse_allowed


def run_add(
    model: ModelInfo, output: str | None, spec: Path | None, as_json: bool, flags: dict[str, Any]
) -> None:
    model.check_is_model()
    own, source, checks = model.bundle, flags["source"], check_settings(flags)
    entries = entries_of(model.signatures, spec, flags)
    if not entries and (flags["name"] or flags["note"]) is not None:
        raise click.UsageError("--name and --note describe a new sample. Pass --input or --method.")
    if flags["expect"] == "none" and flags["record"]:
        raise click.UsageError("--record runs the model, and --expect none does not. Drop one.")
    runtime = flags["app"], flags["ops_allowed"]
    rewriting = any(runtime) or flags["self_test"] is not None or bool(flags["ptd"])
    revising = not entries and (flags["record"] or rewriting or checks != CheckSettings())
    if revising and not source and (flags["replace"] or flags["companion"] or not own.size):
        raise click.UsageError("Those flags need samples. Pass --input, --spec or --from.")
    if not entries and not source and not revising:
        if as_json:
            raise click.UsageError("Without an input, add prints a spec. Leave out --json.")
        click.echo(starter_spec(model, kind_of(model).phone_suffix))
        if output:
            raise click.UsageError(f"{output} was not written: pass --input or --spec.")
        return
    if output is None:
        raise click.UsageError("Name the file to write with -o, such as -o model.ptl.")
    check_output(output, kind_of(model))
    if flags["companion"] and os.path.exists(output):
        _check_replaces_companion(output, meant=bool(source or flags["replace"]))
    elif not flags["replace"]:
        spare_companion(
            output,
            f"Pass --companion --from {output} to add to it, or --replace if that is intended.",
        )
    from_itself = bool(source) and is_same_file(source, model.path)
    addition = Addition(
        model,
        output,
        entries,
        own if from_itself else bundle_of(source) if source else None,
        CheckSettings() if entries else checks,
        record=flags["record"],
        record_over_output=flags["record"],
        replace=flags["replace"] or from_itself,
        replace_output=flags["replace"],
        companion=flags["companion"],
        keep_debug=flags["keep_debug"],
        self_test=flags["self_test"],
        allowed=Allowed(*runtime) if any(runtime) else None,
        allow=parse_allowed(flags["allow"]),
        libraries=flags["load_library"],
        timeout=flags["timeout"],
    )
    with progress_bar(None) as progress, reporting_failure(model.path, as_json):
        added = add(addition, progress)
    report_addition(output, added, 0 if flags["companion"] else model.size, as_json)


def _check_replaces_companion(path: str, *, meant: bool) -> None:
    if os.path.getsize(path) and not is_companion(path):
        raise click.UsageError(
            f"{path} is not a companion file, and would be lost. Name another file."
        )
    if not meant:
        raise click.UsageError(
            f"{path} exists. Pass --from {path} to add to it, or --replace to start again."
        )


def entries_of(
    methods: Mapping[str, Signature], spec: Path | None, flags: dict[str, Any]
) -> list[tuple[Entry, Path]]:
    given: dict[str, Any] = typed_flags(flags, ScenarioEntry) | {"inputs": []}
    if "state" in given:
        given["state"] = dict(map(_state, given["state"]))
    is_scenario = not given.keys() <= set(SampleEntry.__struct_fields__)
    kind: Any = ScenarioEntry if is_scenario else SampleEntry
    typed = checked_entry(validated(given, kind, "add"))
    entries: list[tuple[Entry, Path]] = []
    if spec:  # flags win over the spec
        entries = [(replace(entry, **typed.over(entry)), spec.parent) for entry in read_spec(spec)]
    if flags["inputs"] or is_scenario or (flags["method"] and not spec):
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


def _state(text: str) -> tuple[str, list[int | str]]:
    argument, equals, keys = text.partition("=")
    if not equals:
        raise click.UsageError(f"Write --state as in hidden=1 or cache=1.keys, not {text!r}.")
    return argument, [int(key) if key.isdecimal() else key for key in keys.split(".") if key]
