"""The default check for integers, booleans and text: equality, up to `atol` and outliers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks import labels
from mobile_runtime.checks.base import (
    RECORD_AGAIN,
    Check,
    CheckResult,
    Observed,
    OutputPair,
    is_numeric,
    ratio,
)
from mobile_runtime.checks.labels import Labels
from mobile_runtime.checks.packing import Packed, Rounded, pack_integers, unpack_integers, unpacked
from mobile_runtime.checks.tiles import element, grid_of
from mobile_runtime.checks.values import hashes, reals
from mobile_runtime.wire.leaves import Leaf

_PRIME = 251  # a tile's checksum is its remainder by this, which fits a byte
_SPOT_BYTES = 160  # of elements that are stored as they are
_SIGMAS = 4  # of room for an estimate
_SKETCH_SUMS = 32
ROUNDING = 1e-12


class Stored(Packed, frozen=True):
    checksum: int = 0  # this and the next where nothing may differ
    tiles: bytes = b""
    labels: Labels | None = None  # where there is no atol
    spots: bytes = b""  # this and the rest where there is
    means: Rounded | None = None
    reach: float = 0.0  # from the least element to the greatest


@dataclass(frozen=True)
class Equal(Check):
    name = "equal"

    atol: float = 0
    outliers: float = 0

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        return leaf.values is not None and not is_numeric(leaf, "fc")

    def sketch_size(self, rtol: float) -> tuple[int, int]:
        return (_SKETCH_SUMS, 3) if self.atol else (_SKETCH_SUMS // 2, 4)

    def summary_bytes(self) -> int:
        return labels.SUMMARY_BYTES if self.atol or self.outliers else labels.SUMMARY_BYTES // 2

    def record(self, observed: Observed) -> bytes:
        values = observed.array
        if observed.whole:
            return b""
        if self.atol:
            ordinary, grid = observed.values.ordinary, grid_of(values.shape)
            means = Rounded.of(grid.sums(ordinary) / grid.counts, 2)
            spots = pack_integers(_spots(values))
            return Stored(spots=spots, means=means, reach=float(np.ptp(ordinary))).to_bytes()
        if self.outliers:
            return Stored(labels=Labels.of(values)).to_bytes()
        return Stored(*_checksums(values)).to_bytes()

    def notes(self, observed: Observed, data: bytes) -> list[str]:
        moved = max((int((np.abs(x) > self.atol).sum()) for x in observed.errors), default=0)
        if moved <= self.outliers * observed.array.size:
            return []
        most = max(float(np.abs(error).max()) for error in observed.errors)
        advice = "that is more than the given tolerance allows"
        if not (self.atol or self.outliers):
            advice = "choose a sample without near ties, or allow that with --atol or --outliers"
        return [
            f"changes in {moved:,} of {observed.array.size:,} elements, by up to {most:g}, when "
            f"rounding differs, and so may fail elsewhere; {advice}"
        ]

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        if pair.then is not None:
            return self.compare_whole(pair.then, pair.now)
        stored = unpacked(data, Stored)
        if stored.means is not None:
            return self._compare_spots(stored, stored.means, pair)
        if stored.labels is not None:
            changes = stored.labels.changes(pair.now)
            detail = f"differs in {changes} of its elements, most of all in {changes.place}"
            result = self._finding(changes.share, detail)
            return self._compare_distance(pair) if self.atol and not result.passed else result
        checksum, tiles = _checksums(pair.now)
        if (checksum, tiles) == (stored.checksum, stored.tiles):
            return CheckResult(0, metrics={"equal": 1.0})
        if self.atol or self.outliers:
            return self._compare_distance(pair)
        wrong = np.flatnonzero(
            np.frombuffer(tiles, np.uint8) != np.frombuffer(stored.tiles, np.uint8)
        )
        where = f", first in {grid_of(pair.now.shape).place(int(wrong[0]))}" if wrong.size else ""
        return CheckResult(math.inf, f"has other values{where}", self._remedy)

    def _compare_distance(self, pair: OutputPair) -> CheckResult:
        """Compare by the sketch alone, for a tolerance that was set after recording."""
        error = pair.measured().error / math.sqrt(pair.now.size)
        detail = f"is off by {error:.2g} on average; the tolerance is {self.allowed_rms:.2g}"
        return CheckResult(ratio(error, self.allowed_rms), detail, self._remedy)

    @property
    def _remedy(self) -> str:
        """The advice on a failure, which suggests only options that are not yet set."""
        options = [
            *([] if self.atol else ["--atol, for magnitudes such as audio"]),
            *([] if self.outliers else ["--outliers, the share of elements that may differ"]),
        ]
        how = f"record it with {', or with '.join(options)}" if options else "allow more"
        return f"If such differences are harmless, {how}. {RECORD_AGAIN}"

    @property
    def allowed_rms(self) -> float:
        return math.sqrt(self.atol**2 + self.outliers * (self.atol + 1) ** 2)

    def allowed_spots(self, count: int) -> float:
        """Return how many of `count` spot-checked elements may be off by more than `atol`."""
        likely = self.outliers * count
        return likely + _SIGMAS * math.sqrt(likely) + (2 if likely else 0)

    def allowed_estimate(self, reach: float) -> float:
        """Return the root mean square error that the sketch may show."""
        most = math.sqrt(self.atol**2 + self.outliers * reach**2)
        return most * (1 + _SIGMAS / math.sqrt(2 * _SKETCH_SUMS))

    def allowed_shifts(self, reach: float, counts: Array) -> Array:
        """Return how far the mean of each tile may move, for tiles of so many elements."""
        shifts: Array = self.atol + np.minimum(self.outliers * counts.sum() / counts, 1) * reach
        return shifts

    def _finding(self, share: float, detail: str) -> CheckResult:
        if self.outliers:
            detail += f"; {100 * self.outliers:g}% may"
        score = ratio(share, self.outliers * (1 + ROUNDING))
        return CheckResult(score, detail, self._remedy, {"equal": 1 - share})

    def compare_whole(self, then: Array, now: Array) -> CheckResult:
        gaps = _gaps(then, now)
        wrong = int((gaps > self.atol).sum())
        if not wrong:
            return self._finding(0, "")
        worst = int(gaps.argmax())
        detail = (
            f"differs in {wrong:,} of {now.size:,} elements; {element(worst, now.shape)} "
            f"is {now.flat[worst]}, and was {then.flat[worst]}"
        )
        return self._finding(wrong / now.size, detail)

    def _compare_spots(self, stored: Stored, means: Rounded, pair: OutputPair) -> CheckResult:
        """Compare by spot checks, the sketch and the tiles' means, without the full output."""
        now, grid = pair.now, grid_of(pair.now.shape)
        spots = _spots(now)
        wrong = int(
            (_gaps(unpack_integers(stored.spots).astype(now.dtype), spots) > self.atol).sum()
        )
        error = pair.measured().error / math.sqrt(now.size)
        shifts = np.abs(means.difference(grid.sums(reals(now)) / grid.counts)) - means.step
        shifts /= self.allowed_shifts(stored.reach, grid.counts)
        score = max(
            ratio(wrong, self.allowed_spots(spots.size)),
            ratio(error, self.allowed_estimate(stored.reach)),
            float(shifts.max()),
        )
        detail = (
            f"is off by more than {self.atol:g}: by {error:.2g} on average, "
            f"and most of all in {grid.place(int(shifts.argmax()))}"
        )
        return replace(self._finding(wrong / spots.size, ""), score=score, detail=detail)


def _gaps(then: Array, now: Array) -> Array:
    """Return the absolute differences, which are exact for any integers."""
    high, low = (pick(then, now).astype(np.uint64) for pick in (np.maximum, np.minimum))
    return high.reshape(-1) - low.reshape(-1)


def spot_positions(size: int, itemsize: int) -> Array:
    return hashes(_SPOT_BYTES // min(itemsize, 2)).astype(np.int64) * size >> 31


def _spots(values: Array) -> Array:
    spots: Array = values.reshape(-1)[spot_positions(values.size, values.itemsize)]
    return spots


def _checksums(values: Array) -> tuple[int, bytes]:
    """Return the sum of each element times an odd hash, modulo 2**64, and a byte for each tile."""
    terms = values.reshape(-1).astype(np.int64) * (hashes(values.size) | 1)
    sums = grid_of(values.shape).sums(terms)
    return int(sums.sum()), (sums % _PRIME).astype(np.uint8).tobytes()
