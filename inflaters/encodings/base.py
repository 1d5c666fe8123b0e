"""What encodings are given and what they return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from inflaters.costs import Costs
from inflaters.dtypes import Array
from inflaters.recipes import Recipe


@dataclass(frozen=True)
class Found:
    recipe: Recipe
    words: tuple[str, ...] = ()  # the encodings used, for people to read; empty for raw bytes

    def within(self, recipe: Recipe, *words: str) -> "Found":
        """Return `recipe`, which is built around this one, with `words` put before this one's."""
        return Found(recipe, (*words, *self.words))


class Inner(Protocol):
    @property
    def costs(self) -> Costs:
        """What the container and the runtime are like."""

    def __call__(self, array: Array) -> Found:
        """Find a recipe with the encodings that come later in the cascade."""

    def full_search(self, array: Array) -> Found:
        """Searches with the earlier ones too: for tables, positions and separate parts."""


Encoding = Callable[[Array, Inner], Found | None]


def bits(array: Array) -> Array:
    """View floats as integers, so that == tells -0.0 from 0.0 and lets a NaN equal itself."""
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "f" else array


def along(array: Array, axis: int, start: int | None, stop: int | None, step: int = 1) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop, step),)]


def subset(array: Array, count: int = 4096) -> Array:
    """Return up to `count` elements, spread over the array out of step with its rows."""
    if array.size <= count:
        return array.reshape(-1)
    golden = np.arange(count) * 0.6180339887498949 % 1
    return np.asarray(array[np.unravel_index((golden * array.size).astype(np.int64), array.shape)])


def equal(first: Array, second: Array) -> bool:
    """Whether two arrays that broadcast are the same in bits. Quick when they are not."""
    x, y = np.broadcast_arrays(bits(first), bits(second))
    return np.array_equal(subset(x, 64), subset(y, 64)) and _equal_in_halves(x, y)


def _equal_in_halves(x: Array, y: Array) -> bool:
    if x.size <= 2**17:
        return np.array_equal(x, y)
    axis = next(axis for axis, size in enumerate(x.shape) if size > 1)
    middle = x.shape[axis] // 2
    halves = ((middle, None), (0, middle))  # the second first: a first tile equals itself
    return all(_equal_in_halves(along(x, axis, *half), along(y, axis, *half)) for half in halves)


def window(array: Array, count: int = 2**16) -> Array:
    """Return about `count` elements, in a few blocks from across the array that keep neighbours."""
    pieces = 4
    while array.size > count:
        axis = int(np.argmax(array.shape))
        size = array.shape[axis]
        keep = max(size * count // array.size, size // 8 if array.ndim > 1 else 1, 1)
        starts = (np.arange(pieces) + 0.5) * size / pieces - keep / pieces / 2
        if keep >= 32 * pieces:
            blocks = [along(array, axis, at, at + keep // pieces) for at in starts.astype(int)]
            array = np.concatenate(blocks, axis)
        else:
            array = along(array, axis, (size - keep) // 2, (size + keep) // 2)
    return array
