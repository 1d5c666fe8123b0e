"""The view of `compare`."""

from collections.abc import Iterator, Sequence

from bundler.reports import answers
from bundler.reports.layout import WORDS, Area, Case, Mark, Outcome, Table, View, worst
from bundler.reports.runs import device_cases, device_parts, run_remarks
from bundler.reports.timings import detail_tables, groups, row_names
from inflaters.units import format_bytes, format_time
from mobile_runtime.support import counted, sample_place
from mobile_runtime.wire import Comparison, Finding, SampleCheck, SampleComparison

_ANSWERS, _SLOWDOWN = "answers", "max-slowdown"  # the gates that are not among the `limits`


def comparison_view(result: Comparison) -> View:
    agreement = [*_answer_cases(result), *_self_test_cases(result), *_unpaired(result)]
    speed = list(_speed_cases(result))
    self_tests = list(_self_test_parts(result))
    parts = [*_gate_parts(result), *self_tests, *device_parts(result)]
    doubts = list(_doubt_parts(result)) if parts or result.strict else []
    outcome: Outcome = "partial" if doubts else "passed" if parts else "measured"
    outcome = outcome if result.ok else "failed"
    summary: dict[Area, Mark] = {
        "answers": Mark(
            ", ".join([*answers.agreement(result), *self_tests]),
            worst(case.outcome for case in agreement),
        ),
        "size": Mark(_sizes(result), "measured"),
        "speed": Mark(answers.speed_change(result), worst(case.outcome for case in speed)),
    }
    said = ", ".join([*parts, *doubts]) or "see the notes"
    tables = [*_ratio_tables(result), *_limit_tables(result), *answers.answers_tables(result)]
    return View(
        title=result.new,
        against=result.old,
        outcome=outcome,
        verdict="" if outcome == "measured" else f"{WORDS[outcome]}: {said}",
        headline=answers.headline(result),
        cases=[*device_cases(result), *agreement, *speed],
        summary={area: mark for area, mark in summary.items() if mark.text},
        tables=[*tables, *_self_test_tables(result), *detail_tables(result)],
        remarks=run_remarks(result),
        records=[result],
    )


def _outcome(finding: Finding, result: Comparison) -> Outcome:
    if finding.outcome == "pass":
        return "passed"
    return "partial" if finding.outcome == "inconclusive" and not result.strict else "failed"


def _sizes(result: Comparison) -> str:
    change = answers.size_change(result)
    return f"{format_bytes(result.new_bytes)}, {change}" if change and result.new_bytes else ""


def _speed_cases(result: Comparison) -> Iterator[Case]:
    for name, row in zip(row_names(result), result.results, strict=True):
        findings = [finding for finding in row.findings if finding.gate != _ANSWERS]
        for own in findings:
            yield Case(f"{own.gate} {own.limit} of {name}", _outcome(own, result), own.reason)
        if not findings:
            yield Case(f"speed of {name}", "measured", f"ratio {row.ratio:.3f}, {row.verdict}")


def _answer_cases(result: Comparison) -> Iterator[Case]:
    if result.interleaved:
        for name, row in zip(row_names(result), result.results, strict=True):
            outcome = answers.answer_outcome(row, result)
            yield Case(f"answers of {name}", outcome, row.answers.detail or row.answers.status)


def _self_tests(result: Comparison) -> Iterator[tuple[str, Sequence[SampleCheck]]]:
    """Yield each side that an app wrote, with its checks."""
    for side in ("old", "new"):
        if checks := [check for check in result.self_test if check.side == side]:
            yield side, checks


def _self_test_cases(result: Comparison) -> Iterator[Case]:
    for row in result.self_test:
        name = f"{row.side} self-test of {sample_place(row.method, row.sample)}"
        yield Case(name, answers.check_outcome(row, strict=result.strict), answers.check_text(row))


def _self_test_parts(result: Comparison) -> Iterator[str]:
    for side, checks in _self_tests(result):
        passing = sum(check.status == "ok" for check in checks)
        yield f"{passing:,} of {len(checks):,} pass the {side} self-test"


def _self_test_tables(result: Comparison) -> list[Table]:
    return [
        answers.checks_table(f"The {side} self-test", checks, strict=result.strict)
        for side, checks in _self_tests(result)
    ]


def _unpaired(result: Comparison) -> Iterator[Case]:
    for row in result.unpaired:
        name = f"answers of {sample_place(row.method, row.sample)}"
        yield Case(name, "failed" if result.strict else "partial", row.reason)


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
        Table(title, header, [cells(r) for r in result.results if (r.device, r.threads) == key])
        for title, key in groups(result, f"{result.new} against {result.old}")
    ]


def _verdict(row: SampleComparison, result: Comparison) -> Mark:
    if row.too_slow:
        return Mark(f"{row.verdict}, over the limit", "failed")
    for finding in row.findings:
        if finding.gate == _SLOWDOWN and finding.outcome != "pass":
            return Mark(f"{row.verdict}, {finding.outcome}", _outcome(finding, result))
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
    if result.max_slowdown is not None:
        over = sum(row.too_slow for row in result.results)
        worse = "slower" if result.measure == "time" else "up in instructions"
        limit = f"clearly more than {100 * result.max_slowdown:g}% {worse}"
        yield f"{over:,} of {len(result.results):,} {limit}"
    if result.checks or (result.strict and result.interleaved):
        rows = answers.once_each(result)
        passing = sum(row.answers.status == "same" for row in rows)
        yield f"{passing:,} of {len(rows):,} pass {', '.join(result.checks) or 'their checks'}"
    findings = [finding for row in result.results for finding in row.findings]
    for limit in result.limits:
        outcomes = [own.outcome for own in findings if f"{own.gate} {own.limit}" == limit]
        yield f"{outcomes.count('pass'):,} of {len(outcomes):,} keep {limit}"


def _doubt_parts(result: Comparison) -> Iterator[str]:
    unsure = [any(own.outcome == "inconclusive" for own in row.findings) for row in result.results]
    if any(unsure):
        yield f"{sum(unsure):,} inconclusive"
    if unchecked := sum(check.ok and check.status != "ok" for check in result.self_test):
        yield f"{unchecked:,} unchecked"
    if result.unpaired:
        yield f"{counted(len(result.unpaired), 'sample')} on one side only"
