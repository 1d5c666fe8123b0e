"""Numbers written as text: JSON, and nested lists typed into a flag or a spec."""

import collections
import json
from typing import Any

import numpy as np

from bundler.sources.depth import TOO_DEEP, shallow
from inflaters.dtypes import Array
from inflaters.errors import FormatError
from inflaters.units import MAX_AXES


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


def as_array(numbers: Any) -> Array:
    """Return nested lists as int64 if all are integers, as bool if all are bools, or as float64."""
    cells = np.array(numbers, object)
    if cells.ndim > MAX_AXES:
        raise FormatError(f"Its lists nest deeper than a tensor's {MAX_AXES} axes. Flatten them.")
    kinds = set(map(type, cells.flat))
    if kinds & {list, tuple}:
        raise FormatError("Its lists differ in length. Pad them, so that they form a tensor.")
    if not (kinds <= {int, float} or kinds == {bool}):
        position = next(i for i, cell in enumerate(cells.flat) if type(cell) not in (int, float))
        where = "".join(f"[{int(i)}]" for i in np.unravel_index(position, cells.shape))
        place = f" at {where}" if where else ""
        raise FormatError(
            f"It has {cells.flat[position]!r:.40}{place}, where a number "
            "should be. Write plain numbers, without quotes."
        )
    try:
        return cells.astype(
            {frozenset([int]): np.int64, frozenset([bool]): bool}.get(frozenset(kinds), float)
        )
    except OverflowError:
        raise FormatError("It has an integer beyond 64 bits. Write it as a float.") from None
