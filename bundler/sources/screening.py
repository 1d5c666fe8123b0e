"""Checks typed inputs against the size limits, before any file is read or tensor generated.

Inputs whose size is not yet known pass. Reading and bundling check everything again.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bundler.sources.notation import parse_input
from bundler.sources.options import Context
from bundler.sources.spec import Entry, ScenarioEntry
from bundler.sources.templates import read_template
from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.formats import Signature
from mobile_runtime.support import Limits

_TAKES_TEXT = re.compile(r"(?<!Dict\[)\b(str|Device|Any|__torch__)\b")


def screen(
    entries: Iterable[tuple[Entry, Path]], methods: Mapping[str, Signature], floats: str
) -> None:
    """Raise if a limit is exceeded. `floats` is the dtype of a template that names none."""
    limits, context = Limits.current(), Context(floats)

    def memory(given: Any, folder: Path, place: str, depth: int) -> int:
        limits.check("depth", depth, place)
        with contextlib.suppress(InvalidTypeError, InvalidValueError):
            if isinstance(given, str):
                given = parse_input(given.strip(), folder, place)
            if isinstance(given, Mapping) and isinstance(given.get("template"), str):
                options = dict(given)
                template = read_template(options.pop("template"), options, context)
                return template.resolve(0).memory_bytes
        if isinstance(given, Mapping) and not given.keys() & {"file", "template", "values"}:
            given = list(given.values())
        items = given if isinstance(given, list) else ()
        return sum(memory(item, folder, place, depth + 1) for item in items)

    calls = (
        (call, folder)
        for entry, folder in entries
        for call in (entry.calls() if isinstance(entry, ScenarioEntry) else [entry])
    )
    for entry, folder in calls:
        parameters = methods[entry.method].parameters if entry.method in methods else ()
        args, kwargs = entry.arguments()
        given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        place = f"A sample of {entry.method}"
        total = sum(
            memory(given.get(p.name), folder, place, 1)
            for p in parameters
            if "Tensor" in str(p.type) and not _TAKES_TEXT.search(str(p.type))
        )
        limits.check("sample_bytes", total, place)
