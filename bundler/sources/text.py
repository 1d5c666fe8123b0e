"""Reads text files, however an editor or a spreadsheet saved them."""

import tomllib
from pathlib import Path
from typing import Any

from bundler.sources.depth import TOO_DEEP, is_shallow
from inflaters.errors import FormatError
from mobile_runtime.support.files import encoding_of, read_bytes


def decode(data: bytes) -> str | None:
    """Return the text with plain line ends, or None if `data` is not Unicode."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    content = decode(read_bytes(path))
    if content is None:
        raise FormatError(f"{path}: It is not UTF-8. Save it with that encoding.")
    return content


def parse_toml(content: str, path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        hint = "Text needs straight quotes, and Windows paths single ones or forward slashes."
        raise FormatError(f"{path}: It is not valid TOML: {error}. {hint}") from error
    if not is_shallow(document):
        raise FormatError(f"{path}: {TOO_DEEP}")
    return document
