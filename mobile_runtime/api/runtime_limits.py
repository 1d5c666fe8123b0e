"""Limits on p90, peak memory, load time and tokens per second. See docs/timing.md."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

from mobile_runtime.api.findings import check_limits, finding_of, placed
from mobile_runtime.verdicts import Given, Limit, Reason, parse_limits
from mobile_runtime.wire.results import Benchmark, Finding, SampleTiming


@dataclass(frozen=True, kw_only=True)
class RuntimeLimits:
    """Limits on p90 latency, memory, load time and decoding speed, for `compare`.

    Each is a change from the baseline such as "10%", a bound such as "20 ms", or a list of both.
    """

    max_p90: Given = None
    max_memory: Given = None
    max_load_time: Given = None
    min_tokens_per_s: Given = None

    def __post_init__(self) -> None:
        _ = self.each  # refuses a mistake before anything is run

    def __bool__(self) -> bool:
        return bool(self.each)

    @cached_property
    def each(self) -> list[Limit]:
        given = ((own.name.replace("_", "-"), getattr(self, own.name)) for own in fields(self))
        return [limit for metric, texts in given for limit in parse_limits(metric, texts)]

    @property
    def bounds(self) -> list[Limit]:
        """The absolute limits, which can be checked without a baseline."""
        return [limit for limit in self.each if not limit.relative]

    def check(self, result: Benchmark) -> list[tuple[SampleTiming, Finding]]:
        """Check a benchmark against the absolute limits. Relative ones give "not compared"."""
        return [(row, finding_of(check)) for row, check in _checks(self.each, result)]

    def bound_reasons(self, result: Benchmark) -> list[Reason]:
        return [placed(check, row) for row, check in _checks(self.bounds, result)]


def _checks(limits: list[Limit], result: Benchmark) -> Iterator[tuple[SampleTiming, Reason]]:
    found = check_limits(limits, [(None, row) for row in result.results], interleaved=False)
    for row, checks in zip(result.results, found, strict=True):
        yield from ((row, check) for check in checks.values())
