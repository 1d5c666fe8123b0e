"""`topk:5`: in each row, the recorded best class is among the best five."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import Check, Finding, Observed, Pair, is_numeric
from mobile_runtime.checks.packing import pack_integers, unpack_integers
from mobile_runtime.checks.rows import Rows, class_axis
from mobile_runtime.wire.leaves import Leaf

_REMEDY = (
    "Check the order of the classes, the preprocessing and any calibration. "
    "If the classes were nearly tied, choose a clearer sample, or allow more with topk."
)


@dataclass(frozen=True)
class RankCheck(Check):
    """Holds the rank that the recorded best class now has. Of equal scores, the first leads."""

    @property
    def worst_rank(self) -> int:
        raise NotImplementedError

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        rows = Rows.of(leaf.shape)
        scores = is_numeric(leaf, "fiu" if named else "f")
        return scores and rows is not None and rows.classes > self.worst_rank

    def record(self, observed: Observed) -> bytes:
        return b"" if observed.whole else pack_integers(_best(observed.array))

    def notes(self, observed: Observed, data: bytes) -> list[str]:
        array = observed.array
        rows, best = Rows(array.shape, class_axis(array.shape) or 0), _best(array)
        ranks = (_ranks(rows.table(array + error), best) for error in observed.errors)
        if np.isnan(array).any() or all(moved.max() <= self.worst_rank for moved in ranks):
            return []
        return [f"has near ties, so that rounding alone fails {self.name}; choose a clearer sample"]

    def compare(self, data: bytes, pair: Pair) -> Finding:
        rows = Rows(pair.now.shape, class_axis(pair.now.shape) or 0)
        best = unpack_integers(data) if pair.then is None else _best(pair.then)
        table = rows.table(pair.now)
        if len(best) != rows.count:
            raise ValueError("a check has classes for other rows")
        ranks = _ranks(table, best)
        row, lost = int(ranks.argmax()), int((ranks > self.worst_rank).sum())
        metrics = {"top1": float((ranks == 1).mean()), self.name: 1 - lost / rows.count}
        detail = (
            f"has the best class {table[row].argmax()} at {rows.place(row)}; "
            f"it was {best[row]}, which is now number {ranks[row]}"
        )
        if np.isnan(table[row]).any():
            detail = f"has NaN at {rows.place(row)}, where the best class was {best[row]}"
        if rows.count > 1:
            detail += f" ({lost:,} of {rows.count:,} rows fail)"
        return Finding(int(ranks[row]) / self.worst_rank, detail, _REMEDY, metrics)


def _ranks(table: Array, best: Array) -> Array:
    """Return the place of one class in each row, from 1. NaN counts as ahead of it."""
    own = np.take_along_axis(table, best[:, None], 1)
    ahead = ~(table <= own) | ((table == own) & (np.arange(table.shape[1]) < best[:, None]))
    ranks: Array = ahead.sum(1) + 1
    return ranks


def _best(scores: Array) -> Array:
    return np.ravel(scores.argmax(class_axis(scores.shape)))


@dataclass(frozen=True)
class TopK(RankCheck):
    name = "topk"
    usage = "topk:5, with a whole number from 1"
    needs = "rows of more float scores than that"

    k: float

    @property
    def worst_rank(self) -> int:
        return int(self.k)

    def is_valid(self) -> bool:
        return self.k >= 1 and self.k % 1 == 0
