"""Reads an output as rows of scores, one score for each class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.tiles import index_text
from mobile_runtime.wire.leaves import Leaf

_IMAGE_RANK = 4
_PLACES = {1: "first", 2: "second", 3: "third"}


def class_axis(shape: tuple[int, ...]) -> int | None:
    """Return the axis of classes: channels for a batch of maps, else the last one longer than 1."""
    if len(shape) == _IMAGE_RANK and min(shape[2:]) > 1 and shape[1] > 1:
        _, first, middle, last = shape
        channels_last = first == middle != last or (
            middle != last and 2 * last <= min(first, middle)
        )
        return 3 if channels_last else 1
    return next((axis for axis in reversed(range(len(shape))) if shape[axis] > 1), None)


def keeps_its_rows(leaf: Leaf) -> bool:
    """Return whether an output that joins many calls still has each call's class axis."""

    def classes(shape: tuple[int, ...]) -> tuple[int, int] | None:
        axis = class_axis(shape)
        return None if axis is None else (axis - len(shape), shape[axis])

    return all(classes(shape) == classes(leaf.shape) for shape in leaf.joined)


@dataclass(frozen=True)
class Rows:
    shape: tuple[int, ...]
    axis: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Rows | None":
        axis = class_axis(shape)
        return None if axis is None or 0 in shape else cls(shape, axis)

    @property
    def classes(self) -> int:
        return self.shape[self.axis]

    @property
    def count(self) -> int:
        return math.prod(self.shape) // self.classes

    def table(self, values: Array) -> Array:
        return np.moveaxis(values, self.axis, -1).reshape(-1, self.classes)

    def place(self, row: int) -> str:
        """Return a row as an index, such as [0, 5, :]."""
        others = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        parts: list[object] = list(np.unravel_index(row, others)) if others else []
        parts.insert(self.axis, ":")
        return index_text(parts)

    def at(self, row: int) -> str:
        """Return " at [0, 5, :]" for a message, or nothing if there is only one row."""
        return f" at {self.place(row)}" if self.count > 1 else ""


def class_name(number: int, count: int, names: Sequence[str]) -> str:
    """Return a class's name, if `names` are for an output of `count` classes."""
    return names[number] if len(names) == count else str(number)


def top_class_change(scores: Array, then: int, rank: int, where: str, names: Sequence[str]) -> str:
    """Say which class leads a row of scores now, and how far the recorded one has fallen behind."""
    now = next(int(x) for x in np.argsort(-scores.astype(np.float64), kind="stable") if x != then)
    behind = float(scores[now]) - float(scores[then])
    margin = f"{behind:.2g} behind" if behind else "with the same score"
    place = _PLACES.get(rank, f"number {rank}")
    old, new = (class_name(number, len(scores), names) for number in (then, now))
    return f"top class changed from {old} to {new}{where} ({old} is now {place}, {margin})"
