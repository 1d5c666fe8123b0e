"""Builds the report of `compare`."""

from collections.abc import Iterator, Sequence

from bundler.reports import answers
from bundler.reports.data import choice_tables, data_cases, data_clauses, data_parts, data_tables
from bundler.reports.layout import WORDS, Case, Mark, Table, View
from bundler.reports.runs import device_cases, device_parts, other_cases, run_remarks
from bundler.reports.timings import detail_tables, groups, row_names
from inflaters.units import format_bytes, format_time
from mobile_runtime.support import counted, sample_place
from mobile_runtime.verdicts import KINDS, Area, Outcome, worst
from mobile_runtime.wire import Comparison, Finding, SampleCheck, SampleComparison

_ANSWERS, _SLOWDOWN = "answers", "max-slowdown"  # the gates that are not among the `limits`


def comparison_view(result: Comparison) -> View:
    verdict = result.verdict
    agreement = [*_answer_cases(result), *_self_test_cases(result), *_unpaired(result)]
    on_data = list(data_cases(result))
    agreement += on_data
    shown = {case.message for case in on_data}
    others = [case for case in other_cases(verdict, KINDS) if case.message not in shown]
    speed, clauses = list(_speed_cases(result)), data_clauses(result) or answers.agreement(result)
    self_tests = list(_self_test_parts(result))
    kinds = dict.fromkeys(case.kind for case in others)
    parts = [*kinds, *data_parts(result), *_gate_parts(result), *self_tests, *device_parts(result)]
    summary: dict[Area, Mark] = {
        "answers": Mark(
            ", ".join([*clauses, *self_tests]),
            worst(case.outcome for case in agreement),
        ),
        "size": Mark(_sizes(result), "measured"),
        "speed": Mark(answers.speed_change(result), worst(case.outcome for case in speed)),
    }
    said = ", ".join([*parts, *_doubt_parts(result)]) or "nothing to check"
    tables = [*_ratio_tables(result), *_limit_tables(result), *answers.answers_tables(result)]
    if result.data:
        tables = [*choice_tables([result]), *data_tables(result), *tables]
    noted = {f"Note: {case.message}" for case in others}
    remarks = [remark for remark in run_remarks(result) if remark not in noted]
    if not result.checks and verdict.outcome_of("changed-answers") == "failed":
        remarks.append(
            "If the new model was quantized or converted, say how far its outputs may move with "
            "--check, such as top1 or sqnr:25."
        )
    return View(
        title=result.new,
        against=result.old,
        outcome=verdict.outcome,
        verdict="" if verdict.outcome == "measured" else f"{WORDS[verdict.outcome]}: {said}",
        headline=answers.headline(result, clauses),
        cases=[*device_cases(result), *others, *agreement, *speed],
        summary={area: mark for area, mark in summary.items() if mark.text},
        tables=[*tables, *_self_test_tables(result), *detail_tables(result)],
        remarks=[
            *remarks,
            *(case.remark for case in (*others, *on_data) if case.outcome != "passed"),
        ],
        records=[result],
        choice=[result] if result.data else [],
    )


def _outcome(finding: Finding, result: Comparison) -> Outcome:
    return result.verdict.outcome_of(finding.kind)


def _sizes(result: Comparison) -> str:
    change = answers.size_change(result)
    return f"{format_bytes(result.new_bytes)}, {change}" if change and result.new_bytes else ""


def _speed_cases(result: Comparison) -> Iterator[Case]:
    for name, row in zip(row_names(result), result.results, strict=True):
        findings = [finding for finding in row.findings if finding.gate != _ANSWERS]
        for own in findings:
            yield Case(f"{own.gate} {own.limit} of {name}", _outcome(own, result), own.reason)
        if not findings and row.ratio:
            yield Case(f"speed of {name}", "measured", f"ratio {row.ratio:.3f}, {row.verdict}")


def _answer_cases(result: Comparison) -> Iterator[Case]:
    if answers.answered(result):
        for name, row in zip(row_names(result), result.results, strict=True):
            outcome = answers.answer_outcome(row, result)
            yield Case(f"answers of {name}", outcome, row.answers.detail or row.answers.status)


def _self_tests(result: Comparison) -> Iterator[tuple[str, Sequence[SampleCheck]]]:
    """Yield "old" or "new" with its self-test results, for each side that is an app's result."""
    for side in ("old", "new"):
        if checks := [check for check in result.self_test if check.side == side]:
            yield side, checks


def _self_test_cases(result: Comparison) -> Iterator[Case]:
    for row in result.self_test:
        name = f"{row.side} self-test of {sample_place(row.method, row.sample)}"
        yield Case(name, result.verdict.outcome_of(row.kind), answers.check_text(row))


