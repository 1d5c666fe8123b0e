"""The view of `gate`. Its verdicts come from the gate's reasons, not from the inner results."""

import collections
from collections.abc import Iterator
from dataclasses import replace

from bundler.gate.records import Gate, GatedModel, Reason
from bundler.reports import sizes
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
from bundler.reports.runs import verification_view
from bundler.support.repeats import without_repeats
from mobile_runtime.support import counted

# Changes that were seen in full. Any other reason that is allowed leaves something unchecked.
_SEEN = ("new", "deleted", "new-operator", "new-backend", "sample-removed")
_ERRORS = ("unreadable", "device-failed")


def gate_view(gate: Gate, top: int) -> View:
    sections = [_model_view(model, top) for model in gate.models]
    outcome = worst(["passed" if gate.ok else "failed", *(own.outcome for own in sections)])
    count = counted(len(sections), "model")
    states = collections.Counter(model.state for model in gate.models)
    notes = [*gate.notes, *(f"{own.model}: {note}" for own in gate.models for note in own.notes)]
    return View(
        title=gate.config,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {tally(sections)} of {count}" if sections else WORDS[outcome],
        headline=f"{count}: {', '.join(f'{n:,} {state}' for state, n in states.items())}",
        remarks=[f"Note: {note}" for note in without_repeats(notes)],
        sections=sections,
    )


def _model_view(model: GatedModel, top: int) -> View:
    parts = list(_parts(model, top))
    gap = any(reason.allowed and reason.kind not in _SEEN for reason in model.reasons)
    outcome: Outcome = "failed" if not model.ok else "partial" if gap else "passed"
    summary = dict(_summary(model, parts))
    passed = [Case("file", "passed", model.state)]
    passed += [Case(area, "passed", mark.text) for area, mark in summary.items()]
    faulted = {reason.area for reason in model.reasons}
    return View(
        title=model.model,
        outcome=outcome,
        verdict=WORDS[outcome],
        headline=f"{model.model} against {model.against}" if model.against else "",
        cases=[*map(_case, model.reasons), *(own for own in passed if own.name not in faulted)],
        summary=summary,
        tables=[_as_allowed(table, model) for part in parts for table in part.tables],
        remarks=list(dict.fromkeys(remark for part in parts for remark in part.remarks)),
        records=[record for part in parts for record in part.records],
        state=model.state,
        folded=model.ok or not parts,
    )


def _parts(model: GatedModel, top: int) -> Iterator[View]:
    if model.verification is not None:
        yield verification_view(model.verification)
    if model.size is not None:
        yield sizes.model_view(model.size, top)
    if model.comparison is not None:
        yield comparison_view(model.comparison)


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
        kinds = dict.fromkeys(reason.kind for reason in model.reasons if reason.area == area)
        if texts or kinds:
            yield area, Mark("; ".join(texts) or ", ".join(kinds), _outcome(model, area))


def _as_allowed(table: Table, model: GatedModel) -> Table:
    """Show a failed row as a warning if the config allows it."""
    if _outcome(model, table.area) not in ("partial", "passed"):
        return table

    def softened(cell: object) -> object:
        failed = isinstance(cell, Mark) and cell.outcome == "failed"
        return Mark(str(cell), "partial") if failed else cell

    return replace(table, rows=[tuple(map(softened, row)) for row in table.rows])
