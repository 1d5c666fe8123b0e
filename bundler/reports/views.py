"""Builds the `View` of any kind of result, for one model or several."""

from collections.abc import Sequence
from dataclasses import replace

from bundler.diagnosis.records import Diagnosis
from bundler.gate.records import Gate
from bundler.reports import sizes
from bundler.reports.comparisons import comparison_view
from bundler.reports.data import choice_tables
from bundler.reports.diagnoses import diagnosis_view, pointers
from bundler.reports.gates import gate_view
from bundler.reports.layout import WORDS, Case, View, tally
from bundler.reports.runs import benchmark_view, verification_view
from bundler.size.records import SizeReport
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Outcome
from mobile_runtime.wire import Batch, Benchmark, Candidates, Comparison, ModelFailure, Verification

Result = (
    Verification
    | Benchmark
    | Comparison
    | Candidates
    | Batch
    | SizeReport
    | Gate
    | Diagnosis
    | ModelFailure
)


def view(result: Result, top: int = sizes.TOP) -> View:
    match result:
        case Verification():
            found = verification_view(result)
        case Benchmark():
            found = benchmark_view(result)
        case Comparison():
            found = comparison_view(result)
        case Candidates():
            found = _candidates_view(result)
        case Batch():
            sections = [view(own) for own in (*result.models, *result.failures)]
            found = _several(sections, result.verdict.outcome)
        case SizeReport():
            found = _size_view(result, top)
        case Gate():
            found = gate_view(result, top)
        case Diagnosis():
            return diagnosis_view(result)
        case ModelFailure():
            return _failure_view(result)
    remarks = [*found.remarks, *list(pointers(result))[:1]]
    return replace(found, advice=result.verdict.advice, remarks=remarks)


def _failure_view(failure: ModelFailure) -> View:
    return View(
        title=failure.model,
        outcome="error",
        verdict=f"FAILED: no results for {failure.model}",
        cases=[Case("run", "error", failure.message, kind="no results")],
        remarks=[f"Failed: {failure.message}"],
        essential=[],
    )


def _several(sections: Sequence[View], outcome: Outcome) -> View:
    count = counted(len(sections), "model")
    judged = outcome != "measured"
    return View(
        title=count,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {tally(sections)} of {count}" if judged else "",
        headline="" if judged else f"Measured {count}",
        sections=list(sections),
    )


def _candidates_view(result: Candidates) -> View:
    """Return the view of several candidates. The terminal shows one table, and the failures."""
    views = list(map(comparison_view, result.comparisons))
    notes = dict.fromkeys(f"Note: {note}" for own in result.comparisons for note in own.notes)
    sections = [
        replace(
            view, tables=view.tables[len(choice_tables(view.choice)) :], choice=[], essential=[]
        )
        for view in views
    ]
    return replace(
        _several(sections, result.verdict.outcome),
        headline=f"{counted(len(views), 'model')} against {result.old}",
        tables=choice_tables(result.comparisons),
        remarks=list(notes),
        choice=result.comparisons,
    )


def _size_view(report: SizeReport, top: int) -> View:
    sections = [sizes.model_view(model, top) for model in report.models]
    sections += map(_failure_view, report.failures)
    outcome = report.verdict.outcome
    whole = sections[0] if len(sections) == 1 else _several(sections, outcome)
    cases = [Case.of(one) for one in report.reasons if one.kind == "no-match"]
    remarks = [case.remark for case in cases] or [f"Note: {text}" for text in report.warnings]
    parts = sizes.verdict_parts(report.models)
    if report.failures:
        parts.append(f"{counted(len(report.failures), 'model')} without results")
    if cases:
        parts.append(f"{counted(len(cases), 'path')} not checked")
    return replace(
        whole,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {', '.join(parts)}" if parts else "",
        cases=[*whole.cases, *cases],
        remarks=[*whole.remarks, *([] if whole.sections and cases else remarks)],
    )
