"""Reads results that were saved as JSON."""

import contextlib
import os
import re
from collections.abc import Collection
from typing import TypeVar

import msgspec

from inflaters.errors import FormatError
from mobile_runtime.support.files import PathLike, decode, read_bytes, reading
from mobile_runtime.support.records import Record
from mobile_runtime.wire.results import VERSION, Batch, Benchmark, Verification

R = TypeVar("R", bound=Record)
BASELINE = "size baseline"  # the `kind` of that file
_BATCH = Batch.__struct_config__.tag
_REMEDY = "Save one with `model-bundler bench MODEL -o FILE.json`."


def is_saved_result(path: PathLike) -> bool:
    with reading(path) as file:
        head = decode(file.read(64), "replace")
    # A FlatBuffer opens with an offset, whose first byte may be "{", but no text follows that.
    is_json = re.match(r"\s*\{([\s -~]|$)", head) or os.fspath(path).lower().endswith(".json")
    return bool(is_json) and "\0" not in head


def saved_kind(path: PathLike) -> object:
    """Return the `kind` that a JSON file of ours states, or None for any other file."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        if is_saved_result(path):
            fields = msgspec.json.decode(decode(read_bytes(path), "replace"), type=dict)
            return fields.get("kind")
    return None


def read_saved(path: PathLike, kind: type[R], what: str, remedy: str) -> R:
    name, data = os.fspath(path), read_bytes(path)
    try:
        text = decode(data)
    except FormatError as error:
        raise FormatError(f"{name}: {error}") from None
    try:
        fields = msgspec.json.decode(text)
        version = fields.get("version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise FormatError(f"{name} has version {version}. Upgrade model-bundler.")
        found = fields.get("kind") if isinstance(fields, dict) else None
        if isinstance(found, str) and found != kind.__struct_config__.tag:
            raise FormatError(f"{name} is not {what}, but of the kind {found!r:.40}. {remedy}")
        return msgspec.convert(fields, kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(f"{name} is not {what} ({error}). {remedy}") from error


def read_benchmark(path: PathLike, allowed: Collection[str] = ()) -> Benchmark:
    if saved_kind(path) == _BATCH:
        raise FormatError(f"{os.fspath(path)} is a batch of models, not one's result. {_REMEDY}")
    result = read_saved(path, Benchmark, "a benchmark's result", _REMEDY)
    _check_times(path, result)
    return result.judged(allowed)


def read_benchmarks(path: PathLike, allowed: Collection[str] = ()) -> Benchmark | Batch:
    """Read what `bench` saved, for one model or for several."""
    if saved_kind(path) != _BATCH:
        return read_benchmark(path, allowed)
    batch = read_saved(path, Batch, "a benchmark's result", _REMEDY)
    if not (batch.models or batch.failures):
        raise FormatError(f"{os.fspath(path)} has no models. {_REMEDY}")
    models: list[Verification | Benchmark] = []
    for result in batch.models:
        if not isinstance(result, Benchmark):
            raise FormatError(f"{os.fspath(path)} is a result of verify, with no times. {_REMEDY}")
        _check_times(path, result)
        models.append(result.judged(allowed))
    return Batch.of(models, batch.failures)


def _check_times(path: PathLike, result: Benchmark) -> None:
    for row in result.results:
        if not row.processes or not all(p.times_us and min(p.times_us) > 0 for p in row.processes):
            raise FormatError(f"{os.fspath(path)} lacks the raw times of {row.method}. {_REMEDY}")
