"""The tables for the times of scenarios: their steps, chunks and tokens."""

from collections.abc import Iterator, Sequence

from bundler.reports.layout import Table
from inflaters.units import format_time
from mobile_runtime.wire import SampleTiming


def scenario_tables(timings: Sequence[tuple[str, SampleTiming]]) -> Iterator[Table]:
    """Yield the tables that have any rows. Each timing comes with its row's name."""
    steps: list[tuple[object, ...]] = [
        (place, step.method, f"{step.calls:,}", format_time(step.median_us))
        for place, timing in timings
        if timing.steps[1:]
        for step in timing.steps
    ]
    streams: list[tuple[object, ...]] = [
        (
            place,
            *map(_time, (x.chunk_us, x.chunk_p90_us, x.chunk_p99_us)),
            _number(x.real_time_factor, ".3g"),
        )
        for place, x in timings
        if x.chunk_us is not None
    ]
    generations: list[tuple[object, ...]] = [
        (
            place,
            _time(x.first_token_us),
            *(_number(rate, ",.1f") for rate in (x.prefill_tokens_per_s, x.decode_tokens_per_s)),
        )
        for place, x in timings
        if x.first_token_us is not None
    ]
    tables = (
        Table("Steps", ("sample", "method", "calls", "time"), steps),
        Table("Streams", ("sample", "chunk", "p90", "p99", "real-time factor"), streams),
        Table(
            "Generations",
            ("sample", "first token", "prefill tokens/s", "decode tokens/s"),
            generations,
        ),
    )
    return (table for table in tables if table.rows)


def _time(value: float | None) -> str:
    return "-" if value is None else format_time(value)


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
