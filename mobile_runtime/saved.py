"""Results that were saved as JSON, read back."""

import os

import msgspec

from inflaters.errors import FormatError
from mobile_runtime.files import PathLike, reading
from mobile_runtime.results import VERSION, Benchmark


def _text(data: bytes) -> str:
    """PowerShell's > writes UTF-16."""
    return data.decode(
        "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
    )


def is_saved_result(path: PathLike) -> bool:
    with reading(path) as file:
        head = file.read(64)
    return head[4:8] != b"PTMF" and _text(head).lstrip().startswith("{")


def read_benchmark(path: PathLike) -> Benchmark:
    name, remedy = os.fspath(path), "Save one with `model-bundler bench MODEL -o FILE.json`."
    with reading(path) as file:
        text = _text(file.read())
    try:
        fields = msgspec.json.decode(text)
        if (
            isinstance(fields, dict)
            and isinstance(fields.get("version"), int)
            and fields["version"] > VERSION
        ):
            raise FormatError(f"{name} has version {fields['version']}. Upgrade model-bundler.")
        result = msgspec.convert(fields, Benchmark)
    except msgspec.DecodeError as error:
        raise FormatError(f"{name} is not a benchmark's result ({error}). {remedy}") from error
    for row in result.results:
        if not row.processes or not all(p.times_us and min(p.times_us) > 0 for p in row.processes):
            raise FormatError(f"{name} lacks the raw times of {row.method}. {remedy}")
    return result
