"""Results that were saved as JSON, read back."""

import os
from typing import TypeVar

import msgspec

from inflaters.errors import FormatError
from mobile_runtime.files import PathLike, reading
from mobile_runtime.results import VERSION, Benchmark, Record

R = TypeVar("R", bound=Record)


def _text(data: bytes) -> str:
    """PowerShell's > writes UTF-16."""
    return data.decode(
        "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
    )


def is_saved_result(path: PathLike) -> bool:
    with reading(path) as file:
        head = file.read(64)
    return head[4:8] not in (b"PTMF", b"ET12") and _text(head).lstrip().startswith("{")


def read_saved(path: PathLike, kind: type[R], what: str, remedy: str) -> R:
    name = os.fspath(path)
    with reading(path) as file:
        text = _text(file.read())
    try:
        fields = msgspec.json.decode(text)
        version = fields.get("version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise FormatError(f"{name} has version {version}. Upgrade model-bundler.")
        return msgspec.convert(fields, kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(f"{name} is not {what} ({error}). {remedy}") from error


def read_benchmark(path: PathLike) -> Benchmark:
    name, remedy = os.fspath(path), "Save one with `model-bundler bench MODEL -o FILE.json`."
    result = read_saved(path, Benchmark, "a benchmark's result", remedy)
    for row in result.results:
        if not row.processes or not all(p.times_us and min(p.times_us) > 0 for p in row.processes):
            raise FormatError(f"{name} lacks the raw times of {row.method}. {remedy}")
    return result
