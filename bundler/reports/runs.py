"""Builds the reports of `verify` and `bench`."""

import collections
from collections.abc import Collection, Sequence

from bundler.reports import answers
from bundler.reports.layout import WORDS, Case, Mark, View
from bundler.reports.timings import detail_tables, machine_title, row_names, timing_tables
from bundler.support.repeats import without_repeats
from inflaters.units import format_time
from mobile_runtime.support import counted, sample_place
from mobile_runtime.verdicts import Area, Outcome, Verdict, worst
from mobile_runtime.wire import Benchmark, Comparison, SampleCheck, Verification


def device_cases(result: Verification | Benchmark | Comparison) -> list[Case]:
    outcome = result.verdict.outcome_of("device-failed")
    return [Case(f"device {own.device}", outcome, own.message) for own in result.failures]


def device_parts(result: Verification | Benchmark | Comparison) -> list[str]:
    """Return the verdict line's clause on failed devices, if there are any."""
    return [f"{counted(len(result.failures), 'device')} without results"] if result.failures else []


def run_remarks(result: Verification | Benchmark | Comparison) -> list[str]:
    remarks = [f"Note: {note}" for note in without_repeats(result.notes)]
    return remarks + [f"Failed: {failure.message}" for failure in result.failures]


def other_cases(verdict: Verdict, shown: Collection[str]) -> list[Case]:
    """Return the reasons that no table shows.

    `shown` are the kinds that have a row for a sample.
    """
    rest = (x for x in verdict.reasons if not (x.sample and x.kind in shown))
    return [Case.of(one) for one in rest if one.kind != "device-failed"]


def verification_view(result: Verification) -> View:
    verdict = result.verdict
    others = other_cases(verdict, {row.kind or "" for row in result.results})
    kinds = dict.fromkeys(case.kind for case in others)
    parts = ", ".join([*kinds, *_statuses(result.results), *device_parts(result)])
    cases = [
        Case(name, *_judged(row, verdict))
        for name, row in zip(row_names(result), result.results, strict=True)
    ]
    tables = [
        answers.checks_table(
            machine_title(result.model, machine),
            [row for row in result.results if row.device == machine.device],
            answers.marked_by(verdict),
        )
        for machine in result.machines
    ]
    remarks = [*answers.check_remarks(result.results), *run_remarks(result)]
    return View(
        title=result.model,
        outcome=verdict.outcome,
        verdict=f"{WORDS[verdict.outcome]}: {parts}",
        cases=[*device_cases(result), *others, *cases],
        summary={"answers": Mark(parts, verdict.outcome)},
        tables=tables,
        remarks=[*remarks, *without_repeats(case.remark for case in others)],
        records=[result],
    )


def benchmark_view(result: Benchmark) -> View:
    verdict = result.verdict
    checks = [
        Case(f"self-test of {sample_place(row.method, row.sample)}", *_judged(row, verdict))
        for row in result.self_test
    ]
    rows = list(zip(row_names(result), result.results, strict=True))
    times = [Case(name, "measured", f"median {format_time(row.median_us)}") for name, row in rows]
    warnings = without_repeats(f"{name}: {text}" for name, row in rows for text in row.warnings)
    others = other_cases(verdict, {row.kind or "" for row in result.self_test})
    kinds = dict.fromkeys(case.kind for case in others)
    parts = ", ".join([*kinds, *_statuses(result.self_test), *device_parts(result)])
    speed = ", ".join([_times(result), *device_parts(result)])
    summary: dict[Area, Mark] = {"speed": Mark(speed, "failed" if result.failures else "measured")}
    tables = [*timing_tables(result), *detail_tables(result)]
    if checks:
        statuses, title = ", ".join(_statuses(result.self_test)), f"Self-test of {result.model}"
        summary["answers"] = Mark(statuses, worst(case.outcome for case in checks))
        tables.append(answers.checks_table(title, result.self_test, answers.marked_by(verdict)))
    return View(
        title=result.model,
        outcome=verdict.outcome,
        verdict=f"{WORDS[verdict.outcome]}: {parts}" if parts else "",
        cases=[*device_cases(result), *others, *checks, *times],
        summary=summary,
        tables=tables,
        remarks=[
            *(f"Warning: {text}" for text in warnings),
            *run_remarks(result),
            *(case.remark for case in others),
        ],
        records=[result],
    )


def _judged(row: SampleCheck, verdict: Verdict) -> tuple[Outcome, str]:
    return verdict.outcome_of(row.kind), answers.check_text(row)


def _statuses(rows: Sequence[SampleCheck]) -> list[str]:
    counts = collections.Counter(row.status for row in rows)
    return [f"{count:,} {status}" for status, count in counts.items()]


def _times(result: Benchmark) -> str:
    medians = sorted(row.median_us for row in result.results)
    ends = dict.fromkeys(map(format_time, medians[:1] + medians[-1:]))
    return f"{' to '.join(ends)} in {counted(len(medians), 'timing')}" if ends else "no timings"
