"""Checks outputs that were recorded in format 1, which names no checks.

These rules never change.
"""

import math
import zlib
from dataclasses import replace

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks import fingerprint
from mobile_runtime.checks.base import CheckResult, ratio
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.fingerprint import Fingerprint, Parts, mask_threshold, norm, real_values
from mobile_runtime.checks.sketch import Distance
from mobile_runtime.checks.values import Values, peak
from mobile_runtime.manifest.model import CheckId, RecordedOutput
from mobile_runtime.support.wording import percentage

_CHECKSUM_BYTES = 4
_SAME = Distance(0, 1, 1, same_specials=True, fill_error=0)
_MOVED = CheckResult(math.inf, "has NaN, infinite or huge values in other places")


def compare(output: RecordedOutput, values: Array) -> CheckResult:
    """Check `values` against the stored output. Raise ValueError if the stored data is damaged."""
    sizes = {CheckId.CHECKSUM: _CHECKSUM_BYTES, CheckId.FINGERPRINT: fingerprint.SIZE}
    if len(output.data) != sizes.get(output.check, values.nbytes):
        raise ValueError("an output has the wrong size")
    if output.check is CheckId.CHECKSUM:
        if zlib.crc32(values.tobytes()) == int.from_bytes(output.data, "little"):
            return CheckResult(0, metrics=_SAME.metrics())
        return CheckResult(math.inf, "has other values")
    if output.check is CheckId.FINGERPRINT:
        return _compare_fingerprint(output, real_values(values))
    stored = np.frombuffer(output.data, values.dtype).reshape(values.shape)
    if values.dtype.kind in "fc":
        return _compare_whole(output, real_values(stored), real_values(values))
    result = Equal().compare_whole(stored, values)
    distance = Distance.between(Values.of(stored), Values.of(values))
    return replace(result, metrics={**distance.metrics(), **result.metrics})


def _compare_fingerprint(output: RecordedOutput, reals: Array) -> CheckResult:
    then = Fingerprint.from_bytes(output.data)
    now = Fingerprint.of(reals, then.threshold)
    error, same = then.distance(now), then.special == now.special
    turn = replace(then, norm=1).distance(replace(now, norm=1))
    return _first_failure(
        Distance(error, then.norm, max(-1, 1 - turn**2 / 2), same, 0),
        _within(error, then.norm, output, reals.size),
        _within(abs(then.masked_norm - now.masked_norm), then.masked_norm, output),
    )


def _compare_whole(output: RecordedOutput, stored: Array, reals: Array) -> CheckResult:
    threshold = mask_threshold(stored)
    then, now = Parts.of(stored, threshold), Parts.of(reals, threshold)
    distance = Distance.between(Values.of(stored, threshold), Values.of(reals, threshold))
    if then.special != now.special:
        return _first_failure(replace(distance, same_specials=False))
    error = now.ordinary - then.ordinary
    return _first_failure(
        distance,
        _within(norm(error), norm(then.ordinary), output, error.size),
        _within(peak(error), peak(then.ordinary), output, of=" of its largest value"),
        _within(peak(now.masked - then.masked), peak(then.masked), output),
    )


def _first_failure(distance: Distance, *results: CheckResult) -> CheckResult:
    if not distance.same_specials:
        return replace(_MOVED, metrics=distance.metrics())
    failed = (result for result in results if not result.passed)
    worst = next(failed, max(results, key=lambda result: result.score))
    return replace(worst, metrics=distance.metrics())


def _within(
    error: float, size: float, output: RecordedOutput, count: int = 1, of: str = ""
) -> CheckResult:
    allowed = output.rtol * size + output.atol * math.sqrt(count)
    if not size:
        return CheckResult(ratio(error, allowed), f"is off by {error:.2g}, and should be zero")
    detail = (
        f"is off by {percentage(error / size)}{of}; the tolerance is {percentage(allowed / size)}"
    )
    return CheckResult(ratio(error, allowed), detail)
