"""Part of `close`: each row's top classes must keep their order, unless they were nearly tied."""

import math
from collections.abc import Sequence

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import RECORD_AGAIN, CheckResult, ratio
from mobile_runtime.checks.packing import (
    Packed,
    deflated,
    inflated,
    pack_integers,
    short,
    unpack_integers,
)
from mobile_runtime.checks.rows import Rows, class_name, top_class_change
from mobile_runtime.checks.scales import Tolerances
from mobile_runtime.checks.tolerances import MARGIN, Movement
from mobile_runtime.checks.values import Values, hashes, peak

LEAD_SIGMAS = 6  # times an error's root mean square, by which it moves no lead
_LISTED = 32  # leaders that are stored by their class; more rows than this share checksums
_DEPTH = 5
_WATCHED = 8  # leaders whose movement is measured
CHECKSUMS = 8
PRIME = 32749  # a checksum is a remainder by this, which fits two bytes
_MOST_TIE_BYTES = 72
_LOWEST = -1e307  # the score of a special value
_REMEDY = f"Check the order of the classes and the preprocessing. {RECORD_AGAIN}"


class Leaders(Packed, frozen=True):
    margin: float  # scores that are closer than this are nearly tied
    listed: bytes = b""  # for each leader, twice its class, plus 1 if it is clear of the next
    stride: int = 0  # this and the rest stand in for `listed`, and cover every so many rows
    ties: bytes = b""  # a bit for each such row, deflated
    checksums: bytes = b""  # of the top classes of the others, for each stretch of rows

    @classmethod
    def of(cls, tolerances: Tolerances, rows: Rows) -> "Leaders":
        table = _table(tolerances.observed.values, rows)
        order = _order(table, _WATCHED)
        margin = short(_margin(tolerances, rows, order))
        if tolerances.observed.whole:
            return cls(margin)
        if rows.count <= _LISTED:
            return cls(margin, pack_integers(_listed(table, order, margin)))
        scores = np.take_along_axis(table, order[:, :2], 1)
        tied, stride = scores[:, 0] - scores[:, 1] <= margin, 1
        while len(ties := deflated(np.packbits(tied[::stride]).tobytes())) > _MOST_TIE_BYTES:
            stride = (stride * 3 // 2 + 1) | 1  # odd, so as not to follow the columns of an image
        checksums = _checksums(order[::stride, 0], tied[::stride])
        return cls(margin, b"", stride, ties, pack_integers(checksums))

    def widened(self, margin: float) -> "Leaders | None":
        """Return a copy with a wider tie margin, or None if only checksums are stored."""
        if margin <= self.margin:
            return self
        listed = pack_integers(unpack_integers(self.listed) & ~1) if self.listed else b""
        return None if self.stride else Leaders(margin, listed)

    def listed_in(self, then: Values | None, rows: Rows) -> Array:
        """Return `listed` by row, computed from `then` if the output is stored whole."""
        if then is None:
            return unpack_integers(self.listed).reshape(rows.count, -1)
        table = _table(then, rows)
        return _listed(table, _order(table, _WATCHED), self.margin)

    def tied(self, rows: Rows) -> Array:
        """Return whether each of the rows that `stride` picks was nearly tied."""
        count = len(range(0, rows.count, self.stride))
        return np.unpackbits(np.frombuffer(inflated(self.ties, count), np.uint8))[:count].view(bool)

    def compare(
        self, then: Values | None, now: Values, rows: Rows, names: Sequence[str]
    ) -> CheckResult:
        table = _table(now, rows)
        if then is not None or self.listed:
            return self._ranks(self.listed_in(then, rows), table, rows, names)
        best = table[:: self.stride].argmax(1)
        wrong = np.flatnonzero(_checksums(best, self.tied(rows)) != unpack_integers(self.checksums))
        if not wrong.size:
            return CheckResult(0)
        start, stop = _stretches(best.size)[wrong[0] : wrong[0] + 2]
        first, last = (rows.place(int(row) * self.stride) for row in (start, stop - 1))
        return CheckResult(math.inf, f"has another top class between {first} and {last}", _REMEDY)

    def _ranks(self, listed: Array, table: Array, rows: Rows, names: Sequence[str]) -> CheckResult:
        """Score each recorded top class by how far a class that was behind it is now ahead."""
        every, rest = np.arange(rows.count), table.copy()
        worst = CheckResult(0)
        for rank, (classes, clear) in enumerate(zip(listed.T >> 1, listed.T & 1, strict=True)):
            own = rest[every, classes]
            rest[every, classes] = -np.inf
            lead = rest.max(1) - own
            # Past a leader that was clear, another class has come by more than the margin.
            moved = np.where((clear == 1) & (lead >= 0), np.maximum(lead, self.margin) * 2, lead)
            row = int(moved.argmax())
            score = ratio(float(moved[row]), self.margin)
            if score > worst.score and worst.passed:
                then, scores = int(classes[row]), table[row]
                if rank:
                    old, new = (
                        class_name(x, rows.classes, names) for x in (then, int(rest[row].argmax()))
                    )
                    detail = (
                        f"the class in place {rank + 1} changed from {old} to {new}"
                        f"{rows.at(row)} ({old} is now {lead[row]:.2g} behind it)"
                    )
                else:
                    place = max(int((scores > scores[then]).sum()) + 1, 2)
                    detail = top_class_change(scores, then, place, rows.at(row), names)
                worst = CheckResult(score, detail, _REMEDY, joiner=": ")
        return worst


def _table(values: Values, rows: Rows) -> Array:
    scores = values.ordinary
    if values.special.size:
        scores = scores.copy()
        scores.reshape(-1)[values.special] = _LOWEST
    return rows.table(scores)


def _order(table: Array, count: int) -> Array:
    """Return the top classes of each row, best first."""
    if table.shape[1] <= count:
        return np.argsort(-table, 1, kind="stable")
    best = np.argpartition(table, -count, 1)[:, -count:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(table, best, 1), 1), 1)


