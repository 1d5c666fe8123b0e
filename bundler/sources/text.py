"""Text files, however an editor or a spreadsheet saved them."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from inflaters.errors import FormatError
from mobile_runtime.files import reading

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str | None:
    """With plain line ends, or None if `data` is not Unicode."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    with reading(path) as file:
        return file.read()


def read_text(path: Path) -> str:
    content = decode(read_bytes(path))
    if content is None:
        raise FormatError(f"{path}: It is not UTF-8. Save it with that encoding.")
    return content


def read_toml(path: Path) -> dict[str, Any]:
    content = read_text(path)
    try:
        return tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        hint = "Text needs straight quotes, and Windows paths single ones or forward slashes."
        raise FormatError(f"{path}: It is not valid TOML: {error}. {hint}") from error
