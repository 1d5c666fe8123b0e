"""Checks a call's outputs against the recorded ones, and gives metrics even when they pass."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from inflaters.dtypes import Array
from inflaters.errors import Error
from inflaters.units import format_tensor
from mobile_runtime.checks import format1
from mobile_runtime.checks.base import RECORD_AGAIN, Check, CheckResult, OutputPair
from mobile_runtime.checks.close import Close
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.packing import unpacked
from mobile_runtime.checks.recording import name_of
from mobile_runtime.checks.sketch import Distance, Sketch
from mobile_runtime.checks.texts import stored_check
from mobile_runtime.checks.values import Values
from mobile_runtime.manifest.model import (
    WRITTEN_PATH,
    CheckId,
    Expectation,
    RecordedOutput,
)
from mobile_runtime.wire.leaves import Leaf
from mobile_runtime.wire.results import PASSING, Status, TokenDifference

_HIGHER_IS_WORSE = ("distance", "score")
_WORST_SCORE = 1e9  # is reported for an infinite one, which JSON cannot hold
DAMAGE = (msgspec.DecodeError, ValueError, TypeError, LookupError, ArithmeticError, zlib.error)
NEXT_CALL = "when called a second time, "
_CHECK_STATE = (
    "The first call passes, so check that the model keeps and updates its state as before."
)
_OTHER_FORM = CheckResult(math.inf, "is stored in another form than it was given in")


@dataclass(frozen=True)
class Judgement:
    status: Status
    detail: str = ""
    remedy: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)  # each of the worst output
    tokens: Sequence[int] = ()  # that a generation chose
    token: TokenDifference | None = None
    counts: tuple[int, int] = (0, 0)  # of pixels or detections: those that agree, and all

    @property
    def passes(self) -> bool:
        return self.status in PASSING


@np.errstate(all="ignore")
def judge_leaves(
    expectation: Expectation | None,
    leaves: Sequence[Leaf],
    engines: tuple[str, str] = ("", ""),
    classes: Sequence[str] = (),
) -> Judgement:
    """Check `leaves` against the expected outputs.

    `engines` are the quantized engines of the recording and of this run. `classes` are class names
    for messages.
    """
    if expectation is None:
        return Judgement("unchecked", "it ran, but the file holds no expected outputs")
    if not expectation.outputs:
        return Judgement("unchecked", expectation.reason)
    reason, other_engine = expectation.reason, engines[0] not in ("", engines[1])
    if other_engine and any(map(needs_same_engine, expectation.outputs)):
        reason = f"recorded with the quantized engine {engines[0]}, but run with {engines[1]}"
    found = list(_results(expectation.outputs, leaves, classes, other_engine=other_engine))
    metrics = _worst(result for _, result in found)
    counts = sum(x.counts[0] for _, x in found), sum(x.counts[1] for _, x in found)
    for path, result in found:
        if not result.passed:
            detail = f"{name_of(path)}{result.joiner}{result.detail}"
            return Judgement("wrong output", detail, result.remedy, metrics, counts=counts)
    return Judgement("shapes only" if reason else "ok", reason, "", metrics, counts=counts)


def with_next_call(first: Judgement, second: Judgement) -> Judgement:
    """Combine the judgements of two calls in a row. The first must have passed."""
    if second.status == "ok" or (second.passes and first.status != "ok"):
        score = max(first.metrics.get("score", 0), second.metrics.get("score", 0))
        return replace(first, metrics={**first.metrics, "score": score})
    remedy = "" if second.passes else f"{_CHECK_STATE} {RECORD_AGAIN}"
    return replace(second, detail=NEXT_CALL + second.detail, remedy=remedy)


def _is_default(text: str) -> bool:
    return text.partition(":")[0] in (Close.name, Equal.name)


def needs_same_engine(output: RecordedOutput) -> bool:
    """Return whether an output has the default check, which needs the same quantized engine."""
    return not output.checks or any(_is_default(check.text) for check in output.checks)


def _results(
    outputs: Sequence[RecordedOutput],
    leaves: Sequence[Leaf],
    classes: Sequence[str],
    *,
    other_engine: bool,
) -> Iterator[tuple[str, CheckResult]]:
    actual = {leaf.path: leaf for leaf in leaves}
    expected = {output.path for output in outputs}
    extra = [path for path in actual if path not in expected]
    if not any(output.checks for output in outputs):  # format 1 did not look at written inputs
        extra = [path for path in extra if not path.startswith(WRITTEN_PATH)]
    missing = [output.path for output in outputs if output.path not in actual]
    if missing:
        instead = f"; there is {name_of(extra[0])}" if extra else ""
        yield missing[0], CheckResult(math.inf, f"is missing{instead}")
        return
    for output in outputs:
        try:
            found = list(_compare(output, actual, classes, other_engine=other_engine))
        except Error:
            raise
        except DAMAGE:
            found = [_OTHER_FORM]
        if output.dtype in ("str", "device"):  # for which there is no tolerance
            found = [replace(result, remedy=RECORD_AGAIN) for result in found]
        yield from ((output.path, result) for result in found)
    if extra:
        yield extra[0], CheckResult(math.inf, "was not expected")


def _compare(
    output: RecordedOutput,
    actual: Mapping[str, Leaf],
    classes: Sequence[str],
    *,
    other_engine: bool,
) -> Iterator[CheckResult]:
    leaf = actual[output.path]
    checks = [(stored_check(check.text), check) for check in output.checks]
    if not _has_form(output, leaf, [check for check, _ in checks]):
        given, wanted = (format_tensor(x.dtype, x.shape) for x in (leaf, output))
        yield CheckResult(math.inf, f"is {given}, expected {wanted}", RECORD_AGAIN)
        return
    if leaf.values is None or (output.check is CheckId.SHAPE and not checks):
        return
    if not checks:
        result = format1.compare(output, leaf.values)
        yield CheckResult(0, metrics=result.metrics) if other_engine else result
        return
    pair = replace(_pair(output, leaf, leaf.values, actual), classes=classes)
    in_order = not all(check.any_shape for check, _ in checks)
    if pair.distance and pair.now.size and in_order:
        yield CheckResult(0, metrics=pair.distance.metrics())
    for check, applied in checks:
        if not (other_engine and _is_default(applied.text)):
            yield check.compare(applied.data, pair)


def _has_form(output: RecordedOutput, leaf: Leaf, checks: Sequence[Check]) -> bool:
    """Return whether dtype and shape match. Task checks such as top1 accept any float dtype."""
    lenient = not needs_same_engine(output) and output.check is not CheckId.SHAPE
    any_shape = bool(checks) and all(check.any_shape for check in checks)
    floats = "float" in leaf.dtype and "float" in output.dtype
    same_shape = len(leaf.shape) == len(output.shape) if any_shape else leaf.shape == output.shape
    return same_shape and (leaf.dtype == output.dtype or (floats and (lenient or any_shape)))


def _pair(output: RecordedOutput, leaf: Leaf, now: Array, actual: Mapping[str, Leaf]) -> OutputPair:
    if output.check is CheckId.SKETCH:
        sketch = unpacked(output.data, Sketch)
        values = Values.of(now, sketch.threshold)
        return OutputPair(output, None, now, values, sketch.distance(values), actual)
    if output.check is not CheckId.FULL or now.shape != output.shape:
        return OutputPair(output, None, now, Values.of(now, math.inf), None, actual)
    then = stored_values(output, now.dtype if leaf.dtype == output.dtype else None)
    before = Values.of(then)
    values = Values.of(now, before.threshold)
    return OutputPair(output, then, now, values, Distance.between(before, values), actual)


def stored_values(output: RecordedOutput, dtype: DTypeLike | None = None) -> Array:
    """Return an output that is stored whole. For floats, `dtype` is inferred from the size."""
    if dtype is None:
        kind = "c" if "complex" in output.dtype else "f"
        dtype = f"{kind}{len(output.data) // math.prod(output.shape) if output.data else 8}"
    return np.frombuffer(output.data, dtype).reshape(output.shape)


def _worst(results: Iterable[CheckResult]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for result in results:
        score = result.score if result.score < _WORST_SCORE else _WORST_SCORE
        for name, value in {**result.metrics, "score": score}.items():
            worse = max if name in _HIGHER_IS_WORSE else min
            metrics[name] = float(worse(metrics.get(name, value), value))
    return metrics
