"""Holds a sample to each gate, and says why it passes, fails or is left in doubt."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inflaters.units import format_bytes, format_time
from mobile_runtime.stats.figures import LOAD, P90, TOKENS, Figure, Reading
from mobile_runtime.stats.intervals import ALPHA
from mobile_runtime.wire.results import (
    Answers,
    AnswerStatus,
    Finding,
    Outcome,
    SampleComparison,
    SampleTiming,
)

MEMORY_GATE, _LOAD_GATE, _TOKENS_GATE = "max-memory", "max-load-time", "min-tokens-per-s"
_MEMORY_NOISE = 2_000_000  # bytes; twice the most that two runs of one model were seen to differ
_SETTLE = "raise --seconds and --processes to settle it"
_ANSWERS: dict[AnswerStatus, tuple[Outcome, str]] = {
    "same": ("pass", "the answers pass"),
    "differ": ("fail", "the answers differ"),
    "not compared": ("not compared", "the answers were not compared"),
}
Judged = tuple[Outcome, str]  # with the reason


@dataclass(frozen=True)
class Limit:
    gate: str  # its flag, without the leading dashes
    text: str
    bound: float  # in microseconds, bytes or tokens a second; if `relative`, new over old
    relative: bool


@dataclass(frozen=True)
class _Timed:
    """What a limit on a time or a rate applies to."""

    title: str
    figure: Figure
    value: Callable[[SampleTiming], float | None]
    show: Callable[[float], str]


_TIMED = {
    "max-p90": _Timed("p90", P90, lambda row: row.p90_us, format_time),
    _LOAD_GATE: _Timed("the load time", LOAD, lambda row: row.load_us, format_time),
    _TOKENS_GATE: _Timed(
        "decoding", TOKENS, lambda row: row.decode_tokens_per_s, "{:,.1f} tokens/s".format
    ),
}


def answers_finding(answers: Answers, checks: Sequence[str]) -> Finding:
    outcome, words = _ANSWERS[answers.status]
    reason = f"{words}: {answers.detail}" if answers.detail else words
    return Finding(gate="answers", limit=", ".join(checks), outcome=outcome, reason=reason)


def slowdown_finding(row: SampleComparison, max_slowdown: float) -> Finding:
    most, change = 1 + max_slowdown, f"{row.ratio:.3f} times the old model's"
    what = "time" if row.new else "work"
    outcome: Outcome = "inconclusive"
    if row.too_slow:
        outcome, reason = "fail", f"its {what} is {change}"
    elif row.mean_ratio and row.mean_ratio_low and row.mean_ratio_low > most:
        reason = f"most calls may keep to it, but the mean is {row.mean_ratio:.2f} times as long"
    elif row.ratio_high is None or row.ratio_high > most:
        worst = f"a slowdown of {row.ratio_high - 1:.1%}" if row.ratio_high else "any slowdown"
        reason = f"{worst} cannot be ruled out; "
        reason += (
            "raise --seconds to settle it" if row.new else "the work differs from call to call"
        )
    else:
        outcome, reason = "pass", f"its {what} is {change}"
    limit = f"{100 * max_slowdown:g}%"
    return Finding(gate="max-slowdown", limit=limit, outcome=outcome, reason=reason)


def on_other_inputs(finding: Finding) -> Finding:
    """Take back the pass of a limit on a change, as smaller inputs would hide any."""
    if finding.outcome != "pass" or not finding.limit.endswith("%"):
        return finding
    reason = "the two ran on other inputs; --samples gives both the same"
    return replace(finding, outcome="inconclusive", reason=reason)


def limit_findings(
    limits: Sequence[Limit],
    pairs: Sequence[tuple[SampleTiming | None, SampleTiming]],
    *,
    interleaved: bool,
) -> list[list[Finding]]:
    """Return the findings for each pair of an old timing, if there is one, and a new one."""
    alpha = ALPHA / max(len(limits) * len(pairs), 1)
    generating = {new.device for _, new in pairs if new.first_token_us is not None}

    def finding(limit: Limit, old: SampleTiming | None, new: SampleTiming) -> Finding:
        if old and interleaved and limit.gate == _LOAD_GATE:
            old, new = _loaded_first(old, 0), _loaded_first(new, 1)
        if limit.relative and old is None:
            judged: Judged = "not compared", "there is no earlier model to compare with"
        elif limit.gate == MEMORY_GATE:
            judged = _memory(limit, old, new)
        else:
            judged = _timed(limit, old, new, alpha, interleaved=interleaved)
        return Finding(gate=limit.gate, limit=limit.text, outcome=judged[0], reason=judged[1])

    def applies(limit: Limit, new: SampleTiming) -> bool:
        """Tokens are a generation's affair. Without any, every sample says so."""
        spared = new.first_token_us is None and new.device in generating
        return not (limit.gate == _TOKENS_GATE and spared)

    return [[finding(x, old, new) for x in limits if applies(x, new)] for old, new in pairs]


