"""The tables of times, and the names of their rows."""

from collections.abc import Iterator

from bundler.reports.layout import Table
from bundler.reports.scenarios import scenario_tables
from inflaters.units import format_bytes, format_time
from mobile_runtime.support import counted, sample_place
from mobile_runtime.wire import (
    Benchmark,
    Comparison,
    Machine,
    SampleCheck,
    SampleTiming,
    Verification,
)

Sides = dict[str, SampleTiming]  # keyed "old" and "new" in a comparison, and "" otherwise
_SHOWN_OPERATORS = 10


def row_names(result: Verification | Benchmark | Comparison) -> Iterator[str]:
    """Yield a name for each row, just long enough to tell it from the others."""
    sweep = len({row.threads for row in result.results if not isinstance(row, SampleCheck)}) > 1
    devices = {own.device for own in result.machines} | {own.device for own in result.failures}
    for row in result.results:
        place = sample_place(row.method, row.sample)
        if sweep and not isinstance(row, SampleCheck):
            place += f", {threads_used(row.threads)}"
        yield f"{place} on {row.device}" if len(devices) > 1 else place


def timed_samples(result: Benchmark | Comparison) -> Iterator[tuple[str, Sides]]:
    """Yield each row's name and timings. Rows that count instructions have none."""
    if isinstance(result, Benchmark):
        yield from zip(row_names(result), ({"": row} for row in result.results), strict=True)
        return
    for name, row in zip(row_names(result), result.results, strict=True):
        if row.old and row.new:
            yield name, {"old": row.old, "new": row.new}


def detail_tables(result: Benchmark | Comparison) -> list[Table]:
    """Return the tables of scenarios and of operators."""
    timings = [
        (f"{place} ({side})" if side else place, timing)
        for place, sides in timed_samples(result)
        for side, timing in sides.items()
    ]
    profiles = [
        _profile(place, sides[""]) if "" in sides else _profile_change(place, **sides)
        for place, sides in timed_samples(result)
        if any(timing.operators for timing in sides.values())
    ]
    return [*scenario_tables(timings), *profiles]


def machine_title(subject: str, machine: Machine) -> str:
    facts = [machine.product, machine.cpu, machine.runtime, machine.governor]
    if machine.temperature_c is not None:
        facts.append(f"{machine.temperature_c:.0f} °C")
    if machine.cooling_s:
        facts.append(f"paused {machine.cooling_s} s to cool")
    if machine.battery_percent is not None:
        facts.append(f"battery {machine.battery_percent}%")
    return f"{subject} on {machine.device} ({', '.join(filter(None, facts))})"


def threads_used(count: int) -> str:
    """Describe a number of threads. 0 means that an app used its default thread pool."""
    return counted(count, "thread") if count else "the app's threads"


def groups(result: Benchmark | Comparison, subject: str) -> list[tuple[str, tuple[str, int]]]:
    """Return the title of each table of timings, with its device and number of threads."""
    keys = dict.fromkeys((row.device, row.threads) for row in result.results)
    titles = {machine.device: machine_title(subject, machine) for machine in result.machines}
    return [
        (f"{titles.get(device, subject)}, {threads_used(threads)}", (device, threads))
        for device, threads in keys
    ]


def timing_tables(result: Benchmark) -> list[Table]:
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
        Table(title, header, [cells(r) for r in result.results if (r.device, r.threads) == key])
        for title, key in groups(result, result.model)
    ]


def _profile_change(place: str, old: SampleTiming, new: SampleTiming) -> Table:
    """List the operators whose time changed most, and also those that only one side has."""
    sides = [{op.name: op for op in timing.operators} for timing in (old, new)]

    def change(name: str) -> float:
        before, after = (side[name].time_us if name in side else 0 for side in sides)
        return after - before

    def cells(name: str) -> tuple[object, ...]:
        calls = [side[name].calls if name in side else 0 for side in sides]
        times = [format_time(side[name].time_us) if name in side else "-" for side in sides]
        return name, *calls, *times, f"{'+-'[change(name) < 0]}{format_time(abs(change(name)))}"

    names = sorted(sides[0] | sides[1], key=lambda name: -abs(change(name)))
    header = ("operator", "old calls", "new calls", "old", "new", "difference")
    return Table(f"{place}: change by operator", header, list(map(cells, names[:_SHOWN_OPERATORS])))


def _profile(place: str, timing: SampleTiming) -> Table:
    return Table(
        f"{place} by operator",
        ("operator", "calls", "time", "share"),
        [
            (op.name, op.calls, format_time(op.time_us), f"{op.share:.1%}")
            for op in timing.operators[:_SHOWN_OPERATORS]
        ],
    )
