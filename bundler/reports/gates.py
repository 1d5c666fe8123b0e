"""Builds the report of `gate`."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bundler.gate.records import Gate, GatedModel
from bundler.reports import answers, sizes
from bundler.reports.comparisons import comparison_view
from bundler.reports.data import data_clauses
from bundler.reports.layout import AREAS, WORDS, Case, Mark, View, tally
from bundler.reports.runs import benchmark_view, verification_view
from bundler.support.repeats import without_repeats
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Area, Outcome, Reason, worst


def gate_view(gate: Gate, top: int) -> View:
    sections = [
        _model_view(model, title, top)
        for model, title in zip(gate.models, _titles(gate.models), strict=True)
    ]
    outcome = gate.verdict.outcome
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
    outcome = model.verdict.outcome
    summary = dict(_summary(model, parts))
    passed = [Case("file", "passed", model.state)]
    passed += [Case(area, "passed", mark.text) for area, mark in summary.items()]
    faulted = {reason.area for reason in model.reasons}
    tables = [table for part in parts for table in part.tables]
    listed = {case.remark for part in parts for case in part.cases}
    failed = {reason.area for reason in model.verdict.failures}
    return View(
        title=title,
        path=model.model,
        against=model.against,
        outcome=outcome,
        verdict=WORDS[outcome],
        cases=[
            *map(Case.of, _merged(model.reasons)),
            *(own for own in passed if own.name not in faulted),
        ],
        summary=summary,
        tables=tables,
        remarks=list(dict.fromkeys(x for part in parts for x in part.remarks if x not in listed)),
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
        if "answers" in view.summary and model.comparison.results:
            short = Mark(
                ", ".join(data_clauses(model.comparison)) or answers.agreement(model.comparison)[0],
                "measured",
            )
            view = replace(view, summary=view.summary | {"answers": short})
        yield view
    if model.benchmark is not None:
        yield benchmark_view(model.benchmark)


def _merged(reasons: Sequence[Reason]) -> Iterator[Reason]:
    """Yield each failure, and the allowed reasons with repeats across samples merged."""
    allowed = collections.defaultdict(list)
    for reason in reasons:
        if reason.allowed:
            allowed[reason.kind, reason.area].append(reason.message)
        else:
            yield reason
    for (kind, area), messages in allowed.items():
        for message in without_repeats(messages):
            yield Reason(kind=kind, area=area, outcome="partial", message=message, allowed=True)


def _outcome(model: GatedModel, area: Area) -> Outcome:
    return worst(["passed", *(Case.of(own).outcome for own in model.reasons if own.area == area)])


def _summary(model: GatedModel, parts: list[View]) -> Iterator[tuple[Area, Mark]]:
    for area in AREAS:
        texts = [part.summary[area].text for part in parts if area in part.summary]
        if area == "size":
            texts = texts[:1]  # a comparison only repeats it
        if texts:
            yield area, Mark("; ".join(texts), _outcome(model, area))
