"""Reads text files, however an editor or a spreadsheet saved them."""

import collections
import contextlib
import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bundler.sources.depth import TOO_DEEP, is_shallow, shallow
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


def read_json(text: str) -> Any:
    def without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in collections.Counter(key for key, _ in pairs).items():
            if count > 1:
                raise FormatError(f"It has the key {key!r} twice. Remove one.")
        return dict(pairs)

    try:
        return shallow(json.loads(text, object_pairs_hook=without_duplicates))
    except json.JSONDecodeError as error:
        raise FormatError(
            f"It is not valid JSON: {error.msg.lower()} at line {error.lineno}, column "
            f"{error.colno}. Fix it there; comments and trailing commas are not allowed."
        ) from error
    except FormatError:
        raise
    except ValueError:
        raise FormatError(
            "It has an integer of thousands of digits. Write it as a float."
        ) from None
    except RecursionError:
        raise FormatError(TOO_DEEP) from None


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
