"""Records what a method answered, and judges a later answer against it."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from inflaters.units import format_tensor
from mobile_runtime.checks import fingerprint
from mobile_runtime.checks.fingerprint import Fingerprint, Parts, mask_threshold, norm, real_values
from mobile_runtime.manifest.model import CheckId, RecordedOutput
from mobile_runtime.wire.leaves import Leaf

FLOAT_RTOL = 1e-4
QUANTIZED_RTOL = 3e-2
_COARSE_RTOL = {"float16": 5e-3, "complex32": 5e-3, "bfloat16": 4e-2}


def default_rtol(dtype: str) -> float:
    return 0.25 if dtype.startswith("float8") else _COARSE_RTOL.get(dtype, FLOAT_RTOL)


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    floor: float = FLOAT_RTOL  # the least default rtol, set by the coarsest type in the model


def outline(leaf: Leaf) -> RecordedOutput:
    return RecordedOutput(leaf.path, leaf.dtype, leaf.shape)


def record(leaf: Leaf, tolerance: Tolerance, *, full: bool) -> RecordedOutput:
    values = leaf.values
    if values is None:
        return outline(leaf)
    rtol = atol = 0.0
    if values.dtype.kind in "fc":
        reals = real_values(values)
        summary = Fingerprint.of(reals, mask_threshold(reals))
        check, data = CheckId.FINGERPRINT, summary.to_bytes()
        # A little slack for values near zero, but never so much that tiny outputs all pass.
        slack = min(1e-6, 1e-3 * summary.norm / math.sqrt(reals.size or 1))
        usual = max(default_rtol(leaf.dtype), tolerance.floor)
        rtol = usual if tolerance.rtol is None else tolerance.rtol
        atol = slack if tolerance.atol is None else tolerance.atol
    else:
        check, data = CheckId.CHECKSUM, _checksum(values)
    if full or values.nbytes <= fingerprint.SIZE:
        check, data = CheckId.FULL, values.tobytes()
    return RecordedOutput(leaf.path, leaf.dtype, leaf.shape, check, data, rtol, atol)


def _checksum(values: Array) -> bytes:
    return zlib.crc32(values.tobytes()).to_bytes(4, "little")


def mismatch(
    expected: Sequence[RecordedOutput], leaves: Sequence[Leaf], *, values: bool
) -> str | None:
    """The first way in which `leaves` differ from what was recorded, in words."""
    actual = {leaf.path: leaf for leaf in leaves}
    for output in expected:
        leaf = actual.pop(output.path, None)
        if leaf is None:
            wanted = {own.path for own in expected}
            instead = [path for path in actual if path not in wanted]
            return f"output{output.path} is missing" + "".join(
                f"; there is output{path}" for path in instead[:1]
            )
        if (leaf.dtype, leaf.shape) != (output.dtype, output.shape):
            return (
                f"output{output.path} is {format_tensor(leaf.dtype, leaf.shape)}, "
                f"expected {format_tensor(output.dtype, output.shape)}"
            )
        if values and leaf.values is not None and output.check is not CheckId.SHAPE:
            difference = _difference(output, leaf.values)
            if difference:
                return f"output{output.path} {difference}"
    return next((f"output{path} was not expected" for path in actual), None)


def _difference(output: RecordedOutput, values: Array) -> str | None:
    sizes = {CheckId.CHECKSUM: 4, CheckId.FINGERPRINT: fingerprint.SIZE}
    if len(output.data) != sizes.get(output.check, values.nbytes):
        return "is stored in another form than it was given in"
    if output.check is CheckId.CHECKSUM:
        return None if _checksum(values) == output.data else "has other values"
    if output.check is CheckId.FINGERPRINT:
        expected = Fingerprint.from_bytes(output.data)
        reals = real_values(values)
        actual = Fingerprint.of(reals, expected.threshold)
        return (
            _special(expected.special, actual.special)
            or _beyond(expected.distance(actual), expected.norm, output, reals.size)
            or _beyond(abs(expected.masked_norm - actual.masked_norm), expected.masked_norm, output)
        )
    stored = np.frombuffer(output.data, values.dtype)
    if values.dtype.kind not in "fc":
        wrong = np.flatnonzero(stored != values.reshape(-1))
        return f"differs in {wrong.size:,} of {stored.size:,} elements" if wrong.size else None
    threshold = mask_threshold(real_values(stored))
    then, now = (Parts.of(real_values(side), threshold) for side in (stored, values))
    if then.special != now.special:
        return _special(then.special, now.special)
    error = now.ordinary - then.ordinary
    return (
        _beyond(norm(error), norm(then.ordinary), output, error.size)
        or _beyond(_peak(error), _peak(then.ordinary), output, of="its largest value")
        or _beyond(_peak(now.masked - then.masked), _peak(then.masked), output)
    )


def _peak(values: Array) -> float:
    return float(np.abs(values).max(initial=0))


def _special(expected: int, actual: int) -> str | None:
    return None if expected == actual else "has NaN, infinite or huge values in other places"


def _beyond(
    error: float, size: float, output: RecordedOutput, count: int = 1, of: str = "its norm"
) -> str | None:
    allowed = output.rtol * size + output.atol * math.sqrt(count)
    if error <= allowed:
        return None
    if not size:
        return f"is off by {error:.2g}, and should be zero"
    return f"is off by {error / size:.2g} of {of}; the tolerance is {allowed / size:.2g}"
