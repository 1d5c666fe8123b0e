"""Reads the `expected` of a spec: a file, or a list or a table that is nested as the result is."""

from collections.abc import Mapping
from typing import Any

from bundler.sources.inputs import Reader


def read_outputs(reader: Reader, given: Any, place: str) -> Any:
    if isinstance(given, str) or (isinstance(given, Mapping) and given.keys() & {"file", "values"}):
        return reader.outputs(given, place)
    if isinstance(given, Mapping):
        return {key: read_outputs(reader, x, f"{place}[{key!r}]") for key, x in given.items()}
    if isinstance(given, list):
        return [read_outputs(reader, x, f"{place}[{at}]") for at, x in enumerate(given)]
    return given
