"""The view of `gate`. Its verdicts come from the gate's reasons, not from the inner results."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bundler.gate.records import Gate, GatedModel, Reason
from bundler.reports import answers, sizes
from bundler.reports.comparisons import comparison_view
from bundler.reports.layout import (
    AREAS,
    WORDS,
    Area,
    Case,
    Mark,
    Outcome,
    Table,
    View,
    tally,
    worst,
)
from bundler.reports.runs import benchmark_view, verification_view
from bundler.support.repeats import without_repeats
from mobile_runtime.support import counted

# Changes that were seen in full. Any other reason that is allowed leaves something unchecked.
_SEEN = {
    *("new", "deleted", "method-removed", "new-operator", "new-backend", "new-runtime"),
    *("changed-answers", "sample-removed", "sample-changed", "check-changed", "larger", "slower"),
}
_ERRORS = ("no-match", "unreadable", "not-run", "device-failed")


def gate_view(gate: Gate, top: int) -> View:
    sections = [
        _model_view(model, title, top)
        for model, title in zip(gate.models, _titles(gate.models), strict=True)
    ]
    outcome = worst(["passed" if gate.ok else "failed", *(own.outcome for own in sections)])
    count = counted(len(sections), "model")
    states = collections.Counter(model.state for model in gate.models)
    parts = [f"{tally(sections)} of {count}" if sections else count]
    if allowed := sum(reason.allowed for model in gate.models for reason in model.reasons):
        parts.append(f"{counted(allowed, 'exception')} allowed")
    by_note = collections.defaultdict(list)
    for model in gate.models:
        for note in model.notes:
            by_note[note].append(model.model)
    notes = [*gate.notes, *(f"{', '.join(models)}: {note}" for note, models in by_note.items())]
    return View(
        title=gate.config,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {', '.join(parts)}",
        headline=f"{count}: {', '.join(f'{n:,} {state}' for state, n in states.items())}",
        remarks=[f"Note: {note}" for note in notes],
        sections=sections,
    )


def _titles(models: Sequence[GatedModel]) -> Iterator[str]:
    """Tell apart the rows of a model that several gates name."""
    seen: collections.Counter[str] = collections.Counter()
    for model in models:
        seen[model.model] += 1
        yield model.model if seen[model.model] == 1 else f"{model.model} ({seen[model.model]})"


def _model_view(model: GatedModel, title: str, top: int) -> View:
    parts = list(_parts(model, top))
    gap = any(reason.allowed and reason.kind not in _SEEN for reason in model.reasons)
    outcome: Outcome = "failed" if not model.ok else "partial" if gap else "passed"
    summary = dict(_summary(model, parts))
    passed = [Case("file", "passed", model.state)]
    passed += [Case(area, "passed", mark.text) for area, mark in summary.items()]
    faulted = {reason.area for reason in model.reasons}
    tables = [_as_allowed(table, model) for part in parts for table in part.tables]
    failed = {reason.area for reason in model.failures}
    return View(
        title=title,
        path=model.model,
        against=model.against,
        outcome=outcome,
        verdict=WORDS[outcome],
        cases=[
            *map(_case, _merged(model.reasons)),
            *(own for own in passed if own.name not in faulted),
        ],
        summary=summary,
        tables=tables,
        remarks=list(dict.fromkeys(remark for part in parts for remark in part.remarks)),
        records=[record for part in parts for record in part.records],
        state=model.state,
        essential=[table for table in tables if table.area in failed and not table.folded],
    )


def _parts(model: GatedModel, top: int) -> Iterator[View]:
    if model.verification is not None:
        yield verification_view(model.verification)
    if model.size is not None:
        yield sizes.model_view(model.size, top, brief=True)
    if model.comparison is not None:
        view = comparison_view(model.comparison)
        if "answers" in view.summary:
            short = Mark(answers.agreement(model.comparison)[0], "measured")
            view = replace(view, summary=view.summary | {"answers": short})
        yield view
    if model.benchmark is not None:
        yield benchmark_view(model.benchmark)


def _merged(reasons: Sequence[Reason]) -> Iterator[Reason]:
    """Give each failure, and once what is allowed of many samples."""
    allowed = collections.defaultdict(list)
    for reason in reasons:
        if reason.allowed:
            allowed[reason.kind, reason.area].append(reason.message)
        else:
            yield reason
    for (kind, area), messages in allowed.items():
        for message in without_repeats(messages):
            yield Reason(kind=kind, area=area, message=message, allowed=True)


def _case(reason: Reason) -> Case:
    if reason.allowed:
        return Case(reason.area, "partial", reason.message, f"{reason.kind} (allowed)")
    outcome: Outcome = "error" if reason.kind in _ERRORS else "failed"
    return Case(reason.area, outcome, reason.message, reason.kind)


def _outcome(model: GatedModel, area: Area) -> Outcome:
    return worst(["passed", *(_case(own).outcome for own in model.reasons if own.area == area)])


def _summary(model: GatedModel, parts: list[View]) -> Iterator[tuple[Area, Mark]]:
    for area in AREAS:
        texts = [part.summary[area].text for part in parts if area in part.summary]
        if area == "size":
            texts = texts[:1]  # a comparison only repeats it
        if texts:
            yield area, Mark("; ".join(texts), _outcome(model, area))


def _as_allowed(table: Table, model: GatedModel) -> Table:
    """Show a failed row as a warning if the config allows it."""
    if _outcome(model, table.area) not in ("partial", "passed"):
        return table

    def softened(cell: object) -> object:
        failed = isinstance(cell, Mark) and cell.outcome == "failed"
        return Mark(str(cell), "partial") if failed else cell

    return replace(table, rows=[tuple(map(softened, row)) for row in table.rows])
