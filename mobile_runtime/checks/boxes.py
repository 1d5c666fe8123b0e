"""`boxes:0.5`: detections must pair up at that IoU with the same labels, in any order.

A second number, as in `boxes:0.5:0.7`, is the score threshold. A detection near it may come or go.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import (
    MOVED_SPECIALS,
    Check,
    CheckResult,
    Observed,
    OutputPair,
    ratio,
)
from mobile_runtime.checks.detections import Detections, Layout
from mobile_runtime.checks.packing import Packed, Rounded, pack_integers, unpack_integers, unpacked
from mobile_runtime.checks.sketch import Distance
from mobile_runtime.checks.values import Values
from mobile_runtime.wire.leaves import Leaf

_THRESHOLDS = (0.25, 0.5)  # between which the lowest score is taken for the model's threshold
_NEAR = 0.05  # above the threshold
_SCORE_DROP = 0.25  # by which a partner's score may be lower, if that is at most half
_SCORE_STEPS = 127
_REMEDY = "Check the preprocessing, the decoding of boxes and any calibration."


class _Stored(Packed, frozen=True):
    layout: Layout
    lowest: float  # of all scores
    corners: Rounded
    scores: bytes
    labels: bytes
    images: bytes

    def detections(self) -> Detections:
        scores = unpack_integers(self.scores) / _SCORE_STEPS
        labels, images = unpack_integers(self.labels), unpack_integers(self.images)
        return Detections(self.corners.values().reshape(-1, 4), scores, labels, images)


@dataclass(frozen=True)
class Boxes(Check):
    name = "boxes"
    usage = "boxes:0.5, with an IoU between 0 and 1, and perhaps a score threshold: boxes:0.5:0.7"
    needs = "boxes [n, 4] beside their scores, or rows of a box and then scores from 0 to 1"
    any_shape = True

    iou: float
    threshold: float | None = None

    def is_valid(self) -> bool:
        return 0 < self.iou < 1 and (self.threshold is None or 0 <= self.threshold < 1 - _NEAR)

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        return Layout.of(leaf, siblings) is not None

    def partners(self, leaf: Leaf, siblings: Sequence[Leaf]) -> list[str]:
        layout = Layout.of(leaf, siblings) or Layout()
        return [path for path in (layout.scores, layout.labels) if path is not None]

    def sketch_size(self, rtol: float) -> tuple[int, int]:
        return 0, 0  # in another order, the same detections are far apart

    def record(self, observed: Observed) -> bytes:
        layout = Layout.of(observed.leaf, observed.siblings)
        if layout is None:
            return b""  # scores or labels, which are stored with their boxes
        found = layout.read(observed.array, {leaf.path: leaf for leaf in observed.siblings})
        least = _least_partner(self._confident(0))
        kept = found.where((found.scores >= least) & np.isfinite(found.corners).all(1))
        integers = np.rint(kept.scores * _SCORE_STEPS), kept.labels, kept.images
        lowest = float(np.nanmin(found.scores, initial=1))
        corners = Rounded.of(kept.corners, 2)
        return _Stored(layout, lowest, corners, *map(pack_integers, integers)).to_bytes()

    def notes(self, observed: Observed, data: bytes) -> list[str]:
        if not data:
            return []
        stored = unpacked(data, _Stored)
        confident = self._confident(stored.lowest)
        if (stored.detections().scores >= confident).any():
            return []
        return [f"has no detection with a score of {confident:.2g}, so none can be missed"]

    def _confident(self, lowest: float) -> float:
        """Return the score at or above which a detection must have a match."""
        found = float(np.clip(lowest, *_THRESHOLDS))
        return (found if self.threshold is None else self.threshold) + _NEAR

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        if not data:
            return CheckResult(0)
        stored = unpacked(data, _Stored)
        then = stored.detections()
        try:
            now = stored.layout.read(pair.now, pair.siblings)
        except ValueError:
            return CheckResult(math.inf, "has other counts of boxes, scores and labels")
        confident = self._confident(min(stored.lowest, now.scores.min(initial=1)))
        if np.isnan(now.scores).any():
            return CheckResult(math.inf, "has scores that are NaN", MOVED_SPECIALS.remedy)
        now = now.where(now.scores >= _least_partner(confident))
        pairs = _pairs(then, now, self.iou, stored.corners.step)
        lost = [i for i in np.flatnonzero(then.scores >= confident).tolist() if i not in pairs]
        paired = {j for j, _ in pairs.values()}
        new = [j for j in np.flatnonzero(now.scores >= confident).tolist() if j not in paired]
        partners = now.corners[[j for j, _ in pairs.values()]]
        ours = np.vstack([then.corners[[*pairs, *lost]], np.zeros((len(new), 4))])
        theirs = np.vstack([partners, np.zeros((len(lost), 4)), now.corners[new]])
        theirs = ours + np.rint((theirs - ours) / (stored.corners.step or 1)) * (
            stored.corners.step or 1
        )
        metrics = Distance.between(Values.of(ours, math.inf), Values.of(theirs, math.inf)).metrics()
        least = min((overlap for _, overlap in pairs.values()), default=1.0)
        metrics |= {"boxes": len(pairs) / len(ours) if len(ours) else 1.0, "iou": least}
        sure = sum(max(then.scores[i], now.scores[j]) >= confident for i, (j, _) in pairs.items())
        counts = int(sure), int(sure) + len(lost) + len(new)
        if not lost and not new:
            return CheckResult(ratio(1 - least, 1 - self.iou), metrics=metrics, counts=counts)
        side, at, word = (then, lost[0], "lost") if lost else (now, new[0], "new")
        corners = ", ".join(f"{x:.3g}" for x in side.corners[at])
        label = int(side.labels[at])
        name = pair.classes[label] if 0 <= label < len(pair.classes) else f"class {label}"
        detail = (
            f"lost {len(lost):,} of {(then.scores >= confident).sum():,} detections and has "
            f"{len(new):,} new; one {word} is {name} at ({corners}), "
            f"with a score of {side.scores[at]:.2f}"
        )
        remedy = _REMEDY
        if self.threshold is None:
            remedy += (
                " If the box is near the model's score threshold, give that as a second number, "
                f"as in boxes:{self.iou:g}:0.7."
            )
        return CheckResult(math.inf, detail, remedy, metrics, counts)


def _least_partner(score: "float | Array") -> Array:
    least: Array = np.maximum(score - _SCORE_DROP, score / 2)
    return least


def _pairs(
    then: Detections, now: Detections, iou: float, step: float
) -> dict[int, tuple[int, float]]:
    """Match each recorded detection, highest score first, with the free one that overlaps most."""
    free, pairs = np.ones(len(now.scores), bool), {}
    areas = (now.corners[:, 2:] - now.corners[:, :2]).prod(1)
    for index in np.argsort(-then.scores, kind="stable").tolist():
        box, score = then.corners[index], then.scores[index]
        sides = np.minimum(box[2:], now.corners[:, 2:]) - np.maximum(box[:2], now.corners[:, :2])
        common = sides.clip(min=0).prod(1)
        overlaps = np.nan_to_num(common / ((box[2:] - box[:2]).prod() + areas - common))
        overlaps[np.isclose(now.corners, box, rtol=0, atol=step).all(1)] = 1  # of any area
        alike = (now.labels == then.labels[index]) & (now.images == then.images[index])
        alike &= np.minimum(now.scores, score) >= _least_partner(np.maximum(now.scores, score))
        overlaps[~(alike & free)] = 0
        if overlaps.max(initial=0) >= iou:
            partner = int(overlaps.argmax())
            free[partner], pairs[index] = False, (partner, float(overlaps[partner]))
    return pairs
