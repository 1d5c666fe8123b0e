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

# With u = hash - CENTRE and w = u*u - CENTRE**2, a draw is SCALE * u * product(w - zero) /
# product(w - pole). Poles and zeros alternate, and STEPS are the distances between them.
# A least-squares fit: the CDF is off by at most 1e-4, and draws reach 5.1 sigma.
STEPS = (
    9_770_000_000_000,
    2_223_000_000_000,
    416_500_000_000_000,
    99_290_000_000_000,
    6_993_000_000_000_000,
    2_175_400_000_000_000,
    75_920_000_000_000_000,
    38_773_000_000_000_000,
    837_400_000_000_000_000,
    1_448_300_000_000_000_000,
)
SCALE = float(np.float32(0.72086782)) / CENTRE


def keys(seed: int) -> tuple[int, int, int]:
    """One int32 key for each round of the hash."""
    return struct.unpack_from("<3i", hashlib.sha256(struct.pack("<q", seed)).digest())


def next_seed(seed: int) -> int:
    """The seed of a second stream for the same template."""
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
        with np.errstate(divide="ignore"):  # u = 0 passes through infinity and back
            for step in STEPS:
                w -= np.float32(step)
                np.divide(w, u, out=u)
        result[part] = u * np.float32(SCALE)
    return result
