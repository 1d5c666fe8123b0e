"""Finds the boxes, scores and labels among a detector's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.base import is_numeric
from mobile_runtime.checks.packing import Packed
from mobile_runtime.wire.leaves import Leaf

_BOX = 4  # numbers
_EMPTY_ROWS = 0.05  # at least this share of a raw detector's rows holds no object
_HIGH_TOTAL = 0.5  # of a row's class scores
_SCORE_ROOM = 0.02  # above 1, for quantized scores
# How the numbers beside a box are read: a score and a label in either order or the score alone,
# objectness and then a score for each class, or only those; or logits, the last for no object.
Reading = Literal["score", "label first", "objectness", "classes", "softmax", "sigmoid"]


@dataclass(frozen=True)
class Detections:
    corners: Array  # [n, 4]
    scores: Array
    labels: Array
    images: Array  # each one's place in the batch

    def where(self, chosen: Array) -> "Detections":
        fields = self.corners, self.scores, self.labels, self.images
        return Detections(*(field[chosen] for field in fields))


class Layout(Packed, frozen=True):
    reading: Reading = "score"
    centred: bool = False  # a box is its centre and size, and not two corners
    transposed: bool = False  # the one tensor has a column for each detection
    scores: str | None = None  # the paths of separate tensors
    labels: str | None = None

    @classmethod
    def of(cls, leaf: Leaf, siblings: Sequence[Leaf]) -> "Layout | None":
        """Infer how `leaf` and its siblings hold detections, or return None if it has no boxes."""
        if leaf.values is None or not is_numeric(leaf, "f") or len(leaf.shape) not in (2, 3):
            return None
        if leaf.shape[-1] == _BOX:
            return cls._separate(leaf, leaf.values, siblings)
        if any(other.shape == (*leaf.shape[:-1], _BOX) for other in siblings):
            return None  # these are the scores of those boxes
        for transposed in (False, True):
            rows = leaf.values.swapaxes(-1, -2) if transposed else leaf.values
            reading = _reading(rows[..., _BOX:]) if rows.shape[-1] > _BOX else None
            if reading:
                return cls(reading, _is_centred(rows[..., :_BOX]), transposed)
        return None

    @classmethod
    def _separate(cls, leaf: Leaf, boxes: Array, siblings: Sequence[Leaf]) -> "Layout | None":
        rows = leaf.shape[:-1]
        near = [
            (other.path, other.values)
            for other in siblings
            if other.values is not None and is_numeric(other, "fiu") and other is not leaf
            if other.keys[:-1] == leaf.keys[:-1]
        ]
        columns = [(path, x) for path, x in near if x.shape in (rows, (*rows, 1))]
        columns.sort(key=lambda column: _is_whole(column[1]))  # scores before labels
        scores = next((path for path, x in columns if x.dtype.kind == "f" and _is_score(x)), None)
        if scores is not None:
            labels = next((path for path, x in columns if path != scores and _is_whole(x)), None)
            return cls("score", _is_centred(boxes), False, scores, labels)
        for path, table in near:
            if table.shape[:-1] == rows and table.dtype.kind == "f":
                no_object = table.size and np.median(table.argmax(-1)) == table.shape[-1] - 1
                logits: Reading = "softmax" if no_object and table.shape[-1] > 1 else "sigmoid"
                reading = "classes" if _is_score(table) and not no_object else logits
                return cls(reading, _is_centred(boxes), False, path)
        return None

    def read(self, values: Array, siblings: Mapping[str, Leaf]) -> Detections:
        """Extract the detections. Raise ValueError if the outputs do not have this layout."""
        rows = (values.swapaxes(-1, -2) if self.transposed else values).astype(np.float64)
        images = np.indices(rows.shape[:-1])[0].reshape(-1) * (rows.ndim - 2)
        rows = rows.reshape(-1, rows.shape[-1])
        corners, rest = rows[:, :_BOX], rows[:, _BOX:]
        if not len(rows):
            return Detections(np.zeros((0, _BOX)), np.zeros(0), images, images)
        if self.scores is not None:
            paths = [path for path in (self.scores, self.labels) if path is not None]
            parts = (np.asarray(siblings[path].values, np.float64) for path in paths)
            rest = np.hstack([part.reshape(len(rows), -1) for part in parts])
        if self.centred:
            centres, halves = corners[:, :2], corners[:, 2:] / 2
            corners = np.hstack([centres - halves, centres + halves])
        scores, labels = _scores_and_labels(rest, self.reading)
        return Detections(corners, scores, np.nan_to_num(labels).astype(np.int64), images)


def _is_whole(values: Array) -> bool:
    return bool(np.array_equal(values, np.rint(values)))


def _is_score(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1 + _SCORE_ROOM)).all())


def _is_centred(boxes: Array) -> bool:
    return bool((boxes[..., 2:] < boxes[..., :2]).any())


def _reading(rest: Array) -> Reading | None:
    """Decide what the numbers after each box of one tensor are."""
    first, last = rest[..., 0], rest[..., -1]
    if _is_score(first) and (rest.shape[-1] == 1 or (rest.shape[-1] == 2 and _is_whole(last))):
        return "score"
    if rest.shape[-1] == 2 and _is_whole(first) and _is_score(last):
        return "label first"
    if not _is_score(rest):
        return None
    # Beside objectness, class scores are high even where there is no object.
    high = rest.size and np.quantile(rest[..., 1:].sum(-1), _EMPTY_ROWS) > _HIGH_TOTAL
    return "objectness" if high else "classes"


def _scores_and_labels(rest: Array, reading: Reading) -> tuple[Array, Array]:
    match reading:
        case "score":
            return rest[:, 0], rest[:, 1] if rest.shape[1] > 1 else np.zeros(len(rest))
        case "label first":
            return rest[:, 1], rest[:, 0]
        case "objectness":
            return rest[:, 0], rest[:, 1:].argmax(1)
        case "softmax":
            if not _is_score(rest):
                rest = np.exp(rest - np.logaddexp.reduce(rest, 1, keepdims=True))
            rest = rest[:, :-1]
        case "sigmoid":
            rest = np.exp(-np.logaddexp(0, -rest))
    return rest.max(1), rest.argmax(1)
