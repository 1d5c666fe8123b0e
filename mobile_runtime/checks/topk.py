"""`topk:5`: in each row, the recorded top class is among the top five."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import Check, CheckResult, Observed, OutputPair, is_numeric
from mobile_runtime.checks.packing import pack_integers, unpack_integers
from mobile_runtime.checks.rows import Rows, class_axis, class_name, top_class_change
from mobile_runtime.wire.leaves import Leaf

_REMEDY = "Check the order of the classes, the preprocessing and any calibration."
_NEAR_TIE = 0.1  # of the distance from a row's top score to its median


@dataclass(frozen=True)
class RankCheck(Check):
    """Checks the rank that the recorded top class now has. In a tie, the lower index wins."""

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
        ranks = (ranks_of(rows.table(array + error), best) for error in observed.errors)
        if np.isnan(array).any() or all(moved.max() <= self.worst_rank for moved in ranks):
            return []
        return [f"has near ties, so that rounding alone fails {self.name}; choose a clearer sample"]

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        rows = Rows(pair.now.shape, class_axis(pair.now.shape) or 0)
        best = unpack_integers(data) if pair.then is None else _best(pair.then)
        table = rows.table(pair.now)
        if len(best) != rows.count:
            raise ValueError("a check has classes for other rows")
        ranks = ranks_of(table, best)
        row, lost = int(ranks.argmax()), int((ranks > self.worst_rank).sum())
        metrics = {"top1": float((ranks == 1).mean()), self.name: 1 - lost / rows.count}
        then, rank = int(best[row]), int(ranks[row])
        detail, remedy = (
            top_class_change(table[row], then, rank, rows.at(row), pair.classes),
            _REMEDY,
        )
        if np.isnan(table[row]).any():
            detail = f"NaN at {rows.place(row)}, where the top class was "
            detail += class_name(then, rows.classes, pair.classes)
        elif _is_near_tie(table[row], then):
            remedy = (
                f"The classes are nearly tied. Choose a clearer sample, or use topk:{rank} "
                "in place of this check."
            )
        if rows.count > 1:
            detail += f"; {lost:,} of {rows.count:,} rows fail"
        return CheckResult(rank / self.worst_rank, detail, remedy, metrics, joiner=": ")


def _is_near_tie(scores: Array, then: int) -> bool:
    """Return whether class `then` nearly ties for the top. The lowest class never counts."""
    finite = scores[np.isfinite(scores)].astype(np.float64)
    if not finite.size or scores[then] <= finite.min():
        return False
    return bool(finite.max() - scores[then] < _NEAR_TIE * (finite.max() - np.median(finite)))


def ranks_of(table: Array, best: Array) -> Array:
    """Return the rank, from 1, of the class `best` in each row. NaN ranks ahead of it."""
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