def _loaded_first(timing: SampleTiming, side: int) -> SampleTiming:
    """Keep the processes in which this side loaded first, as the second finds the runtime warm."""
    processes = timing.processes[side::2]
    times = [process.load_us for process in processes]
    return replace(timing, processes=processes, load_us=statistics.median(times or [0]))


def _memory(limit: Limit, old: SampleTiming | None, new: SampleTiming) -> Judged:
    before, after = old.peak_memory_bytes if old else None, new.peak_memory_bytes
    if after is None or (limit.relative and before is None):
        return "not compared", "peak memory was not measured, as only Linux and Android tell it"
    reason, most = f"peak memory is {format_bytes(after)}", limit.bound
    if limit.relative and before is not None:
        reason += f", and was {format_bytes(before)}"
        most = before * limit.bound
        if most < after <= before + _MEMORY_NOISE:
            return "pass", f"{reason}; up to {format_bytes(_MEMORY_NOISE)} more is taken for noise"
    return "pass" if after <= most else "fail", reason


def _timed(
    limit: Limit, old: SampleTiming | None, new: SampleTiming, alpha: float, *, interleaved: bool
) -> Judged:
    kind = _TIMED[limit.gate]
    value = kind.value(new)
    if value is None:
        return "not compared", "it is no generation of two tokens or more, so it decodes none"
    too_few: Judged = "not compared", f"too few processes measured {kind.title}; raise --processes"
    if not new.processes:
        return too_few
    if old is None or not limit.relative:
        level = kind.figure.level(value, new, alpha)
        return _against(limit, level, value, f"{kind.title} is {kind.show(value)}", kind.show)
    ratio = kind.figure.ratio(old.processes, new.processes, alpha, interleaved=interleaved)
    if ratio is None:
        return "not compared", f"one side lacks raw figures of {kind.title}; measure it again"
    if ratio.interval is None:
        return too_few
    best = max(ratio.interval) if limit.gate == _TOKENS_GATE else min(ratio.interval)
    pace = "as fast as" if limit.gate == _TOKENS_GATE else "as long as"
    words = f"{kind.title} is {ratio.value:.3f} times {pace} the old model's"
    return _against(limit, ratio, best, words, "{:.3f} times".format)


def _against(
    limit: Limit, reading: Reading, decisive: float, words: str, show: Callable[[float], str]
) -> Judged:
    """Fail if `decisive` is beyond the limit, and pass if the whole interval is within it."""

    def beyond(value: float) -> bool:
        return value < limit.bound if limit.gate == _TOKENS_GATE else value > limit.bound

    if beyond(decisive):
        return "fail", words
    if reading.interval is None:
        return "inconclusive", f"{words}, but has no interval; {_SETTLE}"
    if worst := next(filter(beyond, reading.interval), None):
        return "inconclusive", f"{words}, but {show(worst)} cannot be ruled out; {_SETTLE}"
    return "pass", words
