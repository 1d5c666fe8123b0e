"""An output that is stored whole, and compared element by element."""

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import OTHER_FORM, Check, Outcome
from mobile_runtime.checks.sketch import Parts, mask_threshold, norm, real_values
from mobile_runtime.checks.tolerances import SPECIAL_MOVED, excess
from mobile_runtime.manifest.model import CheckId, CheckOptions, RecordedOutput


def _record(values: Array, options: CheckOptions) -> bytes:
    return values.tobytes()


def _compare(stored: RecordedOutput, values: Array) -> Outcome:
    if len(stored.data) != values.nbytes:
        return Outcome(OTHER_FORM)
    expected = np.frombuffer(stored.data, values.dtype)
    if values.dtype.kind not in "fc":
        wrong = np.count_nonzero(expected != values.reshape(-1))
        return Outcome(f"differs in {wrong:,} of {expected.size:,} elements" if wrong else None)
    threshold = mask_threshold(real_values(expected))
    then, now = (Parts.of(real_values(side), threshold) for side in (expected, values))
    if then.special != now.special:
        return Outcome(SPECIAL_MOVED)
    error, size = now.ordinary - then.ordinary, norm(then.ordinary)
    problem = (
        excess(norm(error), size, stored, error.size)
        or excess(_peak(error), _peak(then.ordinary), stored, of="its largest value")
        or excess(_peak(now.masked - then.masked), _peak(then.masked), stored)
    )
    return Outcome(problem, {"distance": norm(error) / (size or 1)})


def _peak(values: Array) -> float:
    return float(np.abs(values).max(initial=0))


FULL = Check(CheckId.FULL, _record, _compare)
