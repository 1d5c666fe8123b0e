"""Scores one example's outputs against the baseline's, for the task that its checks imply."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from inflaters.dtypes import Array
from inflaters.errors import InvalidValueError
from inflaters.units import format_tensor
from inflaters.user_code import user_code
from mobile_runtime.checks.agreement import compare_leaves
from mobile_runtime.checks.base import is_numeric
from mobile_runtime.checks.boxes import Boxes
from mobile_runtime.checks.faults import NAN_OUTPUT
from mobile_runtime.checks.mask import Mask
from mobile_runtime.checks.recording import name_of, only_specials
from mobile_runtime.checks.rows import Rows
from mobile_runtime.checks.sketch import Distance
from mobile_runtime.checks.texts import parse_check
from mobile_runtime.checks.topk import RankCheck, ranks_of
from mobile_runtime.checks.values import Values
from mobile_runtime.data.examples import DataSet, Example, Metric
from mobile_runtime.data.tally import Tally
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.wire.data import Disagreement
from mobile_runtime.wire.leaves import Leaf

CHANGED = "changed-answers"
_TOP_CLASSES = "top classes"
_COUNTED = {Mask: "pixels", Boxes: "detections"}
_USUAL_K = 5
_NO_CLASS = -1  # for scores with NaN


@dataclass(frozen=True)
class _Row:
    """One row of an example, with the classes that the models give it."""

    name: str
    old: float
    new: float
    label: int | None
    sqnr_db: float | None


@dataclass
class Scorer:
    """Adds each example to the tally of one model."""

    data: DataSet
    metrics: Mapping[str, Metric]
    tally: Tally = field(default_factory=Tally)
    # Whether a lone score is a probability or a logit shows only when all have been seen.
    _lone_scores: list[_Row] = field(default_factory=list)

    @np.errstate(all="ignore")
    def add(self, example: Example, old: Sequence[Leaf], new: Sequence[Leaf]) -> None:
        checks = [parse_check(text) for text in example.checks]
        counted = next((_COUNTED[type(x)] for _, x in checks if type(x) in _COUNTED), None)
        new = _paired(old, new, any_shape=counted == _COUNTED[Boxes])
        for leaf in new:
            if leaf.values is not None and (word := only_specials(leaf.values)):
                detail = f"{name_of(leaf.path)} holds nothing but {word} for {example.name}"
                self.tally.fault(NAN_OUTPUT, detail)
                break
        passes, counts, figures = self._checked(example, old, new)
        if counted and not passes and not counts[1]:  # as with NaN, where nothing could be paired
            counts = 0, 1
        sqnr_db = self._add_distance(example, figures)
        ranked = [(path, x) for path, x in checks if isinstance(x, RankCheck)]
        classifies = bool(ranked or example.labels or self.data.classes) and not counted
        if classifies or not checks:
            path, k = (ranked[0][0], ranked[0][1].worst_rank) if ranked else ("", 1)
            pairs = [(a, b) for a, b in zip(old, new, strict=True) if a.path.startswith(path)]
            if self._add_classes(example, pairs, k, sqnr_db, surely=classifies):
                return self._add_metrics(example, old, new)
        if not counted and checks:
            counted, counts = f"examples that pass {', '.join(example.checks)}", (int(passes), 1)
        elif not counted and (whole := _whole_numbers(old, new)):
            counted, counts = "elements", whole
        self._add_counts(example, counted, counts, sqnr_db)
        return self._add_metrics(example, old, new)

    def finished(self) -> Tally:
        rows, self._lone_scores = self._lone_scores, []
        scores = np.array([(row.old, row.new) for row in rows]).reshape(-1, 2)
        cuts = np.where(((scores < 0) | (scores > 1)).any(0), 0, 0.5)
        classes = np.where(np.isnan(scores), _NO_CLASS, scores > cuts)
        self._add_rows([replace(x, old=a, new=b) for x, (a, b) in zip(rows, classes, strict=True)])
        return self.tally

    def _checked(
        self, example: Example, old: Sequence[Leaf], new: Sequence[Leaf]
    ) -> tuple[bool, tuple[int, int], Mapping[str, float]]:
        """Return whether it passes its checks, their counts, and the worst output's distances."""
        if not example.checks:
            distances = [
                Distance.between(then := Values.of(a.values), Values.of(b.values, then.threshold))
                for a, b in zip(old, new, strict=True)
                if a.values is not None and b.values is not None and a.values.size
                if is_numeric(a, "fc")
            ]
            names = ("sqnr_db", "cosine") if distances else ()
            return True, (0, 0), {x: min(getattr(one, x) for one in distances) for x in names}
        options = CheckOptions(checks=example.checks)
        judgement = compare_leaves(old, new, options, classes=self.data.classes).judgement
        self.tally.shares["passing"].add(judgement.passes, 1)
        if not judgement.passes:
            self.tally.fault(CHANGED, f"{example.name}: {judgement.detail}")
        return judgement.passes, judgement.counts, judgement.metrics

    def _add_distance(self, example: Example, figures: Mapping[str, float]) -> float | None:
        for name, shown in (("sqnr_db", float), ("cosine", lambda mean: min(mean, 1.0))):
            if name in figures:
                self.tally.average(name, -1, shown).add(figures[name], lambda _: example.name)
        return figures.get("sqnr_db")

    def _add_counts(
        self, example: Example, what: str | None, counts: tuple[int, int], sqnr_db: float | None
    ) -> None:
        self.tally.count += 1
        self._agree_on(what)
        self.tally.agreement.add(*counts)
        share = counts[0] / counts[1] if counts[1] else None
        if (share is not None and share < 1) or (what is None and sqnr_db is not None):
            found = Disagreement(input=example.name, agreement=share, sqnr_db=sqnr_db)
            self.tally.disagree((-(share or 0), -(sqnr_db or 0)), found)

    def _agree_on(self, what: str | None) -> None:
        if self.tally.count > 1 and self.tally.agreement_of not in (None, what):
            raise InvalidValueError(
                f"Its agreement would count {what or 'nothing'}, and that of earlier examples "
                f"{self.tally.agreement_of}. Give each task a data set of its own."
            )
        self.tally.agreement_of = what

    def _add_classes(
        self,
        example: Example,
        pairs: Sequence[tuple[Leaf, Leaf]],
        k: int,
        sqnr_db: float | None,
        *,
        surely: bool,
    ) -> bool:
        """Tally the example as a classification, or return False if no output has classes.

        Unless it is `surely` a classifier, only outputs like [batch, classes] count.
        """
        labels, found = example.labels, _classifying(pairs, len(example.labels), surely=surely)
        if found is None and labels:
            shapes = ", ".join(format_tensor(x.dtype, x.shape) for x, _ in pairs)
            raise InvalidValueError(
                f"No output has a class, or a row of scores, for each of its {len(labels):,} "
                f"labels: the model gives {shapes}. Check the labels, or leave them out."
            )
        if found is None:
            return False
        old, new = found
        lone = old.ndim == 1 and old.dtype.kind == "f"
        if old.ndim > 1 or lone:
            self._check_classes(labels, 2 if lone else old.shape[1])
        if old.ndim > 1:
            self._add_top_k(old, new, labels, _USUAL_K if k == 1 else k)
            old, new = (np.where(np.isnan(x).any(1), _NO_CLASS, x.argmax(1)) for x in (old, new))
        rows = [
            _Row(
                f"{example.name}[{at}]" if len(old) > 1 else example.name,
                *pair,
                labels[at] if labels else None,
                sqnr_db,
            )
            for at, pair in enumerate(zip(old.tolist(), new.tolist(), strict=True))
        ]
        self.tally.count += len(rows) if labels else 1
        self._agree_on(_TOP_CLASSES)
        if lone:
            self._lone_scores += rows
        else:
            self._add_rows(rows, together=not labels)
        return True

    def _check_classes(self, labels: Sequence[int], classes: int) -> None:
        names = self.data.classes
        if names and len(names) != classes:
            raise InvalidValueError(
                f"The model scores {classes:,} classes, but {self.data.classes_source} names "
                f"{len(names):,}. Set classes to a file with one name for each score, in order."
            )
        for label in labels:
            if not 0 <= label < classes:
                raise InvalidValueError(
                    f"Its label is {label}, but the model's classes run from 0 to {classes - 1}. "
                    "Number the labels from 0."
                )

    def _add_top_k(self, old: Array, new: Array, labels: Sequence[int], k: int) -> None:
        if old.shape[1] <= k:
            return
        kept = ranks_of(new, old.argmax(1)) <= k
        if not labels:
            self.tally.shares[f"top{k}_agreement"].add(int(kept.sum()), kept.size)
            return
        self.tally.shares[f"top{k}_agreement"].add_each(kept)
        right = (ranks_of(scores, np.array(labels)) <= k for scores in (old, new))
        self.tally.accuracies[f"top{k}_accuracy"].add_each(*right)

    def _add_rows(self, rows: Sequence[_Row], *, together: bool = False) -> None:
        """Tally rows' classes.

        With `together`, they count as one example, like a sentence's words.
        """
        same = np.array([row.old == row.new != _NO_CLASS for row in rows], bool)
        if together:
            self.tally.agreement.add(int(same.sum()), same.size)
        else:
            self.tally.agreement.add_each(same)
        right = [
            (row.old == row.label, row.new == row.label) for row in rows if row.label is not None
        ]
        self.tally.accuracy.add_each(*np.array(right, bool).reshape(-1, 2).T)
        for row in (rows[at] for at in np.flatnonzero(~same).tolist()):
            old, new, label = (
                None if x is None else "NaN" if x == _NO_CLASS else self.data.class_name(int(x))
                for x in (row.old, row.new, row.label)
            )
            found = Disagreement(input=row.name, old=old, new=new, label=label, sqnr_db=row.sqnr_db)
            self.tally.disagree((0, -(row.sqnr_db or 0)), found)

    def _add_metrics(self, example: Example, old: Sequence[Leaf], new: Sequence[Leaf]) -> None:
        for name, metric in self.metrics.items():
            baseline = _nested(old)

            def explain(error: Exception, name: str = name) -> InvalidValueError:
                return InvalidValueError(
                    f"The metric {name!r} failed: {error!r}. It is called with the output, the "
                    "baseline's output and the label, and must return one number."
                )

            with user_code(explain):
                ours, theirs = (
                    float(metric(output, baseline, example.target))
                    for output in (baseline, _nested(new))
                )
            self.tally.average(name).add(theirs)
            self.tally.average(name).old.add_each(np.array([ours]))
            self.tally.average(f"{name}_change").add(theirs - ours)


