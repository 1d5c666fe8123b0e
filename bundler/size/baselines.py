"""Baselines: small JSON files, meant to be committed, with the sizes of one or more models."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bundler.size.measuring import measure
from bundler.size.records import Size, Snapshot
from inflaters.errors import FormatError, NotFoundError
from mobile_runtime.support import choices, locked, relative_path, replacing
from mobile_runtime.wire import BASELINE, VERSION, Record, is_saved_result, read_saved

_REMEDY = "Save one with `model-bundler size MODEL --save-baseline FILE`."


class Baseline(Record, frozen=True, kw_only=True, tag_field="kind", tag=BASELINE):
    version: int = VERSION
    models: dict[str, Snapshot]  # by their paths from the baseline's folder


def key_of(model: Path, baseline: Path) -> str:
    return relative_path(model, baseline.absolute().parent).as_posix()


def read_baseline(path: Path) -> dict[str, Snapshot]:
    models = read_saved(path, Baseline, "a size baseline", _REMEDY).models
    for name, size in models.items():
        if sum(size.parts.values()) != size.total:
            raise FormatError(f"In {path}, the parts of {name} do not add up. {_REMEDY}")
    return models


@dataclass(frozen=True)
class Earlier:
    """A model's baseline size, and where it comes from."""

    size: Snapshot
    name: str  # for messages
    path: Path | None = None  # of the file that it comes from


def earlier(against: Path, size: Size, *, any_name: bool) -> Earlier:
    """Return the model's earlier size, from an older model or from a baseline file.

    With `any_name`, a baseline's only model serves even if it has another name.
    """
    if not is_saved_result(against):
        wanted = {"download": size.download is not None, "stripped": size.stripped is not None}
        return Earlier(measure(against, **wanted), str(against), against)
    models, key = read_baseline(against), key_of(Path(size.model), against)
    if key in models:
        return Earlier(models[key], str(against), against)
    if any_name and len(models) == 1:
        ((name, only),) = models.items()
        return Earlier(only, f"{name} in {against}", against)
    raise NotFoundError(
        f"{against} has no sizes for {key}. {choices(key, models)} Add it with --save-baseline."
    )


def save_baseline(path: Path, sizes: Mapping[str, Snapshot], *, prune: bool = False) -> list[str]:
    """Add `sizes` to the baseline, keeping its other models. No other file is overwritten.

    With `prune`, drop the models whose files are gone, and return their keys.
    """
    plain = msgspec.convert(msgspec.to_builtins(sizes), dict[str, Snapshot])
    with locked(path):
        kept = read_baseline(path) if path.is_file() and path.stat().st_size else {}
        gone = [key for key in kept if prune and key not in plain and _is_gone(key, path)]
        kept = {key: size for key, size in kept.items() if key not in gone}
        baseline = Baseline(models=dict(sorted((kept | plain).items())))
        with replacing(path) as file:
            file.write(f"{baseline.to_json()}\n".encode())
    return gone


def _is_gone(key: str, baseline: Path) -> bool:
    """Return whether a baseline entry's file no longer exists.

    The pytest plugin stores an in-memory model as FILE::TEST, which stays as long as FILE does.
    """
    names = (key, key.partition("::")[0])
    return not any(os.path.exists(os.path.abspath(baseline.parent / name)) for name in names)
