"""Compares two models' outputs for one sample, with all values of both available."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mobile_runtime.checks.base import is_numeric
from mobile_runtime.checks.in_force import tolerances_in_force
from mobile_runtime.checks.judge import Judgement, judge_leaves
from mobile_runtime.checks.recording import Evidence, record_leaves
from mobile_runtime.checks.rows import Rows, keeps_its_rows
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.wire.leaves import Leaf
from mobile_runtime.wire.results import Answer


@dataclass(frozen=True)
class Agreement:
    judgement: Judgement
    answers: list[Answer]
    checks: list[str]  # that were applied, each once, such as close or sqnr:25


def compare_leaves(
    old: Sequence[Leaf],
    new: Sequence[Leaf],
    options: CheckOptions | None = None,
    evidence: Evidence | None = None,
    classes: Sequence[str] = (),
) -> Agreement:
    """Check `new` against `old` by the checks in `options`.

    `evidence`, from probing the old model, sets the default check's tolerance.
    """
    expectation, _ = record_leaves(old, replace(options or CheckOptions(), full=True), evidence)
    before = {leaf.path: leaf for leaf in old}
    answers = (_answer(before[leaf.path], leaf, classes) for leaf in new if leaf.path in before)
    alike = [as_dtype_of(leaf, before.get(leaf.path)) for leaf in new]
    checks = list(dict.fromkeys(x.check for x in tolerances_in_force(expectation)))
    return Agreement(
        judge_leaves(expectation, alike, classes=classes), list(filter(None, answers)), checks
    )


def as_dtype_of(leaf: Leaf, model: Leaf | None) -> Leaf:
    """Cast a float output to the dtype of the output `model`. Return others unchanged."""
    if model is None or model.values is None or leaf.values is None:
        return leaf
    if not (is_numeric(leaf, "f") and is_numeric(model, "f")) or leaf.dtype == model.dtype:
        return leaf
    with np.errstate(over="ignore"):
        return replace(leaf, dtype=model.dtype, values=leaf.values.astype(model.values.dtype))


def _answer(old: Leaf, new: Leaf, classes: Sequence[str]) -> Answer | None:
    rows = Rows.of(old.shape)
    if rows is None or old.values is None or new.values is None or old.shape != new.shape:
        return None
    if not (is_numeric(old, "f") and is_numeric(new, "f") and keeps_its_rows(old)):
        return None
    then, now = (rows.table(values).argmax(1) for values in (old.values, new.values))
    changed = np.flatnonzero(then != now)
    row = changed[0] if changed.size else -1
    named = len(classes) == rows.classes
    return Answer(
        path=old.path,
        rows=rows.count,
        kept=rows.count - changed.size,
        then=int(then[row]),
        now=int(now[row]),
        then_name=classes[then[row]] if named else None,
        now_name=classes[now[row]] if named else None,
    )
