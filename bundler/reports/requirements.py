"""The "Needs:" line of `inspect` and `size`, with the oldest runtime that can load a file."""

from collections.abc import Iterator

from mobile_runtime.formats import MODEL_FORMATS


def requirement_lines(
    format_name: str, bytecode_version: int | None, oldest_runtime: str | None
) -> Iterator[str]:
    if oldest_runtime:
        runtime = "lite" if bytecode_version else MODEL_FORMATS[format_name].runtime
        bytecode = f"bytecode {bytecode_version}, " if bytecode_version else ""
        yield f"Needs: {bytecode}{runtime} {oldest_runtime} or newer."