def _paired(old: Sequence[Leaf], new: Sequence[Leaf], *, any_shape: bool) -> list[Leaf]:
    """Return the new outputs in the order, and with the paths, of the old ones."""
    by_path = {leaf.path: leaf for leaf in new}
    if all(leaf.path in by_path for leaf in old):
        new = [by_path[leaf.path] for leaf in old]
    elif by_path.keys() & {leaf.path for leaf in old}:  # if none is, a trace has made a tuple
        new = []
    if len(old) != len(new) or not (any_shape or [x.shape for x in old] == [x.shape for x in new]):
        ours, theirs = (
            ", ".join(f"{name_of(x.path)} {format_tensor(x.dtype, x.shape)}" for x in leaves)
            for leaves in (old, by_path.values())
        )
        raise InvalidValueError(
            f"The model gives {theirs}, but the baseline gives {ours}. Compare models with the "
            "same outputs. For detections, name the check boxes:0.5."
        )
    return [replace(b, keys=a.keys) for a, b in zip(old, new, strict=True)]


def _classifying(
    pairs: Sequence[tuple[Leaf, Leaf]], labels: int, *, surely: bool
) -> tuple[Array, Array] | None:
    """Return both models' values for the first output that holds classes, or None.

    That is rows of scores if there are any, or else one class or one score for each row.
    """
    arrays = [
        (a.values, b.values)
        for a, b in pairs
        if a.values is not None and b.values is not None and a.values.size
        if is_numeric(a, "fiub")
    ]
    for old, new in arrays:
        rows = Rows.of(old.shape) if old.dtype.kind == "f" and old.size != labels else None
        if rows and labels in (0, rows.count) and (surely or rows.count == 1 or old.ndim == 2):
            return rows.table(old), rows.table(new)
    for old, new in arrays:
        if old.size == (labels or 1) and (surely or old.dtype.kind != "f"):
            return old.reshape(-1), new.reshape(-1)
    return None


def _whole_numbers(old: Sequence[Leaf], new: Sequence[Leaf]) -> tuple[int, int] | None:
    """Count the equal elements of a model that gives only integers, such as a map of classes."""
    if not old or not all(is_numeric(leaf, "iub") for leaf in old):
        return None
    equal = sum(int(np.sum(a.values == b.values)) for a, b in zip(old, new, strict=True))
    return equal, sum(math.prod(leaf.shape) for leaf in old)


def _nested(leaves: Sequence[Leaf], depth: int = 0) -> Any:
    """Rebuild a result from its leaves, as arrays in tuples and dicts."""
    if len(leaves[0].keys) == depth:
        return leaves[0].values
    groups: dict[object, list[Leaf]] = {}
    for leaf in leaves:
        groups.setdefault(leaf.keys[depth], []).append(leaf)
    items = {key: _nested(group, depth + 1) for key, group in groups.items()}
    return tuple(items.values()) if list(items) == list(range(len(items))) else items