def _listed(table: Array, order: Array, margin: float) -> Array:
    depth = min(max(_LISTED // len(table), 1), _DEPTH, table.shape[1] - 1)
    scores = np.take_along_axis(table, order[:, : depth + 1], 1)
    listed: Array = order[:, :depth] * 2 + (-np.diff(scores) > margin)
    return listed


def _margin(tolerances: Tolerances, rows: Rows, order: Array) -> float:
    """Return how far the lead of one class over another may move."""
    observed = tolerances.observed
    table = rows.table(observed.values.ordinary)
    best = table[np.arange(rows.count), order[:, 0]]
    rounding = 2 * float(np.finfo(observed.array.dtype).eps) * peak(best)
    # This holds for any error within the tolerance. Most errors move the leaders alike, though.
    loose = max(2 * observed.rtol * peak(best), LEAD_SIGMAS * tolerances.allowed)
    if not tolerances.measured:
        return max(loose, rounding)
    errors = [np.take_along_axis(rows.table(error), order, 1) for error in observed.errors]
    leads = [error[:, 1:] - error[:, :1] for error in errors]
    measured = 2 * max(map(peak, leads)) * Movement.of(leads).margin / MARGIN
    headroom = tolerances.allowed / tolerances.movement.allowed
    floor = observed.rtol * peak(best - table.mean(1)) + (observed.options.atol or 0) * LEAD_SIGMAS
    return max(measured, min(measured * headroom, loose), floor, rounding)


def _stretches(count: int) -> Array:
    return np.unique(np.arange(CHECKSUMS + 1) * count // CHECKSUMS)


def _checksums(best: Array, tied: Array) -> Array:
    terms = np.where(tied, 0, best) * (hashes(best.size) % (PRIME - 1) + 1)
    checksums: Array = np.add.reduceat(terms, _stretches(best.size)[:-1]) % PRIME
    return checksums
