"""Cuts an output into a grid of tiles, so that a check sees one wrong region and can name it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.values import hashes

_TILES = 32
_LEAST_ELEMENTS = 16  # of a tile, on average


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    edges: tuple[Array, ...]  # for each axis, from 0 to its size
    counts: Array  # the elements in each tile

    def sums(self, values: Array) -> Array:
        values = values.reshape(self.shape)
        for axis, edges in reversed(list(enumerate(self.edges))):
            values = np.add.reduceat(values, edges[:-1], axis)
        return values.reshape(-1)

    def place(self, tile: int) -> str:
        """Return the tile as an index, such as [:, 96:128, 64:96]."""
        cell = np.unravel_index(tile, [len(edges) - 1 for edges in self.edges])
        spans = (
            span(int(edges[at]), int(edges[at + 1]), size)
            for edges, at, size in zip(self.edges, cell, self.shape, strict=True)
        )
        return index_text(list(spans))


@functools.lru_cache(maxsize=64)
def grid_of(shape: tuple[int, ...]) -> Grid:
    """Return a grid of up to 32 tiles, made by halving the tiles' longest side repeatedly."""
    cuts = [1] * len(shape)
    while 2 * math.prod(cuts) <= min(_TILES, math.prod(shape) // _LEAST_ELEMENTS):
        longest = max(range(len(shape)), key=lambda axis: shape[axis] // cuts[axis])
        if shape[longest] < 2 * cuts[longest]:
            break
        cuts[longest] *= 2
    edges = tuple(np.arange(n + 1) * size // n for size, n in zip(shape, cuts, strict=True))
    counts = functools.reduce(np.multiply.outer, map(np.diff, edges))
    return Grid(shape, edges, counts.reshape(-1))


def weights(shape: tuple[int, ...]) -> Array:
    """Return a hashed weight for each element, uniform with a mean of 0 and a variance of 1."""
    return ((hashes(math.prod(shape)) / 2**30 - 1) * math.sqrt(3)).reshape(shape)


def span(start: int, stop: int, size: int) -> str:
    if stop - start == 1:
        return str(start)
    return ":" if stop - start == size else f"{start}:{stop}"


def index_text(parts: Sequence[object]) -> str:
    return f"[{', '.join(map(str, parts))}]"


def element(position: int, shape: tuple[int, ...]) -> str:
    """Return a flat position as an index, such as [0, 7]."""
    return index_text(np.unravel_index(position, shape or (1,)))
