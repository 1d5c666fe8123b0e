"""Checks two models' results against the limits and checks. Nothing here runs a model."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from inflaters.errors import InvalidValueError
from mobile_runtime.api.benchmark import restore_notes
from mobile_runtime.api.counting import counting_notes
from mobile_runtime.api.findings import (
    SLOWDOWN,
    check_limits,
    check_slowdown,
    finding_of,
    in_doubt,
    placed,
)
from mobile_runtime.api.pairs import Runs
from mobile_runtime.stats.counts import compare_counts
from mobile_runtime.stats.ratios import compare_times
from mobile_runtime.support.files import PathLike, is_same_file
from mobile_runtime.verdicts import Limit, Reason, Verdict, passed, reason, sentence
from mobile_runtime.wire.results import (
    Answers,
    Comparison,
    FindingOutcome,
    Measure,
    SampleComparison,
)

_UNEVEN = 1.05  # a mean that rose by this much more than the typical call gets a note
_OTHER_INPUTS = "the two ran on other inputs; --samples gives both the same"
_OTHER_MACHINE = "the two ran on different machines; time both on one"


@dataclass(frozen=True)
class Criteria:
    """What a comparison must pass. With no check, no limit and no `strict`, it is only a report."""

    checks: tuple[str, ...]
    slowdown: Limit | None
    limits: Sequence[Limit]  # the others
    strict: bool | None
    allowed: frozenset[str]
    data_limits: Sequence[Limit] = ()

    @property
    def every_limit(self) -> list[Limit]:
        return [*filter(None, [self.slowdown]), *self.limits]

    @property
    def gives_verdict(self) -> bool:
        return bool(self.checks or self.every_limit or self.data_limits or self.strict)

    @property
    def judges_change(self) -> bool:
        """Whether it needs two different models, which bounds such as 20 ms do not."""
        limits = [*self.every_limit, *self.data_limits]
        return bool(self.checks or self.strict or any(x.relative for x in limits))


def judged(
    old: PathLike, new: PathLike, runs: Runs, criteria: Criteria, measure: Measure
) -> Comparison:
    rows, reasons = [], [*runs.reasons, *(failure.reason for failure in runs.failures)]
    for row, checks in _checked_rows(runs, criteria):
        row, own = _judged_row(row, checks, runs, criteria)
        rows.append(row)
        reasons += own
    reasons += _self_test_reasons(runs, criteria)
    notes = [*counting_notes(rows), *runs.notes]
    if is_same_file(old, new):
        notes.append("The two are one file, so this shows only the noise.")
        if criteria.judges_change:
            reasons.append(reason("no-reference", "It is compared with itself. Name another OLD."))
    on_data = list(_data_checks(runs))
    if criteria.gives_verdict:
        reasons += [*_gaps(runs, criteria), *on_data]
    else:
        notes, on_data = [*notes, *(check.message for check in on_data)], []
    data = [evaluation.result for evaluation in runs.evaluations]
    verdict = Verdict.of(reasons, criteria.allowed)
    notes += restore_notes(itertools.chain(*runs.timings, *runs.counts))
    notes += _notes(runs, rows, os.fspath(new))
    return Comparison(
        old=os.fspath(old),
        new=os.fspath(new),
        interleaved=runs.interleaved,
        measure=measure,
        max_slowdown=float(criteria.slowdown.bound) if criteria.slowdown else None,
        checks=list(criteria.checks),
        limits=list(map(str, criteria.limits)),
        strict=criteria.gives_verdict and criteria.strict is not False,
        old_bytes=runs.sizes[0],
        new_bytes=runs.sizes[1],
        samples=runs.source,
        ok=verdict.ok,
        reasons=verdict.reasons,
        machines=runs.machines,
        failures=runs.failures,
        results=rows,
        unpaired=runs.unpaired,
        removed_methods=runs.removed_methods,
        self_test=runs.self_test,
        data=next(iter(data), None),
        other_data=data[1:],
        data_findings=list(map(finding_of, on_data)),
        samples_compared=runs.answered,
        notes=list(dict.fromkeys(notes)),
    )


def _data_checks(runs: Runs) -> Iterator[Reason]:
    for evaluation in runs.evaluations:
        device = f"On {evaluation.result.device}: " if runs.evaluations[1:] else ""
        for check in evaluation.checks:
            yield replace(check, message=device + check.message, limit=check.limit or check.kind)


def _checked_rows(
    runs: Runs, criteria: Criteria
) -> Iterator[tuple[SampleComparison, dict[Limit, Reason]]]:
    """Yield each row, with its checks on every limit."""

    def with_slowdown(row: SampleComparison) -> dict[Limit, Reason]:
        if criteria.slowdown and row.ratio_high is None:
            raise InvalidValueError(
                f"{row.place} had too few calls for an interval, so --{SLOWDOWN} could never "
                "fail. Raise --processes or --runs."
            )
        return {x: check_slowdown(row, x) for x in filter(None, [criteria.slowdown])}

    others = check_limits(criteria.limits, runs.timings, interleaved=runs.interleaved)
    for (old, new), checks in zip(runs.timings, others, strict=True):
        row = compare_times(old, new, len(runs.timings), interleaved=runs.interleaved)
        yield row, with_slowdown(row) | checks
    for before, after in runs.counts:
        row = compare_counts(before, after, len(runs.counts))
        yield row, with_slowdown(row)
    for row in runs.untimed:
        yield row, {}


def _judged_row(
    row: SampleComparison, checks: dict[Limit, Reason], runs: Runs, criteria: Criteria
) -> tuple[SampleComparison, list[Reason]]:
    """Return the row with its answers and findings, and the reasons that those come from."""
    key = row.device, row.method, row.index
    answers, metrics = runs.answers.get(key, (Answers(), {}))
    other_inputs = key in runs.other_inputs
    if doubt := _OTHER_INPUTS if other_inputs else _OTHER_MACHINE if runs.other_machine else "":
        checks = {limit: in_doubt(check, limit, doubt) for limit, check in checks.items()}
    on_answers = []
    if criteria.gives_verdict and runs.interleaved and runs.answered:  # saved results hold none
        on_answers = list(_check_answers(answers, criteria.checks, other_inputs=other_inputs))
    covered = any(row.method in evaluation.result.methods for evaluation in runs.evaluations)
    if covered and criteria.data_limits and not criteria.checks:  # they replace the default check
        on_answers = [reason("method-changed", x, limit="answers") for x in answers.retyped]
    findings = list(map(finding_of, [*on_answers, *checks.values()]))
    too_slow = any(x.gate == SLOWDOWN and x.kind == "slower" for x in findings)
    row = replace(row, answers=answers, metrics=metrics, findings=findings, too_slow=too_slow)
    if findings:
        worst = min(findings, key=lambda x: get_args(FindingOutcome).index(x.outcome))
        row = replace(row, outcome=worst.outcome, reason=worst.reason)
    reasons = [
        replace(x, message=sentence(f"{row.place}, against the baseline", x.message), limit=None)
        for x in on_answers
    ]
    reasons += (placed(check, row) for check in checks.values())
    return row, [replace(one, sample=row.place) for one in reasons]


def _check_answers(
    answers: Answers, checks: Sequence[str], *, other_inputs: bool
) -> Iterator[Reason]:
    limit, detail = f"answers {', '.join(checks)}", f": {answers.detail}" if answers.detail else ""
    if answers.status == "differ":
        yield reason("changed-answers", f"the answers differ{detail}", limit=limit)
        return
    if answers.status == "not compared":
        kind = "sample-changed" if other_inputs else "not-compared"
        unknown = reason(kind, f"the answers were not compared{detail}", limit=limit)
        yield replace(unknown, outcome="partial")
    elif not answers.retyped:
        yield passed(f"the answers pass{detail}", "answers", limit=limit)
    # Allowing another dtype must not switch off the check that was asked for.
    for change in answers.retyped:
        yield reason("method-changed" if checks else "changed-answers", change, limit=limit)


def _self_test_reasons(runs: Runs, criteria: Criteria) -> Iterator[Reason]:
    for check in runs.self_test:
        for one in check.reasons if criteria.gives_verdict or not check.ok else ():
            yield replace(one, message=f"In the {check.side} self-test, {one.message}")


def _gaps(runs: Runs, criteria: Criteria) -> Iterator[Reason]:
    """Yield what only one side has, and what could not be timed."""
    for lone in runs.unpaired:
        remedy = " --samples OLD runs both on the old samples." if runs.interleaved else ""
        yield reason(lone.kind, sentence(lone.place, lone.reason) + remedy, sample=lone.place)
    yield from runs.changes
    if criteria.every_limit:
        for refusal in runs.refusals:
            yield reason("not-timed", f"Only its answers were compared. {refusal}")


def _notes(runs: Runs, rows: Sequence[SampleComparison], new_name: str) -> Iterator[str]:
    yield from (change.message for change in runs.changes)
    yield from (f"Only its answers were compared. {refusal}" for refusal in runs.refusals)
    yield from (sentence(lone.place, lone.reason) for lone in runs.unpaired)
    for row in rows:
        old, new, place = row.old or row.old_count, row.new or row.new_count, row.place
        if old and old.sample != row.sample:
            yield f"{place} has the inputs of the old sample {old.sample!r}, and is paired with it."
        # A digest also tells equal values in another memory format, which is no other input.
        digests = {side.inputs for side in (old, new) if side and side.inputs}
        if len(digests) > 1 or (row.device, row.method, row.index) in runs.other_inputs:
            yield (
                f"The inputs of {place} differ between {new_name} and its baseline, "
                "which may itself change the time."
            )
        if row.answers.status == "same":
            yield from (f"For {place}, {change}." for change in row.answers.retyped)
        if old and new and {old.engine, new.engine} == {"lite", "jit"}:  # which nobody chose
            yield f"{place} ran on different engines: {old.engine}, then {new.engine}."
        if (row.mean_ratio_low or 0) > _UNEVEN * max(row.ratio or 1, 1):
            yield (
                f"{place} has slow calls that the ratio leaves out: its mean is "
                f"{row.mean_ratio:.2f} times the old one, and its p90 {row.p90_ratio:.2f} times."
            )
        for finding in row.findings:
            if finding.outcome == "inconclusive":
                yield f"{place} is inconclusive for --{finding.gate}: {finding.reason}."
