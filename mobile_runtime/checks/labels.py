"""Counts the changed labels in a class map: exactly if it compresses well, else from a sketch.

The sketch is that of the map in one-hot form, in which a changed label is a distance of sqrt(2).
"""

from dataclasses import dataclass

import numpy as np

from inflaters import noise
from inflaters.dtypes import Array
from mobile_runtime.checks.packing import Packed, deflated, inflated, pack_integers, unpack_integers
from mobile_runtime.checks.sketch import length, signed_sums
from mobile_runtime.checks.tiles import grid_of
from mobile_runtime.checks.values import hashes

_SUMS = 256  # a standard error of 9% of the count
_MOST_EXACT_BYTES = 800
SUMMARY_BYTES = 320


@dataclass(frozen=True)
class Changes:
    share: float
    exact: bool
    place: str  # the tile with the most

    @classmethod
    def between(cls, then: Array, now: Array) -> "Changes":
        grid = grid_of(now.shape or (1,))
        counts = grid.sums((then.reshape(now.shape) != now).astype(np.int64))
        return cls(int(counts.sum()) / now.size, True, grid.place(int(counts.argmax())))

    def __str__(self) -> str:
        return f"{'' if self.exact else 'about '}{100 * self.share:.3g}%"


class Labels(Packed, frozen=True):
    exact: bytes = b""
    sums: bytes = b""
    tiles: bytes = b""

    @classmethod
    def of(cls, labels: Array) -> "Labels":
        exact = deflated(pack_integers(labels))
        if len(exact) <= _MOST_EXACT_BYTES:
            return cls(exact)
        return cls(b"", *map(pack_integers, _sums(labels)))

    def changes(self, now: Array) -> Changes:
        if self.exact:
            then = unpack_integers(inflated(self.exact, 1 + 8 * now.size))
            return Changes.between(then, now.astype(np.int64))
        sums, tiles = _sums(now)
        changed = length(sums - unpack_integers(self.sums)) ** 2 / 2
        worst = int(np.abs(tiles - unpack_integers(self.tiles)).argmax())
        return Changes(min(changed / now.size, 1), False, grid_of(now.shape).place(worst))


def _sums(labels: Array) -> tuple[Array, Array]:
    wide = labels.reshape(-1).astype(np.int64)
    bits = hashes(labels.size).copy()
    for word in (wide, wide >> 32, 0):
        bits += np.asarray(word).astype(np.int32)
        bits *= noise.MULTIPLIER
        bits ^= bits >> noise.SHIFT
    return signed_sums(bits, None, _SUMS), grid_of(labels.shape).sums((bits >> 30) * 2 - 1)