def _self_test_parts(result: Comparison) -> Iterator[str]:
    for side, checks in _self_tests(result):
        passing = sum(check.status == "ok" for check in checks)
        yield f"{passing:,} of {len(checks):,} pass the {side} self-test"


def _self_test_tables(result: Comparison) -> list[Table]:
    return [
        answers.checks_table(f"The {side} self-test", checks, answers.marked_by(result.verdict))
        for side, checks in _self_tests(result)
    ]


def _unpaired(result: Comparison) -> Iterator[Case]:
    for row in result.unpaired:
        name = f"answers of {sample_place(row.method, row.sample)}"
        yield Case(name, result.verdict.outcome_of(row.kind), row.reason)


def _ratio_tables(result: Comparison) -> list[Table]:
    timed = result.measure == "time"

    def cells(r: SampleComparison) -> tuple[object, ...]:
        amounts = [format_time(side.median_us) for side in (r.old, r.new) if side]
        amounts += [f"{side.instructions:,}" for side in (r.old_count, r.new_count) if side]
        interval = f"{r.ratio_low:.3f} to {r.ratio_high:.3f}" if r.ratio_high else "-"
        tails = [f"{x:.2f}" if x else "-" for x in (r.mean_ratio, r.p90_ratio) if timed]
        return r.method, r.sample, *amounts, f"{r.ratio:.3f}", interval, *tails, _verdict(r, result)

    sides = ("old", "new") if timed else ("old instructions", "new instructions")
    tails = ("of means", "of p90") if timed else ()
    header = ("method", "sample", *sides, "ratio", "interval", *tails, "verdict")
    return [
        Table(title, header, rows)
        for title, key in groups(result, f"{result.new} against {result.old}")
        if (rows := [cells(r) for r in result.results if r.ratio and (r.device, r.threads) == key])
    ]


def _verdict(row: SampleComparison, result: Comparison) -> Mark:
    for finding in row.findings:
        if finding.gate == _SLOWDOWN and finding.outcome != "pass":
            word = "over the limit" if row.too_slow else finding.outcome
            return Mark(f"{row.verdict}, {word}", _outcome(finding, result))
    return Mark(row.verdict, "measured")


def _limit_tables(result: Comparison) -> list[Table]:
    rows: list[tuple[object, ...]] = [
        (name, f"{own.gate} {own.limit}", Mark(own.outcome, _outcome(own, result)), own.reason)
        for name, row in zip(row_names(result), result.results, strict=True)
        for own in row.findings
        if own.gate not in (_ANSWERS, _SLOWDOWN)
    ]
    return [Table("Limits", ("sample", "gate", "verdict", "reason"), rows)] if rows else []


def _gate_parts(result: Comparison) -> Iterator[str]:
    if result.max_slowdown is not None and any(row.ratio for row in result.results):
        over = sum(row.too_slow for row in result.results)
        worse = "slower" if result.measure == "time" else "up in instructions"
        limit = f"clearly more than {100 * result.max_slowdown:g}% {worse}"
        yield f"{over:,} of {len(result.results):,} {limit}"
    findings = [finding for row in result.results for finding in row.findings]
    if any(finding.gate == _ANSWERS for finding in findings):
        yield _answers_part(result)
    for limit in result.limits:
        outcomes = [own.outcome for own in findings if f"{own.gate} {own.limit}" == limit]
        yield f"{outcomes.count('pass'):,} of {len(outcomes):,} pass {limit}"


def _answers_part(result: Comparison) -> str:
    rows = [x for x in answers.answered(result) if any(f.gate == _ANSWERS for f in x.findings)]
    count, checks = counted(len(rows), "sample"), ", ".join(result.checks)
    if changed := sum(row.answers.status == "differ" for row in rows):
        fail = f"fail{'s' if changed == 1 else ''} {checks}" if checks else "changed answers"
        return f"{changed:,} of {count} {fail}"
    if retyped := sum(bool(row.answers.retyped) for row in rows):
        return f"{retyped:,} of {count} changed dtype"
    passing = sum(row.answers.status == "same" for row in rows)
    return f"{passing:,} of {len(rows):,} pass {checks or 'their checks'}"


def _doubt_parts(result: Comparison) -> Iterator[str]:
    if unknown := sum(row.answers.status == "not compared" for row in answers.answered(result)):
        yield f"{unknown:,} not compared"
    unsure = [any(own.outcome == "inconclusive" for own in row.findings) for row in result.results]
    if any(unsure):
        yield f"{sum(unsure):,} inconclusive"
    if unchecked := sum(check.ok and check.status != "ok" for check in result.self_test):
        yield f"{unchecked:,} unchecked"
    if result.unpaired:
        yield f"{counted(len(result.unpaired), 'sample')} on one side only"
