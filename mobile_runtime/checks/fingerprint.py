"""The distance between two large float outputs, estimated from a sketch of one."""

from inflaters.dtypes import Array
from mobile_runtime.checks.base import OTHER_FORM, Check, Outcome
from mobile_runtime.checks.sketch import SIZE, Fingerprint, mask_threshold, real_values
from mobile_runtime.checks.tolerances import SPECIAL_MOVED, excess
from mobile_runtime.manifest.model import CheckId, CheckOptions, RecordedOutput


def _record(values: Array, options: CheckOptions) -> bytes:
    reals = real_values(values)
    return Fingerprint.of(reals, mask_threshold(reals)).to_bytes()


def _compare(stored: RecordedOutput, values: Array) -> Outcome:
    if len(stored.data) != SIZE:
        return Outcome(OTHER_FORM)
    expected, reals = Fingerprint.from_bytes(stored.data), real_values(values)
    actual = Fingerprint.of(reals, expected.threshold)
    if expected.special != actual.special:
        return Outcome(SPECIAL_MOVED)
    distance = expected.distance(actual)
    problem = excess(distance, expected.norm, stored, reals.size) or excess(
        abs(expected.masked_norm - actual.masked_norm), expected.masked_norm, stored
    )
    return Outcome(problem, {"distance": distance / (expected.norm or 1)})


FINGERPRINT = Check(CheckId.FINGERPRINT, _record, _compare)
