"""Templates as people type them: randn:1x3x224x224."""

from collections.abc import Mapping
from typing import Any

import msgspec

import inflaters
from bundler.sources.options import Context, sizes, validated
from inflaters.errors import InvalidValueError
from inflaters.ranges import ramp
from inflaters.templates import Template
from mobile_runtime.support import choices


class PlainOptions(msgspec.Struct, kw_only=True):
    dtype: str | None = None
    memory_format: str | None = None


class FullOptions(PlainOptions, kw_only=True):
    value: bool | int | float


class NoiseOptions(PlainOptions, kw_only=True):
    seed: int | None = None


class IntegerOptions(NoiseOptions, kw_only=True):
    low: int = 0
    high: int


class RangeOptions(PlainOptions, kw_only=True):
    start: int | float = 0
    step: int | float = 1


TEMPLATES: dict[str, type[PlainOptions]] = {
    "zeros": PlainOptions,
    "ones": PlainOptions,
    "full": FullOptions,
    "arange": RangeOptions,
    "rand": NoiseOptions,
    "randn": NoiseOptions,
    "randint": IntegerOptions,
}


def read_template(text: str, given: Mapping[str, Any], context: Context) -> Template:
    """Parse a template. A dtype and a memory format may follow its sizes: zeros:1x3x8x8:uint8."""
    name, _, rest = text.partition(":")
    shape, *extras = rest.split(":")
    if name not in TEMPLATES or ":" not in text:
        remedy = f"Write {name}:1x3x224x224." if name in TEMPLATES else choices(name, TEMPLATES)
        raise InvalidValueError(f"That is not a template. {remedy}")
    named = {
        "memory_format" if extra.startswith(("channels", "contiguous")) else "dtype": extra
        for extra in extras
    }
    options = msgspec.structs.asdict(validated({**named, **given}, TEMPLATES[name], name))
    counts = name == "arange" and all(type(options[key]) is int for key in ("start", "step"))
    if name != "randint" and not counts:
        options["dtype"] = options["dtype"] or context.floats
    if name == "full":
        options["fill_value"] = options.pop("value")
    make = ramp if name == "arange" else getattr(inflaters, name)
    template: Template = make(size=sizes(shape, "The shape"), **options)
    return template
