"""The views of `verify` and `bench`."""

import collections
from collections.abc import Sequence

from bundler.reports import answers
from bundler.reports.layout import WORDS, Area, Case, Mark, Outcome, View, worst
from bundler.reports.timings import detail_tables, machine_title, row_names, timing_tables
from bundler.support.repeats import without_repeats
from inflaters.units import format_time
from mobile_runtime.support import counted, sample_place
from mobile_runtime.wire import Benchmark, Comparison, SampleCheck, Verification


def device_cases(result: Verification | Benchmark | Comparison) -> list[Case]:
    return [Case(f"device {own.device}", "error", own.message) for own in result.failures]


def device_parts(result: Verification | Benchmark | Comparison) -> list[str]:
    """Return the part of a verdict that tells of failed devices, if there are any."""
    return [f"{counted(len(result.failures), 'device')} without results"] if result.failures else []


def run_remarks(result: Verification | Benchmark | Comparison) -> list[str]:
    remarks = [f"Note: {note}" for note in without_repeats(result.notes)]
    return remarks + [f"Failed: {failure.message}" for failure in result.failures]


def verification_view(result: Verification) -> View:
    outcome: Outcome = "passed" if result.complete else "partial" if result.ok else "failed"
    parts = ", ".join([*_statuses(result.results), *device_parts(result)])
    cases = [
        Case(name, *_judged(row, strict=result.strict))
        for name, row in zip(row_names(result), result.results, strict=True)
    ]
    tables = [
        answers.checks_table(
            machine_title(result.model, machine),
            [row for row in result.results if row.device == machine.device],
            strict=result.strict,
        )
        for machine in result.machines
    ]
    return View(
        title=result.model,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {parts}",
        cases=[*device_cases(result), *cases],
        summary={"answers": Mark(parts, outcome)},
        tables=tables,
        remarks=[*answers.check_remarks(result.results), *run_remarks(result)],
        records=[result],
    )


def benchmark_view(result: Benchmark) -> View:
    checks = [
        Case(f"self-test of {sample_place(row.method, row.sample)}", *_judged(row, strict=False))
        for row in result.self_test
    ]
    rows = list(zip(row_names(result), result.results, strict=True))
    times = [Case(name, "measured", f"median {format_time(row.median_us)}") for name, row in rows]
    warnings = without_repeats(f"{name}: {text}" for name, row in rows for text in row.warnings)
    cases = [*device_cases(result), *checks, *times]
    outcome = worst(case.outcome for case in cases)
    parts = ", ".join([*_statuses(result.self_test), *device_parts(result)])
    speed = ", ".join([_times(result), *device_parts(result)])
    summary: dict[Area, Mark] = {"speed": Mark(speed, "failed" if result.failures else "measured")}
    tables = [*timing_tables(result), *detail_tables(result)]
    if checks:
        statuses = ", ".join(_statuses(result.self_test))
        summary["answers"] = Mark(statuses, worst(case.outcome for case in checks))
        tables.append(answers.checks_table(f"Self-test of {result.model}", result.self_test))
    return View(
        title=result.model,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {parts}" if parts else "",
        cases=cases,
        summary=summary,
        tables=tables,
        remarks=[*(f"Warning: {text}" for text in warnings), *run_remarks(result)],
        records=[result],
    )


def _judged(row: SampleCheck, *, strict: bool) -> tuple[Outcome, str]:
    return answers.check_outcome(row, strict=strict), answers.check_text(row)


def _statuses(rows: Sequence[SampleCheck]) -> list[str]:
    counts = collections.Counter(row.status for row in rows)
    return [f"{count:,} {status}" for status, count in counts.items()]


def _times(result: Benchmark) -> str:
    medians = sorted(row.median_us for row in result.results)
    ends = dict.fromkeys(map(format_time, medians[:1] + medians[-1:]))
    return f"{' to '.join(ends)} in {counted(len(medians), 'timing')}" if ends else "no timings"
