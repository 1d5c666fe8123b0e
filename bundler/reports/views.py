"""What a result says, laid out once for the terminal, Markdown and HTML."""

import collections
from collections.abc import Iterator

from bundler.reports import answers
from bundler.reports.layout import Table, View
from bundler.reports.scenarios import scenario_tables
from bundler.support.text import format_time
from inflaters.units import format_bytes
from mobile_runtime.support import counted, sample_place
from mobile_runtime.wire import (
    Benchmark,
    Comparison,
    Machine,
    SampleComparison,
    SampleTiming,
    Verification,
)

Result = Benchmark | Comparison | Verification
Sides = dict[str, SampleTiming]  # keyed "old" and "new" in a comparison, and "" otherwise
_SHOWN_OPERATORS = 10


def view(result: Result) -> View:
    remarks = [f"Note: {note}" for note in result.notes]
    remarks += [f"Failed: {failure.message}" for failure in result.failures]
    if isinstance(result, Verification):
        remarks[:0] = answers.check_remarks(result.results)
        return View(_checks(result), remarks, _verification_verdict(result))
    timings = [
        (f"{place} ({side})" if side else place, timing)
        for place, sides in timed_samples(result)
        for side, timing in sides.items()
    ]
    details = list(scenario_tables(timings))
    details += [_profile(place, timing) for place, timing in timings if timing.operators]
    if isinstance(result, Comparison):
        tables = _ratios(result) + _answers(result) + details
        return View(tables, remarks, _comparison_verdict(result), answers.headline(result))
    warnings = [f"Warning: {place}: {w}" for place, timing in timings for w in timing.warnings]
    return View(_timings(result) + details, warnings + remarks)


def timed_samples(result: Benchmark | Comparison) -> Iterator[tuple[str, Sides]]:
    """Yield each row's timings, under a name just long enough to tell it from the others."""
    sweep = len({row.threads for row in result.results}) > 1
    for row in result.results:
        place = sample_place(row.method, row.sample)
        if sweep:
            place += f", {counted(row.threads, 'thread')}"
        if len(result.machines) > 1:
            place += f" on {row.device}"
        if isinstance(row, SampleTiming):
            yield place, {"": row}
        elif row.old and row.new:
            yield place, {"old": row.old, "new": row.new}


def _title(subject: str, machine: Machine) -> str:
    facts = [machine.product, machine.cpu, machine.runtime, machine.governor]
    if machine.temperature_c is not None:
        facts.append(f"{machine.temperature_c:.0f} °C")
    if machine.cooling_s:
        facts.append(f"paused {machine.cooling_s} s to cool")
    if machine.battery_percent is not None:
        facts.append(f"battery {machine.battery_percent}%")
    return f"{subject} on {machine.device} ({', '.join(filter(None, facts))})"


def _checks(result: Verification) -> list[Table]:
    return [
        answers.checks_table(
            _title(result.model, machine), [r for r in result.results if r.device == machine.device]
        )
        for machine in result.machines
    ]


def _answers(result: Comparison) -> list[Table]:
    rows = answers.once_each(result) if result.interleaved else []
    return [
        answers.answers_table(f"Answers on {device}", [r for r in rows if r.device == device])
        for device in dict.fromkeys(row.device for row in rows)
    ]


def _verification_verdict(result: Verification) -> str:
    counts = collections.Counter(row.status for row in result.results)
    parts = [f"{count:,} {status}" for status, count in counts.items()]
    if result.failures:
        parts.append(f"{counted(len(result.failures), 'device')} without results")
    word = "OK" if result.complete else "PARTLY CHECKED" if result.ok else "FAILED"
    return f"{word}: {', '.join(parts)}"


def _groups(result: Benchmark | Comparison, subject: str) -> list[tuple[str, str, int]]:
    """Return a title, a device and a number of threads for each table of timings."""
    keys = dict.fromkeys((row.device, row.threads) for row in result.results)
    titles = {machine.device: _title(subject, machine) for machine in result.machines}
    return [
        (f"{titles.get(device, subject)}, {counted(threads, 'thread')}", device, threads)
        for device, threads in keys
    ]


def _timings(result: Benchmark) -> list[Table]:
    def cells(r: SampleTiming) -> tuple[object, ...]:
        ends = [end for end in (r.median_low_us, r.median_high_us) if end]
        reach = max((abs(end / r.median_us - 1) for end in ends), default=None)
        return (
            r.method,
            r.sample,
            format_time(r.median_us),
            "-" if reach is None else f"{reach:.1%}",
            *map(format_time, (r.p90_us, r.p99_us, r.first_us, r.load_us, r.regenerate_us)),
            "-" if r.peak_memory_bytes is None else format_bytes(r.peak_memory_bytes),
            f"{len(r.times_us):,}",
        )

    header = (
        "method",
        "sample",
        "median",
        "±",
        "p90",
        "p99",
        "first",
        "load",
        "regenerate",
        "memory",
        "runs",
    )
    return [
        Table(
            title, header, [cells(r) for r in result.results if (r.device, r.threads) == tuple(key)]
        )
        for title, *key in _groups(result, result.model)
    ]


def _profile(place: str, timing: SampleTiming) -> Table:
    return Table(
        f"{place} by operator",
        ("operator", "calls", "time", "share"),
        [
            (op.name, op.calls, format_time(op.time_us), f"{op.share:.1%}")
            for op in timing.operators[:_SHOWN_OPERATORS]
        ],
    )


def _ratios(result: Comparison) -> list[Table]:
    def cells(r: SampleComparison) -> tuple[object, ...]:
        amounts = [format_time(side.median_us) for side in (r.old, r.new) if side]
        amounts += [f"{side.instructions:,}" for side in (r.old_count, r.new_count) if side]
        interval = f"{r.ratio_low:.3f} to {r.ratio_high:.3f}" if r.ratio_high else "-"
        verdict = f"{r.verdict}, over the limit" if r.too_slow else r.verdict
        return r.method, r.sample, *amounts, f"{r.ratio:.3f}", interval, verdict

    unit = " instructions" if result.measure == "instructions" else ""
    header = ("method", "sample", f"old{unit}", f"new{unit}", "ratio", "interval", "verdict")
    return [
        Table(
            title, header, [cells(r) for r in result.results if (r.device, r.threads) == tuple(key)]
        )
        for title, *key in _groups(result, f"{result.new} against {result.old}")
    ]


def _comparison_verdict(result: Comparison) -> str:
    parts = []
    if result.max_slowdown is not None:
        over = sum(row.too_slow for row in result.results)
        worse = "slower" if result.measure == "time" else "up in instructions"
        limit = f"clearly more than {100 * result.max_slowdown:g}% {worse}"
        parts.append(f"{over:,} of {len(result.results):,} {limit}")
    if result.checks or (result.strict and result.interleaved):
        rows = answers.once_each(result)
        passing = sum(row.answers.status == "same" for row in rows)
        parts.append(
            f"{passing:,} of {len(rows):,} pass {', '.join(result.checks) or 'their checks'}"
        )
    if result.strict and not result.ok:
        parts.append("and with --strict, nothing may be left in doubt")
    return f"{'OK' if result.ok else 'FAILED'}: {', '.join(parts)}" if parts else ""
