"""Limits on p90, peak memory, load time and tokens per second. See docs/timing.md."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

from inflaters.errors import InvalidValueError
from mobile_runtime.api.findings import Limit, limit_findings
from mobile_runtime.support.amounts import Amount
from mobile_runtime.wire.results import Benchmark, Finding, SampleTiming

Given = str | float | Sequence[str | float] | None
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})\s*"
_MICROSECONDS = {"us": 1, "µs": 1, "μs": 1, "ms": 1e3, "s": 1e6}


@dataclass(frozen=True, kw_only=True)
class RuntimeLimits:
    """Limits on each sample: a change such as "10%", a bound such as "20 ms", or a list."""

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
        return list(dict.fromkeys(self._parsed()))

    @property
    def has_bounds(self) -> bool:
        """Whether any of them can be checked without an earlier model."""
        return not all(limit.relative for limit in self.each)

    def check(self, result: Benchmark) -> list[tuple[SampleTiming, Finding]]:
        """Hold a model that has no earlier self to these. A percentage is "not compared"."""
        rows = result.results
        found = limit_findings(self.each, [(None, row) for row in rows], interleaved=False)
        return [(row, finding) for row, own in zip(rows, found, strict=True) for finding in own]

    def _parsed(self) -> Iterator[Limit]:
        for field in fields(self):
            given, gate = getattr(self, field.name), field.name.replace("_", "-")
            if given is not None:
                for one in given if isinstance(given, list | tuple) else [given]:
                    yield _parse(gate, str(one).strip())


def _parse(gate: str, text: str) -> Limit:
    read, example = _BOUNDS[gate]
    falls = gate.startswith("min")
    # A least figure needs the minus: "5%" and "95%" could mean the same.
    if change := re.fullmatch(rf"{r'(?:-|(?=0 *%))' if falls else r'[+]?'}\s*{_NUMBER}%", text):
        share = float(change[1]) / 100
        limit = Limit(gate, text, 1 - share if falls else 1 + share, relative=True)
    else:
        limit = Limit(gate, text, read(text), relative=False)
    if not limit.bound > 0:
        raise InvalidValueError(
            f"{gate} takes a bound such as {example}, or a change from the old model such as "
            f"{'-5%' if falls else '10%'}, not {text!r}."
        )
    return limit


def _time(text: str) -> float:
    found = re.fullmatch(rf"{_NUMBER}({'|'.join(_MICROSECONDS)})", text.lower())
    return float(found[1]) * _MICROSECONDS[found[2]] if found else math.nan


def _bytes(text: str) -> float:
    try:
        amount = Amount.parse(text)
    except InvalidValueError:
        return math.nan
    return math.nan if amount.relative else float(amount.value)


def _rate(text: str) -> float:
    return float(text) if re.fullmatch(_NUMBER, text) else math.nan


_BOUNDS: dict[str, tuple[Callable[[str], float], str]] = {  # each reader gives NaN for a mistake
    "max-p90": (_time, "20 ms"),
    "max-memory": (_bytes, "200 MB"),
    "max-load-time": (_time, "0.5 s"),
    "min-tokens-per-s": (_rate, "20"),
}
