"""Reads text files, however an editor or a spreadsheet saved them."""

import contextlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bundler.sources.depth import TOO_DEEP, is_shallow
from bundler.sources.numbers import read_json
from inflaters.errors import Error, FormatError
from mobile_runtime.support import decode, read_bytes


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's path in front of any error's message."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{path}: {error}") from error


def read_text(path: Path) -> str:
    data = read_bytes(path)
    with naming(path):
        return decode(data)


def read_json_object(path: Path) -> dict[str, Any]:
    content = read_text(path)
    with naming(path):
        settings = read_json(content)
        if not isinstance(settings, dict):
            raise FormatError("It is not a JSON object. Download it again.")
    return settings


def parse_toml(content: str, path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        hint = (
            "Check that line for curly quotes and no-break spaces. Put text in straight quotes, "
            "and write Windows paths with forward slashes."
        )
        raise FormatError(f"{path}: It is not valid TOML: {error}. {hint}") from error
    if not is_shallow(document):
        raise FormatError(f"{path}: {TOO_DEEP}")
    return document
