"""Checks one sample's times against each limit, and says why it passes, fails or is in doubt.

Each check gives a `Reason` whose message is a clause. `finding_of` and `placed` finish it.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inflaters.units import format_bytes, format_time
from mobile_runtime.stats.figures import LOAD, P90, TOKENS, Figure, Reading
from mobile_runtime.stats.intervals import ALPHA
from mobile_runtime.verdicts import Limit, Reason, passed, reason, sentence
from mobile_runtime.wire.results import Finding, SampleComparison, SampleTiming

SLOWDOWN, MEMORY = "max-slowdown", "max-memory"
_LOAD, _TOKENS = "max-load-time", "min-tokens-per-s"
_MEMORY_NOISE = 2_000_000  # bytes; twice the most that two runs of one model were seen to differ
_SETTLE = "raise seconds and processes to settle it"


@dataclass(frozen=True)
class _Timed:
    """What a limit on a time or a rate applies to."""

    title: str
    figure: Figure
    value: Callable[[SampleTiming], float | None]
    show: Callable[[float], str]


_TIMED = {
    "max-p90": _Timed("p90", P90, lambda row: row.p90_us, format_time),
    _LOAD: _Timed("the load time", LOAD, lambda row: row.load_us, format_time),
    _TOKENS: _Timed(
        "decoding", TOKENS, lambda row: row.decode_tokens_per_s, "{:,.1f} tokens/s".format
    ),
}


def finding_of(check: Reason) -> Finding:
    metric, _, bound = (check.limit or "").partition(" ")
    finding = Finding(
        gate=metric, limit=bound, outcome="pass", reason=check.message, kind=check.kind or None
    )
    if check.outcome == "partial":
        doubt = check.kind == "inconclusive"
        return replace(finding, outcome="inconclusive" if doubt else "not compared")
    return finding if check.outcome == "passed" else replace(finding, outcome="fail")


def placed(check: Reason, row: SampleComparison | SampleTiming) -> Reason:
    """Turn a check's clause into a full sentence that names the sample."""
    threads = f" with {row.threads} threads" if row.threads > 1 else ""
    message = sentence(f"{row.place}{threads}, {check.limit}", check.message)
    return replace(check, message=message, sample=row.place)


def _result(kind: str | None, clause: str, limit: Limit, measured: float | None = None) -> Reason:
    if kind is None:
        return passed(clause, "speed", limit=limit)
    return reason(kind, clause, "speed", measured=measured, limit=limit)


def _beyond(limit: Limit) -> str:
    return "slower" if limit.relative else "over-limit"


def _bound(limit: Limit) -> float:
    """Return the limit's bound: on the value itself, or on new/old if the limit is relative."""
    return float(limit.bound + limit.relative)


def check_slowdown(row: SampleComparison, limit: Limit) -> Reason:
    most, ratio = _bound(limit), row.ratio or 1
    kind, clause = None, f"its {'time' if row.new else 'work'} is {ratio:.3f} times the old model's"
    if row.ratio_low and row.ratio_low > most:
        kind = "slower"
    elif row.mean_ratio and row.mean_ratio_low and row.mean_ratio_low > most:
        kind = "inconclusive"
        clause = (
            f"most calls may be within the limit, but the mean is {row.mean_ratio:.2f} times as "
            "long"
        )
    elif row.ratio_high is None or row.ratio_high > most:
        worst = f"a slowdown of {row.ratio_high - 1:.1%}" if row.ratio_high else "any slowdown"
        cause = _SETTLE if row.new else "the work differs from call to call"
        kind, clause = "inconclusive", f"{worst} cannot be ruled out; {cause}"
    return _result(kind, clause, limit, ratio - 1)


def in_doubt(check: Reason, limit: Limit, cause: str) -> Reason:
    """Mark a passed relative limit as inconclusive, because the two runs were not comparable."""
    passes = check.outcome == "passed" and limit.relative
    return _result("inconclusive", cause, limit) if passes else check


