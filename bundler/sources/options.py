"""Checks users' keys and values against a schema, and suggests fixes for typos."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import msgspec

from inflaters.errors import InvalidValueError
from mobile_runtime.support import choices

Positive = Annotated[int, msgspec.Meta(ge=1)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Positive | list[int] | str  # 224, [480, 640] or "480x640"
S = TypeVar("S", bound=msgspec.Struct)


class TensorOptions(msgspec.Struct, kw_only=True):
    """The options that every kind of input file takes."""

    dtype: str | None = None
    shape: int | list[int] | str | None = None
    memory_format: str | None = None
    like: bool = False  # whether to store noise with the same statistics, in place of the values


@dataclass
class Context:
    """Holds what readers need to know about the command, and collects their notes for the user."""

    floats: str = "float32"  # the dtype that the model computes in
    output: str | None = None  # the file that will be written, and so cannot be an input
    rate: int | None = None  # of the last audio file read: steps per second along its last axis
    lookalikes: int = 0  # how many inputs were read with `like`
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set

    def note(self, text: str) -> None:
        self.notes[text] = None


@functools.cache
def _fields(schema: type) -> dict[str, msgspec.structs.FieldInfo]:
    """Return a schema's fields by key. This is cached, as it takes a millisecond."""
    return {field.encode_name: field for field in msgspec.structs.fields(schema)}


def validated(given: Mapping[str, Any], schema: type[S], what: str) -> S:
    """Convert `given` to `schema`. Numbers may come as text, as they do from the command line."""
    fields = _fields(schema)
    for key in given:
        if key not in fields:
            raise InvalidValueError(f"{key!r} is not a key for {what}. {choices(key, fields)}")
    try:
        return msgspec.convert(given, schema, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        key = re.split(r"[^\w-]", path)[0]
        if missing := re.search(r"missing required field `(\w+)`", problem):
            remedy = f"Add it after a comma, as in ,{missing[1]}=10."
            raise InvalidValueError(f"{what} needs the option {missing[1]}. {remedy}") from None
        if key not in given:
            raise InvalidValueError(f"For {what}: {problem}.") from None
        allowed = re.findall(r"'(\w+)'", str(fields[key].type)) if "enum" in problem else []
        remedy = choices(str(given[key]), allowed) if allowed else f"{problem}."
        raise InvalidValueError(f"{key} cannot be {given[key]!r}. {remedy}") from None


def sizes(given: int | list[int] | str, key: str) -> tuple[int, ...]:
    if not isinstance(given, str):
        return tuple(given) if isinstance(given, list) else (given,)
    parts = re.split(r"\s*[xX×,]\s*", given.strip(" []()")) if given.strip(" []()") else []
    if not all(re.fullmatch(r"-?[0-9]+", part) for part in parts):
        raise InvalidValueError(f"{key} cannot be {given!r}. Write sizes as in 1x3x224x224.")
    return tuple(map(int, parts))
