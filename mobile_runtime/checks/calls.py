"""Finds the first wrong call of a stream or a generation, from two stored bytes per call.

A call's outputs are summed with random weights, each output in units of its tolerance. Only the low
16 bits of that sum are kept, which is enough to see how far a later sum is from it.
"""

import math
import struct
from collections.abc import Sequence

import numpy as np

from inflaters import noise
from inflaters.dtypes import Array
from mobile_runtime.checks.close import Close
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.texts import stored_check
from mobile_runtime.checks.tolerances import default_atol
from mobile_runtime.manifest.model import CheckOptions, RecordedOutput
from mobile_runtime.wire.leaves import Leaf

Calls = Sequence[Sequence[Leaf]]
_SCALE = struct.Struct("<2f")  # of one output: its unit, and its usual norm in one call
_STEPS_IN_A_UNIT = 4
_MOST_UNITS = 5  # an error of one unit gives a sum that is normal, with a deviation of one
_PROBE_MARGIN = 4
_EXACT_UNIT = 1e-3  # of integers, so that a change of 1 shows under nearly any weight
_LEAST_UNIT, _LARGEST = 1e-30, 1e38
_SEED = 0x5EED_0017


def record_calls(
    outputs: Sequence[RecordedOutput], options: CheckOptions, calls: Calls, probed: Sequence[Calls]
) -> bytes:
    """Return each output's scale, and each call's digest. `probed` has the calls of each probe."""
    header = b""
    for output in outputs:
        own = _series(calls, output.path)
        norm = math.sqrt(np.mean([np.square(x).sum() for x in own]))
        moved = (
            _PROBE_MARGIN * float(np.linalg.norm(x - y))
            for other in probed
            for x, y in zip(own, _series(other, output.path), strict=False)
            if x.shape == y.shape and _is_float(output) and has_default_check(output)
        )
        unit = max([_unit(output, options, norm, len(calls)), *moved])
        header += _SCALE.pack(min(unit, _LARGEST), min(norm, _LARGEST))
    return header + _digests(outputs, header, calls).tobytes()


def call_scores(
    outputs: Sequence[RecordedOutput], options: CheckOptions, data: bytes, calls: Calls
) -> Array:
    """Return each call's error as a multiple of what is allowed."""
    header, stored = data[: _SCALE.size * len(outputs)], data[_SCALE.size * len(outputs) :]
    if len(stored) != 2 * len(calls):
        return np.full(len(calls), math.inf)
    allowed = np.ones(len(calls))
    for output, (unit, norm) in zip(outputs, _SCALE.iter_unpack(header), strict=True):
        now = _unit(output, options, norm, len(calls))  # tolerances may since have been raised
        if unit and not now:
            return np.zeros(len(calls))
        if _is_float(output) and unit > 0 and norm > 0:  # a louder call may move further
            norms = [np.linalg.norm(x) / norm for x in _series(calls, output.path)]
            allowed = np.maximum(allowed, np.maximum(norms, 1) * max(now / unit, 1))
    steps = (_digests(outputs, header, calls) - np.frombuffer(stored, "<i2")).astype(np.int32)
    return np.asarray(np.abs(steps) / (_STEPS_IN_A_UNIT * _MOST_UNITS * allowed))


def has_default_check(output: RecordedOutput) -> bool:
    checks = [stored_check(check.text) for check in output.checks]
    return not checks or any(isinstance(check, Close | Equal) for check in checks)


def _is_float(output: RecordedOutput) -> bool:
    return output.dtype.startswith(("float", "bfloat", "complex", "q"))


def _unit(output: RecordedOutput, options: CheckOptions, norm: float, calls: int) -> float:
    """Return how far the tolerances let one call's output move, or 0 to leave that output out."""
    if not has_default_check(output):
        return 0
    if not _is_float(output):
        checks = (stored_check(check.text) for check in output.checks)
        measured = any(isinstance(check, Equal) and check != Equal() for check in checks)
        return 0 if measured or (options.atol or 0) >= 1 or options.outliers else _EXACT_UNIT
    root = math.sqrt(math.prod(output.shape) / calls) or 1  # of the elements in one call
    atol = default_atol(norm / root) if options.atol is None else options.atol
    return max(output.rtol * norm + atol * root, _LEAST_UNIT)


def _digests(outputs: Sequence[RecordedOutput], header: bytes, calls: Calls) -> Array:
    sums = np.zeros(len(calls))
    for number, (unit, _) in enumerate(_SCALE.iter_unpack(header)):
        if not unit:
            continue
        series = _series(calls, outputs[number].path)
        bits = noise.bits(max(x.size for x in series), _SEED + number)
        weights = (bits / 2**30 - 1) * math.sqrt(3)  # uniform, with a variance of one
        sums += [float(x @ weights[: x.size]) / unit for x in series]
    steps = np.nan_to_num(np.rint(sums * _STEPS_IN_A_UNIT) % 2**16)
    return np.asarray(steps.astype("<u2").view("<i2"))


def _series(calls: Calls, path: str) -> list[Array]:
    """Return one output of each call as flat reals, with NaN and infinities set to zero."""
    series = []
    for leaves in calls:
        values = next((x.values for x in leaves if x.path == path), None)
        flat = np.zeros(0) if values is None else np.ascontiguousarray(values).reshape(-1)
        reals = flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat
        series.append(np.nan_to_num(reals.astype(np.float64), nan=0, posinf=0, neginf=0))
    return series
