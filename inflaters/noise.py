"""Seeded noise that is the same on every CPU. These constants are part of the file format.

torch's own generators differ between x86 and arm64, and so do logarithms and cosines. Here a
counter is hashed in wrapping int32 arithmetic, and a rational function of the hash stands in
for the inverse of the normal distribution. It uses only float32 +, -, * and /, one at a time.
"""

import hashlib
import struct
from collections.abc import Iterator

import numpy as np

from inflaters.dtypes import Array

MULTIPLIER = 0x7FEB352D
SHIFT = 16
CENTRE = 2**30  # of the 31 bits that the hash leaves
CHUNK = 2**16  # elements made at a time, so that every pass stays in the cache

# With u = hash - CENTRE and w = u*u - CENTRE**2, a draw is u * (BASE + sum(weight / (w + pole))).
# Each term holds the step from the last pole to its own, and its weight.
# A least-squares fit: the CDF is off by about 1e-4 at most, and draws reach 5.1 sigma.
TERMS = (
    (-9_770_000_000_000, -8_669),
    (-418_720_000_000_000, -316_020),
    (-7_092_300_000_000_000, -5_424_000),
    (-78_095_000_000_000_000, -67_055_000),
    (-876_170_000_000_000_000, -927_090_000),
)
BASE = 6.7136e-10


def keys(seed: int) -> tuple[int, int, int]:
    """Return one int32 key for each round of the hash."""
    return struct.unpack_from("<3i", hashlib.sha256(struct.pack("<q", seed)).digest())


def next_seed(seed: int) -> int:
    """Return the seed of a second stream for the same template."""
    first, second, _ = keys(seed)
    return (first << 32) | (second & 0xFFFFFFFF)


def _hashes(count: int, seed: int) -> Iterator[tuple[slice, Array]]:
    rounds = keys(seed)
    for start in range(0, count, CHUNK):
        h = np.arange(start, min(start + CHUNK, count), dtype=np.int32)
        for key in rounds:
            h += key
            h *= MULTIPLIER
            h ^= h >> SHIFT
        yield slice(start, start + CHUNK), h


def bits(count: int, seed: int) -> Array:
    result = np.empty(count, np.int32)
    for part, h in _hashes(count, seed):
        result[part] = h
    return result


def normal(count: int, seed: int) -> Array:
    result = np.empty(count, np.float32)
    for part, h in _hashes(count, seed):
        u = (h - CENTRE).astype(np.float32)
        w = u * u - np.float32(CENTRE**2)
        total = np.full_like(u, BASE)
        for step, weight in TERMS:
            w += np.float32(step)
            total += np.float32(weight) / w
        result[part] = u * total
    return result
