"""The one-line notation for an input, such as cat.jpg,resize=224 or randn:1x3x8x8."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bundler.sources.templates import TEMPLATES
from bundler.sources.text import read_json
from bundler.sources.tokens import TokenOptions
from inflaters.errors import Error, InvalidValueError

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)", re.ASCII | re.IGNORECASE)


def parse_input(text: str, folder: Path, place: str) -> Any:
    """Return what a spec would hold for `text`: a list, a dict, or a source with its options."""
    if is_file(folder, text):
        return {"file": text}
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        return within(place, text, lambda: read_json(text))
    # A sentence may hold anything, so after text= only its own keys end it.
    keys = "|".join(TokenOptions.__struct_fields__) if ",text=" in text else r"[\w-]+"
    source, *pairs = re.split(rf",\s*({keys})=", text)
    options = dict(zip(pairs[::2], pairs[1::2], strict=True))
    if len(options) * 2 != len(pairs):
        raise InvalidValueError(f"{place} ({text}): an option is set twice. Remove one.")
    if not is_file(folder, source):
        if source.startswith("[") and source.endswith("]"):
            return {"values": within(place, text, lambda: read_json(source)), **options}
        if not isinstance(parse_scalar(source), str):
            return {"values": parse_scalar(source), **options}
        if re.match(r"[a-zA-Z]{2,}:(?![/\\])", source) or source in TEMPLATES:
            return {"template": source, **options}
    return {"file": source, **options}


def parse_scalar(text: str) -> bool | int | float | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _NUMBER.fullmatch(text):
        return int(text) if re.fullmatch(r"[-+]?\d{1,999}", text) else float(text)
    return text


def is_file(folder: Path, name: str) -> bool:
    try:
        return (folder / name).is_file()
    except (OSError, ValueError):
        return False


def within(place: str, source: str, read: Callable[[], Any]) -> Any:
    """Call `read`, and put the input's place and source in front of any error's message."""
    try:
        return read()
    except Error as error:
        raise type(error)(f"{place} ({source:.80}): {error}") from error
