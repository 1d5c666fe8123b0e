"""Runs every gate and budget of a pyproject.toml."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from bundler.gate.config import GateConfig
from bundler.gate.pairing import models_of, pairs_of
from bundler.gate.records import Gate, GatedModel
from bundler.gate.references import InCommit, Reference, existing, open_reference
from bundler.gate.verdicts import decided, judge_pair
from bundler.size.checking import judge, limits_stripped
from bundler.size.measuring import measure
from bundler.size.rules import Rule
from inflaters.errors import Error
from mobile_runtime.host import shared_imports
from mobile_runtime.support import MODEL_SUFFIXES, Progress, counted
from mobile_runtime.verdicts import reason


def run_gates(
    path: Path, configs: Sequence[GateConfig], rules: Sequence[Rule], progress: Progress
) -> Gate:
    rows, notes = list[GatedModel](), list[str]()
    with shared_imports(), tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        scratches = [Path(folder, f"gate{number}") for number in range(len(configs))]
        references = list(map(open_reference, configs, scratches))  # before any slow work
        for config, reference, scratch in zip(configs, references, scratches, strict=True):
            own = list(_gated(config, reference, rules, progress))
            if isinstance(reference, InCommit):
                own = [_relabelled(row, f"{scratch}{os.sep}", f"{reference.name}:") for row in own]
            rows += own
            notes += _notes(config, reference, own)
    gated = {os.path.abspath(row.model) for row in rows if row.state != "deleted"}
    budgeted = dict.fromkeys(Path(os.path.normpath(x)) for rule in rules for x in rule.models)
    rows += [_measured(x, rules, configs) for x in budgeted if os.path.abspath(x) not in gated]
    if unmatched := [text for rule in rules for text in rule.unmatched]:
        rows.append(_config_row(path, unmatched, _allowed_by_all(configs, path)))
    notes += [*_ungated(configs), *_idle_allowances(configs, rows)]
    return Gate.of(path.as_posix(), rows, list(dict.fromkeys(notes)))


def _gated(
    config: GateConfig, reference: Reference | None, rules: Sequence[Rule], progress: Progress
) -> Iterator[GatedModel]:
    pairs = pairs_of(config, reference)
    for pair in pairs:
        progress(f"Checking {pair.path}")
        yield judge_pair(pair, config, _rules_for(pair.path, rules), progress)
    present = {pair.path for pair in pairs if pair.state != "deleted"}
    for pattern in config.patterns:
        if present.isdisjoint(existing(pattern, config.folder)):
            message = f"{config.where}: {pattern} matches no model. Fix the path, or remove it."
            path = config.folder / pattern
            yield _config_row(path, [message], config.allowed(path))


def _config_row(name: Path, unmatched: Sequence[str], allowed: frozenset[str]) -> GatedModel:
    row = GatedModel(model=name.as_posix(), state="unknown", ok=False)
    return decided(row, [reason("no-match", message) for message in unmatched], allowed)


def _allowed_by_all(configs: Sequence[GateConfig], path: Path) -> frozenset[str]:
    return frozenset.intersection(*(config.allowed(path) for config in configs))


def _idle_allowances(configs: Sequence[GateConfig], rows: Sequence[GatedModel]) -> Iterator[str]:
    for allowance in (own for config in configs for own in config.allowances):
        if allowance.pattern and not any(allowance.covers(Path(row.model)) for row in rows):
            yield f"`allow` names {allowance.pattern.as_posix()}, which is none of these models."


def _rules_for(model: Path, rules: Sequence[Rule]) -> list[Rule]:
    real = os.path.realpath(model)
    return [rule for rule in rules if real in map(os.path.realpath, rule.models)]


def _measured(model: Path, rules: Sequence[Rule], configs: Sequence[GateConfig]) -> GatedModel:
    """Check a file that has budgets and no gate, as `size` does."""
    own, allowed = _rules_for(model, rules), _allowed_by_all(configs, model)
    notes = ["No gate names it, so only its size was checked."]
    row = GatedModel(model=model.as_posix(), state="unknown", ok=False, notes=notes)
    try:
        size = judge(measure(model, stripped=limits_stripped(own)), own, None, allowed)
    except Error as error:
        return decided(row, [reason("unreadable", str(error))], allowed)
    return decided(msgspec.structs.replace(row, size=size), size.reasons, allowed)


def _relabelled(row: GatedModel, scratch: str, ref: str) -> GatedModel:
    """Return the row with the paths of temporary copies replaced by the commit's name."""

    def relabel(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: relabel(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [relabel(item) for item in value]
        return value.replace(scratch, ref) if isinstance(value, str) else value

    return msgspec.convert(relabel(msgspec.to_builtins(row)), GatedModel)


def _notes(
    config: GateConfig, reference: Reference | None, rows: Sequence[GatedModel]
) -> Iterator[str]:
    if isinstance(reference, InCommit) and reference.commit.is_checked_out:
        same = "" if reference.commit.is_current_branch else "at the commit that is "
        yield f"{reference.name} is {same}checked out, so only uncommitted changes count."
    if not config.is_timed:
        yield f"{config.where} does not limit speed, so nothing was timed. Give it max-slowdown."
    elif not config.limits_speed:
        yield f"{config.where} does not limit speed. Give it max-slowdown."
    if any(row.size and not row.size.budgets and row.state != "new" for row in rows):
        yield f"{config.where} has models with no limit on size. Give it max-growth."


def _ungated(configs: Sequence[GateConfig]) -> Iterator[str]:
    """Yield a note on models that are beside gated ones, but that no gate's pattern matches."""
    models = [(config, path) for config in configs for path in models_of(config, existing)]
    known = {path for _, path in models} | {config.companion_of(path) for config, path in models}
    known |= {x for one in configs for name in one.excluded for x in existing(name, one.folder)}
    known |= {Path(os.path.normpath(x.against)) for x in configs if isinstance(x.against, Path)}
    beside = {x for folder in {path.parent for _, path in models} for x in existing("*", folder)}
    if missed := sorted(x.as_posix() for x in beside - known if x.suffix in MODEL_SUFFIXES):
        yield f"No gate names {counted(len(missed), 'model')} beside these: {', '.join(missed)}."
