"""Chooses a tolerance for an integer output that changed under the probes.

Integers may be magnitudes, such as audio, or class ids and tokens, for which a step of 1 is as
wrong as any other. A file does not say which. So only about as many elements may change as were
seen to. Magnitudes, whose steps were all small against their spread, also get a limit on each step.
int64, which argmax gives, never counts as magnitudes.
"""

import math
from collections.abc import Sequence

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.tolerances import MARGIN

_SIGMAS = 3  # of room for chance, in the count of elements that move
_MOST_LABELS = 0.05  # the share of class ids that may change; any more would hide a fault
_MOST_MAGNITUDES = 0.5  # and of magnitudes, so that a shift of them all still fails
_SMALL_STEP = 0.1  # of the values' standard deviation
_RARE = 0.05  # if a smaller share moved by 1, the error behind it is far less than 1
_MANY = 16  # small steps, which class ids do not all take by chance


def measured_checks(values: Array, errors: Sequence[Array]) -> list[Equal]:
    """Return checks that allow for `errors`, or exact equality if none can do that safely."""
    moved = max((int(np.count_nonzero(error)) for error in errors), default=0)
    if not moved:
        return [Equal()]
    step, seen = max(float(np.abs(error).max()) for error in errors), moved / values.size
    share = _rounded_up((MARGIN * moved + _SIGMAS * math.sqrt(moved)) / values.size)
    atol = 1 if step == 1 and seen < _RARE else math.ceil(MARGIN * step)
    if values.dtype == np.int64 or atol > _SMALL_STEP * float(values.std()):
        return [Equal(0, share) if share <= _MOST_LABELS else Equal()]
    if MARGIN * seen <= _MOST_MAGNITUDES:
        return [Equal(atol, 0), Equal(0, min(share, _MOST_MAGNITUDES))]
    return [Equal(atol, 0) if moved >= _MANY else Equal()]


def _rounded_up(share: float) -> float:
    """Keep two digits, as the share is stored and shown as text."""
    unit = 10.0 ** (math.floor(math.log10(share)) - 1)
    return float(f"{math.ceil(share / unit) * unit:.2g}")
