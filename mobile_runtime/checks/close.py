"""`close`, the default check for floats: within tolerance everywhere, with the same top classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from mobile_runtime.checks.base import (
    MOVED_SPECIALS,
    RECORD_AGAIN,
    Check,
    CheckResult,
    Observed,
    OutputPair,
    is_numeric,
    ratio,
)
from mobile_runtime.checks.leaders import LEAD_SIGMAS, Leaders
from mobile_runtime.checks.packing import Packed, unpacked
from mobile_runtime.checks.parts import Parts
from mobile_runtime.checks.peaks import Peaks
from mobile_runtime.checks.rows import Rows
from mobile_runtime.checks.scales import Tolerances
from mobile_runtime.checks.sketch import Distance
from mobile_runtime.checks.tolerances import FLOAT_RTOL
from mobile_runtime.checks.values import Values
from mobile_runtime.support.wording import percentage
from mobile_runtime.wire.leaves import Leaf

_SUMS = 32  # a standard error of 12% of the distance
_TIGHT_RTOL = 1e-5  # below which the sums need more bytes
_COARSE_RTOL = 5e-3  # and from which they need fewer
_SUMMARY_BYTES = 240
_SMALL_DISTANCE = 0.05  # up to which a wider tolerance is sensible advice
_ROOM = 3  # of a tolerance that is suggested, over the distance
_NOTED_WIDENING = 10
_NOTED_SHARE = 0.1
_USELESS_SHARE = 0.7  # of the output's size; at 1, an output of zeros would pass
_ZERO = (
    1e-5  # an output that moves by its own size, and by less than this, is zero but for rounding
)


class Stored(Packed, frozen=True):
    allowed: float = 0.0  # the root mean square of the error
    parts: Parts | None = None  # None where no error is allowed
    leaders: Leaders | None = None
    peaks: Peaks | None = None


@dataclass(frozen=True)
class Close(Check):
    name = "close"
    usage = "close, with no number"
    needs = "values"

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        return is_numeric(leaf, "fc")

    def sketch_size(self, rtol: float) -> tuple[int, int]:
        if rtol < _TIGHT_RTOL:
            return _SUMS, 6
        return _SUMS, 3 if rtol < _COARSE_RTOL else 2

    def summary_bytes(self) -> int:
        return _SUMMARY_BYTES

    def record(self, observed: Observed) -> bytes:
        tolerances = Tolerances.of(observed) if observed.array.size else None
        if tolerances is None or not tolerances.allowed:
            return Stored().to_bytes()
        parts = Parts.of(tolerances, 2 if observed.rtol >= FLOAT_RTOL else 3)
        rows = Rows.of(observed.array.shape) if observed.array.dtype.kind == "f" else None
        leaders = Leaders.of(tolerances, rows) if rows else None
        coarse = observed.rtol >= _COARSE_RTOL and not _has_user_tolerance(observed)
        peaks = Peaks.of(observed, parts.scales) if coarse else None
        return Stored(tolerances.allowed, parts, leaders, peaks).to_bytes()

    def notes(self, observed: Observed, data: bytes) -> list[str]:
        share = _share(observed, data)
        if share < min(_NOTED_WIDENING * observed.rtol, _NOTED_SHARE) or is_useless(observed, data):
            return []
        return [f"is sensitive to rounding, so its tolerance is {percentage(share)}"]

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        stored, distance, rtol = unpacked(data, Stored), pair.measured(), pair.recorded.rtol
        if not distance.same_specials:
            return MOVED_SPECIALS
        now = pair.values
        then = None if pair.then is None else Values.of(pair.then, now.threshold)
        results = [_overall(distance, stored.allowed * math.sqrt(now.ordinary.size), pair)]
        if stored.parts:
            worst = stored.parts.worst(then.ordinary if then else None, now.ordinary, rtol)
            if now.ordinary.size > 1:
                results[0] = replace(
                    results[0], detail=f"{results[0].detail}; the worst part is {worst.place}"
                )
            detail = f"is off in {worst.place}, by {worst.score:.2g} times what is allowed there"
            results.append(
                CheckResult(worst.score, detail, f"Look at what computes that part. {RECORD_AGAIN}")
            )
        rows = Rows.of(pair.now.shape)
        if stored.leaders and rows:
            ranks = stored.leaders.compare(then, now, rows, pair.classes)
            results.append(replace(ranks, remedy=f"{ranks.remedy} {_task_check_advice(pair)}"))
        if stored.peaks:
            results.append(stored.peaks.compare(now.ordinary))
        results.append(
            CheckResult(ratio(distance.fill_error, rtol), "is masked with another fill value")
        )
        first = next((result for result in results if not result.passed), results[0])
        return replace(first, score=max(result.score for result in results))


def _task_check_advice(pair: OutputPair) -> str:
    how = "a check such as top1 or sqnr:25"
    if others := pair.other_checks(Close.name):
        how = f"{' and '.join(others)} alone, without close"
    return f"If it was quantized or converted, use {how}."


def _overall(distance: Distance, allowed: float, pair: OutputPair) -> CheckResult:
    score = ratio(distance.error, allowed)
    if not distance.norm:
        wider = f"{_ROOM * distance.error / math.sqrt(pair.now.size or 1):.1g}"
        remedy = f"If that is only rounding, record it with --atol {wider}. {RECORD_AGAIN}"
        return CheckResult(score, f"is off by {distance.error:.2g}, and should be zero", remedy)
    detail = (
        f"is off by {percentage(distance.relative)}; the tolerance is "
        f"{percentage(allowed / distance.norm)}"
    )
    remedy = f"Check the weights, the layers and the preprocessing. {_task_check_advice(pair)}"
    if distance.relative < _SMALL_DISTANCE:
        wider = f"{_ROOM * distance.relative:.1g}"
        remedy = (
            f"If this much is harmless, record it with --rtol {wider}. {_task_check_advice(pair)}"
        )
    return CheckResult(score, detail, f"{remedy} {RECORD_AGAIN}")


def with_allowed(data: bytes, allowed: float, atol: float, *, only_wider: bool) -> bytes:
    """Return the check's stored `data` with a new allowed error. `atol` applies to every group."""
    stored = unpacked(data, Stored)
    if allowed <= stored.allowed:
        return data if only_wider else structs.replace(stored, allowed=allowed).to_bytes()
    parts = stored.parts.widened(allowed, atol) if stored.parts else None
    leaders = stored.leaders.widened(LEAD_SIGMAS * allowed) if stored.leaders else None
    return Stored(allowed, parts, leaders).to_bytes()


def _has_user_tolerance(observed: Observed) -> bool:
    return observed.options.rtol is not None or observed.options.atol is not None


def _share(observed: Observed, data: bytes) -> float:
    """Return the measured tolerance relative to the output's norm, or 0 if the user set one."""
    allowed = unpacked(data, Stored).allowed - (observed.options.atol or 0)
    if observed.options.rtol is not None or allowed < _ZERO or not observed.values.norm:
        return 0.0
    return allowed * math.sqrt(observed.values.ordinary.size) / observed.values.norm


def is_useless(observed: Observed, data: bytes) -> bool:
    """Return whether rounding changes an output so much that a wrong one would pass."""
    return _share(observed, data) > _USELESS_SHARE
