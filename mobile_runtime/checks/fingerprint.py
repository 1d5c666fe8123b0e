"""A few hundred bytes from which the distance to a tensor of any size can be estimated.

Each element is added, with a hashed sign, to one hashed bucket in each of two sketches. That is
linear, so the sketches of two tensors differ by the sketch of their difference, whose length
estimates the distance between them. One changed element shows in full.
"""

import itertools
import math
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from inflaters import noise
from inflaters.dtypes import Array

_BUCKETS = 24
_SEEDS = (0x5EED_0001, 0x5EED_0002)
_RECORD = struct.Struct(f"<3dI{len(_SEEDS) * _BUCKETS}f")
SIZE = _RECORD.size


def norm(values: Array) -> float:
    unit = float(np.abs(values).max(initial=0))
    return unit * math.sqrt(np.square(values / unit).sum()) if unit else 0.0


def real_values(values: Array) -> Array:
    flat = np.ascontiguousarray(values).reshape(-1)
    return (flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat).astype(np.float64)


def mask_threshold(values: Array) -> float:
    """Return the magnitude from which values stand in for infinity, like -1e9 in masked logits.

    They would swamp a norm and hide every other change, so they are kept apart.
    """
    finite = values[np.isfinite(values) & (values != 0)]
    exponents = np.unique(np.frexp(finite)[1]).tolist()
    for below, above in itertools.pairwise(exponents):
        threshold = math.ldexp(1, above - 2)  # clear of both sides, so rounding crosses nothing
        if above - below < 4 or threshold < 16:
            continue
        far = finite[np.abs(finite) > threshold]
        fill = far.size > 1 and far.min() == far.max() < 0
        # Beside other large values, tiny ones may be nothing but rounding.
        if fill or (above - below > 6 and (threshold > 1e7 or (threshold > 2048 and below > -8))):
            return threshold
    return math.inf


@dataclass(frozen=True)
class Parts:
    ordinary: Array  # with zeros in place of everything below
    masked: Array
    special: int  # CRC-32 of where NaN, infinite and masked values stand, and which they are

    @classmethod
    def of(cls, values: Array, threshold: float) -> "Parts":
        where = np.flatnonzero(~(np.abs(values) < threshold))
        odd = values[where]
        kinds = np.where(np.isnan(odd), 0, np.where(np.isinf(odd), 1, 3) + (odd > 0))
        ordinary = values.copy()
        ordinary[where] = 0
        return cls(
            ordinary, odd[np.isfinite(odd)], zlib.crc32((where * 8 + kinds).astype("<i8").tobytes())
        )


@dataclass(frozen=True)
class Fingerprint:
    threshold: float
    norm: float
    masked_norm: float
    special: int
    sketch: Array  # in units of `norm`

    @classmethod
    def of(cls, values: Array, threshold: float) -> "Fingerprint":
        parts = Parts.of(values, threshold)
        length = norm(parts.ordinary)
        scaled = parts.ordinary / (length or 1)
        sketches = []
        for seed in _SEEDS:
            slots = (noise.bits(values.size, seed).astype(np.int64) * 2 * _BUCKETS) >> 31
            sums = np.bincount(slots, scaled, 2 * _BUCKETS)
            sketches.append(sums[:_BUCKETS] - sums[_BUCKETS:])
        masked = norm(parts.masked / max(parts.masked.size, 1))
        return cls(threshold, length, masked, parts.special, np.concatenate(sketches))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Fingerprint":
        threshold, length, masked, special, *sketch = _RECORD.unpack(data)
        return cls(threshold, length, masked, special, np.array(sketch))

    def to_bytes(self) -> bytes:
        return _RECORD.pack(self.threshold, self.norm, self.masked_norm, self.special, *self.sketch)

    def distance(self, other: "Fingerprint") -> float:
        """An estimate of the Euclidean distance between the two tensors' ordinary values."""
        difference = self.sketch * self.norm - other.sketch * other.norm
        # The sketch is stored as float32, and that rounding is no difference.
        estimate = norm(difference) / math.sqrt(len(_SEEDS)) - 1.2e-7 * self.norm
        return max(estimate, abs(self.norm - other.norm) - 1e-14 * self.norm, 0)