def check_limits(
    limits: Sequence[Limit],
    pairs: Sequence[tuple[SampleTiming | None, SampleTiming]],
    *,
    interleaved: bool,
) -> list[dict[Limit, Reason]]:
    """Return the checks for each pair of an old timing, if there is one, and a new one."""
    alpha = ALPHA / max(len(limits) * len(pairs), 1)
    generating = {new.device for _, new in pairs if new.first_token_us is not None}

    def check(limit: Limit, old: SampleTiming | None, new: SampleTiming) -> Reason:
        if old and interleaved and limit.metric == _LOAD:
            old, new = _loaded_first(old, 0), _loaded_first(new, 1)
        if limit.relative and old is None:
            return _result("not-compared", "there is no baseline to compare with", limit)
        if limit.metric == MEMORY:
            return _memory(limit, old, new)
        return _timed(limit, old, new, alpha, interleaved=interleaved)

    def applies(limit: Limit, new: SampleTiming) -> bool:
        """A token limit applies only to generations, unless the device ran none."""
        spared = new.first_token_us is None and new.device in generating
        return not (limit.metric == _TOKENS and spared)

    return [{x: check(x, old, new) for x in limits if applies(x, new)} for old, new in pairs]


def _loaded_first(timing: SampleTiming, side: int) -> SampleTiming:
    """Keep the processes in which this side loaded first, as the second finds the runtime warm."""
    processes = timing.processes[side::2]
    times = [process.load_us for process in processes]
    return replace(timing, processes=processes, load_us=statistics.median(times or [0]))


def _memory(limit: Limit, old: SampleTiming | None, new: SampleTiming) -> Reason:
    before, after = old.peak_memory_bytes if old else None, new.peak_memory_bytes
    if after is None or (limit.relative and not before):
        clause = "peak memory was not measured, as only Linux and Android report it"
        return _result("not-compared", clause, limit)
    clause, most, measured = f"peak memory is {format_bytes(after)}", _bound(limit), float(after)
    if limit.relative and before:
        clause += f", and was {format_bytes(before)}"
        most, measured = before + limit.of(before), after / before - 1
        if most < after <= before + _MEMORY_NOISE:
            noise = f"up to {format_bytes(_MEMORY_NOISE)} more is taken for noise"
            return _result(None, f"{clause}; {noise}", limit)
    return _result(None if after <= most else _beyond(limit), clause, limit, measured)


def _timed(
    limit: Limit, old: SampleTiming | None, new: SampleTiming, alpha: float, *, interleaved: bool
) -> Reason:
    what = _TIMED[limit.metric]
    value = what.value(new)
    too_few = f"too few processes measured {what.title}; raise processes"
    if value is None:
        clause = "it does not generate two tokens or more, so it has no decoding speed"
        return _result("not-compared", clause, limit)
    if not new.processes:
        return _result("not-compared", too_few, limit)
    if old is None or not limit.relative:
        level = what.figure.level(value, new, alpha)
        return _against(limit, level, value, f"{what.title} is {what.show(value)}", what.show)
    ratio = what.figure.ratio(old.processes, new.processes, alpha, interleaved=interleaved)
    if ratio is None:
        clause = f"one side lacks raw figures of {what.title}; measure it again"
        return _result("not-compared", clause, limit)
    if ratio.interval is None:
        return _result("not-compared", too_few, limit)
    best = max(ratio.interval) if limit.metric == _TOKENS else min(ratio.interval)
    pace = "as fast as" if limit.metric == _TOKENS else "as long as"
    clause = f"{what.title} is {ratio.value:.3f} times {pace} the old model's"
    return _against(limit, ratio, best, clause, "{:.3f} times".format)


def _against(
    limit: Limit, reading: Reading, decisive: float, clause: str, show: Callable[[float], str]
) -> Reason:
    """Fail if `decisive` is beyond the limit, and pass if the whole interval is within it."""

    def is_beyond(value: float) -> bool:
        return value < _bound(limit) if limit.metric == _TOKENS else value > _bound(limit)

    kind = None
    if is_beyond(decisive):
        kind = _beyond(limit)
    elif reading.interval is None:
        kind, clause = "inconclusive", f"{clause}, but has no interval; {_SETTLE}"
    elif worst := next(filter(is_beyond, reading.interval), None):
        kind, clause = "inconclusive", f"{clause}, but {show(worst)} cannot be ruled out; {_SETTLE}"
    return _result(kind, clause, limit, reading.value - limit.relative)
