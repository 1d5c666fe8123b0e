"""Exact equality of a large output, from its CRC-32."""

import zlib

from inflaters.dtypes import Array
from mobile_runtime.checks.base import Check, Outcome
from mobile_runtime.manifest.model import CheckId, CheckOptions, RecordedOutput


def _record(values: Array, options: CheckOptions) -> bytes:
    return zlib.crc32(values.tobytes()).to_bytes(4, "little")


def _compare(stored: RecordedOutput, values: Array) -> Outcome:
    same = _record(values, CheckOptions()) == stored.data
    return Outcome(None if same else "has other values")


CHECKSUM = Check(CheckId.CHECKSUM, _record, _compare)
