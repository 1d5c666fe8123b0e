"""Part of `close`: checks each of an output's few outstanding values, such as confident scores.

In float16 or int8, the noise in the other values could otherwise hide their loss.
"""

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import CheckResult, Observed
from mobile_runtime.checks.packing import Packed, Rounded, pack_integers, unpack_integers
from mobile_runtime.checks.scales import Scales
from mobile_runtime.checks.tiles import element
from mobile_runtime.checks.values import peak, rms

_MOST = 12
_OUTSTANDING = 6  # times the root mean square
_LEAST_SHARE = 0.5  # of the highest
_STEADY = 0.05  # the share of its size by which a value may move under a probe, and yet be checked
ALLOWED = 0.5  # the share by which it may move later


class Peaks(Packed, frozen=True):
    positions: bytes
    values: Rounded

    @classmethod
    def of(cls, observed: Observed, scales: Scales) -> "Peaks | None":
        """Find the steady peaks, or None.

        If there are several groups, skip that of large values.
        """
        ordinary = observed.values.ordinary
        if len(scales.allowed) > 1:
            ordinary = ordinary * (scales.members(ordinary) > 0)
        flat = ordinary.reshape(-1)
        least = max(_OUTSTANDING * rms(flat), _LEAST_SHARE * peak(flat))
        positions = np.flatnonzero(np.abs(flat) > least)
        for error in observed.errors:
            moved = np.abs(error.reshape(-1)[positions] / flat[positions])
            positions = positions[moved < _STEADY]
        positions = positions[np.argsort(-np.abs(flat[positions]), kind="stable")[:_MOST]]
        return (
            cls(pack_integers(positions), Rounded.of(flat[positions], 1))
            if positions.size
            else None
        )

    def compare(self, now: Array) -> CheckResult:
        positions, then = unpack_integers(self.positions), self.values.values()
        values = now.reshape(-1)[positions]
        scores = np.abs(values / then - 1) / ALLOWED
        at = int(scores.argmax())
        place = element(int(positions[at]), now.shape)
        return CheckResult(
            float(scores[at]), f"has {values[at]:.2g} at {place}, which was {then[at]:.2g}"
        )
