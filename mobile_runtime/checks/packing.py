"""The compact forms in which checks store their numbers."""

import math
import zlib
from typing import TypeVar

import msgspec
import numpy as np

from inflaters.dtypes import Array

T = TypeVar("T")
_SHORT_BITS = 5  # which end with the second byte of a float64


class Packed(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """A record that is stored as a MessagePack array of its fields."""

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)


def unpacked(data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind)


def pack_integers(values: Array) -> bytes:
    """Store integers in as few planes of bytes as the largest needs, lowest plane first."""
    signed = values.reshape(-1).astype(np.int64)
    folded = ((signed << 1) ^ (signed >> 63)).astype("<u8")  # 0, -1, 1, -2 become 0, 1, 2, 3
    width = max((int(folded.max(initial=0)).bit_length() + 7) // 8, 1)
    return bytes([width]) + folded.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes()


def unpack_integers(data: bytes) -> Array:
    planes = np.frombuffer(data, np.uint8, offset=1).reshape(data[0], -1)
    padded = np.zeros((planes.shape[1], 8), np.uint8)
    padded[:, : len(planes)] = planes.T
    folded: Array = padded.view("<u8").reshape(-1)
    return (folded >> 1).astype(np.int64) ^ -(folded & 1).astype(np.int64)


def short(number: float) -> float:
    """Round a positive float up to 5 significant bits (7% at most), so that it deflates well."""
    fraction, exponent = math.frexp(number)
    return math.ldexp(math.ceil(fraction * 2**_SHORT_BITS), exponent - _SHORT_BITS)


class Rounded(Packed, frozen=True):
    """Floats as multiples of one step."""

    step: float
    multiples: bytes

    @classmethod
    def of(cls, values: Array, width: int, least_step: float = 0) -> "Rounded":
        """Round so that each value takes `width` bytes at most."""
        fitting = float(np.abs(values).max(initial=0)) / (2 ** (8 * width - 1) - 1)
        step = short(max(fitting, least_step))
        return cls(step, pack_integers(np.rint(values / (step or 1))))

    def values(self) -> Array:
        return unpack_integers(self.multiples) * self.step

    def difference(self, values: Array) -> Array:
        """Return `values` minus the stored ones, rounded alike so that equal ones give zero."""
        if not self.step:
            return values
        steps: Array = np.rint(values / self.step) - unpack_integers(self.multiples)
        return steps * self.step


def deflated(data: bytes) -> bytes:
    return zlib.compress(data, wbits=-zlib.MAX_WBITS)


def inflated(data: bytes, most: int) -> bytes:
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, most)
