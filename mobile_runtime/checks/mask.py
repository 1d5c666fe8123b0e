"""`mask:0.99`: at least that share of the pixels keeps its class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import Check, CheckResult, Observed, OutputPair, is_numeric, ratio
from mobile_runtime.checks.labels import SUMMARY_BYTES, Changes, Labels
from mobile_runtime.checks.packing import Packed, unpacked
from mobile_runtime.checks.rows import class_axis
from mobile_runtime.wire.leaves import Leaf

_NAN_CLASS = -1
_ROUNDING = 1e-12  # of 1 - share, so that exactly that share passes
_REMEDY = (
    "Check the order of the classes, the resizing and any calibration, or lower the check's share."
)


class _Stored(Packed, frozen=True):
    axis: int | None  # of the classes' scores
    cut: float | None  # above which a lone score means the class 1
    labels: Labels = Labels()


@dataclass(frozen=True)
class Mask(Check):
    name = "mask"
    usage = "mask:0.99, with a share above 0 and up to 1"
    needs = "a map of classes or of their scores, with a height and a width"

    share: float

    def is_valid(self) -> bool:
        return 0 < self.share <= 1

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        sides = sum(size > 1 for size in leaf.shape)
        return is_numeric(leaf, "fiub") and 0 not in leaf.shape and sides >= (1 if named else 2)

    def summary_bytes(self) -> int:
        return SUMMARY_BYTES

    def record(self, observed: Observed) -> bytes:
        axis, cut = _reading(observed.array)
        labels = Labels() if observed.whole else Labels.of(_classes(observed.array, axis, cut))
        return _Stored(axis, cut, labels).to_bytes()

    def notes(self, observed: Observed, data: bytes) -> list[str]:
        classes = _classes(observed.array, *_reading(observed.array))
        commonest = np.unique(classes, return_counts=True)[1].max() / classes.size
        if commonest < self.share:
            return []
        return [f"is {commonest:.1%} one class, so a blank mask would pass mask:{self.share:g}"]

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        stored = unpacked(data, _Stored)
        now = _classes(pair.now, stored.axis, stored.cut)
        if pair.then is None:
            changes = stored.labels.changes(now)
        else:
            changes = Changes.between(_classes(pair.then, stored.axis, stored.cut), now)
        detail = (
            f"has another class in {changes} of its pixels, most of all in {changes.place}; "
            f"{100 * (1 - self.share):.3g}% may change"
        )
        score = ratio(changes.share, 1 - self.share + _ROUNDING)
        counts = round((1 - changes.share) * now.size), now.size
        return CheckResult(score, detail, _REMEDY, {"mask": 1 - changes.share}, counts)


def _reading(values: Array) -> tuple[int | None, float | None]:
    """Return how to get classes from the values: the axis for argmax, a threshold, or neither."""
    if values.dtype.kind != "f":
        return None, None
    batch_of_one = (1, *values.shape[-3:])
    if values.ndim >= 3 and min(values.shape[-3:]) > 1:
        return (-3 if class_axis(batch_of_one) == 1 else -1), None
    if np.array_equal(values, np.rint(values)):
        return None, None
    return None, 0.5 if values.min() >= 0 and values.max() <= 1 else 0.0


def _classes(values: Array, axis: int | None, cut: float | None) -> Array:
    if values.dtype.kind != "f":
        return values
    if axis is not None:
        classes, unknown = (
            values.argmax(axis, keepdims=True),
            np.isnan(values).any(axis, keepdims=True),
        )
    elif cut is not None:
        classes, unknown = values > cut, np.isnan(values)
    else:
        classes, unknown = np.rint(values), ~np.isfinite(values)
    return np.where(unknown, _NAN_CLASS, classes.astype(np.int64))
