"""Turns nested lists of numbers, from JSON, a flag or a spec, into an array."""

from typing import Any

import numpy as np

from inflaters.dtypes import Array
from inflaters.errors import FormatError
from inflaters.units import MAX_AXES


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
