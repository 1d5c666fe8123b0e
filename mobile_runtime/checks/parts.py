"""Part of `close`: checks each tile, and each group of similar magnitudes, separately.

A part is summarized in two ways. Its mean shows an error of one sign, such as a blank region, far
below the noise of single elements. Its sum under hashed weights shows any other error.
"""

import math
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import ratio
from mobile_runtime.checks.packing import Packed, Rounded, short
from mobile_runtime.checks.scales import Scales, Tolerances, centred
from mobile_runtime.checks.tiles import element, grid_of, weights
from mobile_runtime.checks.values import peak, rms

SIGMAS = 4.5  # that no sum of errors within the tolerance reaches
ELEMENT_SIGMAS = 6
_STEPS = 8  # of a stored sum, up to its limit


@dataclass(frozen=True)
class Worst:
    score: float
    place: str


class _Partition:
    """Divides an output into parts: its tiles, and then its magnitude groups if it has several."""

    def __init__(self, scales: Scales, values: Array) -> None:
        self._scales, self._grid = scales, grid_of(values.shape)
        self._members = scales.members(values)
        self.allowed = np.array(scales.allowed)[self._members]
        self.counts = self._grid.counts
        if len(scales.allowed) > 1:
            ones = np.broadcast_to(1.0, values.shape)
            self.counts = np.concatenate([self.counts, self._by_group(ones).clip(min=1)])

    def _by_group(self, values: Array) -> Array:
        if self._scales.axis is not None:
            values = np.einsum(values, range(values.ndim), [self._scales.axis])
        return np.bincount(self._members.reshape(-1), values.reshape(-1), len(self._scales.allowed))

    def means(self, values: Array) -> Array:
        sums = self._grid.sums(values)
        if len(self._scales.allowed) > 1:
            sums = np.concatenate([sums, self._by_group(values)])
        means: Array = sums / self.counts
        return means

    def statistics(self, values: Array, *, whole: bool) -> tuple[Array, Array]:
        """Return each part's mean, and its weighted sum or else, if `whole`, the elements.

        Each is scaled so that it stays below 1 for errors within the tolerance.
        """
        scaled, root = centred(values, self._scales.rows) / self.allowed, np.sqrt(self.counts)
        means = self.means(scaled) / (1 + SIGMAS / root)
        if whole:
            return means, scaled.reshape(-1) / ELEMENT_SIGMAS
        return means, self.means(scaled * weights(values.shape)) * root / SIGMAS

    def place(self, part: int) -> str:
        tiles = len(self._grid.counts)
        if part < tiles:
            return self._grid.place(part)
        return self._scales.place(part - tiles, self._grid.shape)


class Parts(Packed, frozen=True):
    scales: Scales
    limits: tuple[float, float]  # for the two statistics
    sums: tuple[Rounded, Rounded] | None = None  # the statistics, unless the output is stored whole
    overall: float = 1.0  # the limit for all parts together, where rows are centred

    @classmethod
    def of(cls, tolerances: Tolerances, width: int) -> "Parts":
        observed, scales = tolerances.observed, tolerances.scales()
        ordinary, whole = observed.values.ordinary, observed.whole
        partition = _Partition(scales, ordinary)
        plain = scales.allowed == (tolerances.allowed,)
        limits = [tolerances.floor / tolerances.allowed if plain else 1.0] * 2
        margin = (tolerances.movement if scales.rows is None else tolerances.within_rows).margin
        for error in observed.errors if tolerances.measured else ():
            moved = partition.statistics(error, whole=whole)
            limits = [max(old, margin * peak(new)) for old, new in zip(limits, moved, strict=True)]
        first, second = map(short, limits)
        if whole:
            return cls(scales, (first, second))
        means, sums = partition.statistics(ordinary, whole=False)
        rounded = Rounded.of(means, width, first / _STEPS), Rounded.of(sums, width, second / _STEPS)
        return cls(scales, (first, second), rounded)

    def widened(self, allowed: float, atol: float) -> "Parts":
        factor = max(allowed / self.scales.allowed[0], atol / min(self.scales.allowed))
        first, second = (max(limit, factor) for limit in self.limits)
        return Parts(self.scales, (first, second), self.sums, max(self.overall, factor))

    def worst(self, then: Array | None, now: Array, rtol: float) -> Worst:
        partition = _Partition(self.scales, now if then is None else then)
        # Where a part is much larger than its group, as a peak is, its error goes by its own size.
        own = np.abs(centred(now, self.scales.rows)) / partition.allowed * rtol
        sizes = np.sqrt(partition.means(np.square(own))).clip(min=1)
        if then is not None:
            means, elements = partition.statistics(now - then, whole=True)
            errors = [np.abs(means) / sizes, np.abs(elements) / own.reshape(-1).clip(min=1)]
        elif self.sums is not None:
            pairs = zip(self.sums, partition.statistics(now, whole=False), strict=True)
            errors = [(abs(old.difference(new)) - old.step).clip(0) / sizes for old, new in pairs]
        else:
            raise ValueError("a check lacks the sums that it needs")
        scores = [
            np.nan_to_num(x, nan=math.inf) / limit
            for x, limit in zip(errors, self.limits, strict=True)
        ]
        which = int(scores[1].max() >= scores[0].max())
        at = int(scores[which].argmax())
        place = element(at, now.shape) if which and then is not None else partition.place(at)
        score = float(scores[which][at])
        if self.scales.rows is not None:  # the distance, which the shifts swamp, says too little
            sigmas = SIGMAS if then is None else ELEMENT_SIGMAS
            room = self.overall * (1 + 1 / math.sqrt(errors[1].size))
            score = max(score, ratio(rms(errors[1]) * sigmas, room))
        return Worst(ratio(score, 1), place)
