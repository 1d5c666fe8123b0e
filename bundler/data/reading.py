"""Opens whatever was given as a data set, and makes a sample of its first example."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bundler.data.classes import Classes, read_classes
from bundler.data.loaders import read_loader
from bundler.data.models import contestant
from bundler.data.specs import read_data_spec
from bundler.support.samples import Sample
from bundler.support.scenarios import Generation, Scenario
from bundler.targets.draft import Draft
from bundler.targets.table import kind_of
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.packing import Packer
from inflaters.wrappers import exact
from mobile_runtime.data import DataSet, Example, Window
from mobile_runtime.formats import ModelInfo
from mobile_runtime.manifest import CheckOptions
from mobile_runtime.support import PathLike, as_path

_SAMPLE = "data"  # the name of the sample that is timed
_PROMPT, _GENERATED = 32, 8  # tokens, at most


def read_data(
    data: Any,
    models: Sequence[ModelInfo],
    method: str | None,
    checks: tuple[str, ...],
    classes: PathLike | Sequence[str] | None,
) -> tuple[DataSet, Example | Window]:
    """Return the data set and its first item. The baseline is the first of the models."""
    names = None if classes is None else _classes(classes)
    if isinstance(data, str | os.PathLike):
        found = read_data_spec(as_path(data), models, method, checks, names)
    else:
        found = read_loader(data, models[0], method or "forward", checks, names or Classes())
    items = iter(found.items)
    first = next(items, None)
    if first is None:
        raise InvalidValueError("The data set has no examples. An iterator can be read only once.")
    found.items = itertools.chain([first], items)
    return found, first


def write_companion(model: ModelInfo, item: Example | Window, stem: Path) -> Path:
    """Write a companion file with one sample, so that a model without any can be timed."""
    draft = Draft(kind_of(model).for_file(model, True), Packer(None))
    if isinstance(item, Window):
        half = len(item.tokens) // 2
        call = Generation(
            item.tokens[: min(half, _PROMPT)], min(half, _GENERATED), item.method or "forward"
        )
        draft.add_scenario(Scenario([call], name=_SAMPLE), CheckOptions())
    else:
        given = contestant(model).fitted(item)
        if isinstance(given, Mapping):
            sample = Sample((), {name: exact(x) for name, x in given.items()}, name=_SAMPLE)
        else:
            sample = Sample([exact(x) for x in given], name=_SAMPLE)
        draft.add(item.method, [sample])
    path = stem.with_suffix(kind_of(model).phone_suffix)
    # A companion marks every method as stateful, which would reload this model needlessly.
    manifest, changes_state = draft.manifest(), contestant(model).changes_state
    methods = tuple(replace(x, stateful=changes_state(x.name)) for x in manifest.methods)
    draft.target.write(replace(manifest, methods=methods), path)
    return path


def _classes(given: PathLike | Sequence[str]) -> Classes:
    if isinstance(given, str | os.PathLike):
        return read_classes(as_path(given))
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise InvalidTypeError(f"classes takes a list of names, or a file, not {given!r:.60}.")
    return Classes(given, "classes")
