"""Turns the outputs of one call into what a file stores of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from inflaters.dtypes import Array
from inflaters.errors import InvalidValueError
from inflaters.units import format_tensor
from mobile_runtime.checks.base import Check, Observed, is_numeric
from mobile_runtime.checks.close import Close, is_useless
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.like_range import LikeRange
from mobile_runtime.checks.rounding import measured_checks
from mobile_runtime.checks.rows import keeps_its_rows
from mobile_runtime.checks.sketch import Sketch
from mobile_runtime.checks.texts import parse_check, text_of
from mobile_runtime.checks.tolerances import default_rtol
from mobile_runtime.checks.values import Values
from mobile_runtime.manifest.model import (
    WRITTEN_PATH,
    AppliedCheck,
    CheckId,
    CheckOptions,
    Expectation,
    RecordedOutput,
)
from mobile_runtime.wire.leaves import Leaf

_SKETCH_HEADER = 24  # bytes, about
_SHOWN_OUTPUTS = 6


@dataclass(frozen=True)
class Evidence:
    """What running a call showed about how much its outputs may differ on another machine."""

    arithmetic: Sequence[str] = ()  # the dtypes that it computes in, and perhaps `QUANTIZED`
    probed: Sequence[Sequence[Leaf]] = ()  # its outputs under each probe
    own: Sequence[Leaf] | None = None  # its ordinary outputs, if others are being recorded
    nan_allowed: bool = False  # whether an output of nothing but NaN is the right answer


def outline(leaf: Leaf) -> RecordedOutput:
    return RecordedOutput(leaf.path, leaf.dtype, leaf.shape)


@np.errstate(all="ignore")
def record_leaves(
    leaves: Sequence[Leaf], options: CheckOptions, evidence: Evidence | None = None
) -> tuple[Expectation, list[str]]:
    """Return what to store, and notes for the user, each of which starts with an output's name."""
    recorder = _Recorder(leaves, options, evidence or Evidence())
    chosen = choose_checks(leaves, options)
    outputs = tuple(recorder.record(leaf, chosen[leaf.path]) for leaf in leaves)
    return Expectation(outputs, "; ".join(recorder.reasons)), recorder.notes


@np.errstate(all="ignore")
def record_draws(draws: Sequence[Sequence[Leaf]], reason: str) -> Expectation:
    """Record several runs of a random call: the shapes, and the range of the values."""
    first = draws[0]
    if any(list(map(outline, draw)) != list(map(outline, first)) for draw in draws):
        return Expectation((), f"{reason}, and even the shapes of its outputs vary")
    outputs = []
    for same in zip(*draws, strict=True):
        output = outline(same[0])
        if is_numeric(same[0], "fciu") and 0 not in output.shape:
            check = LikeRange.of([leaf.values for leaf in same if leaf.values is not None])
            output = replace(output, checks=(AppliedCheck(text_of(check)),))
        outputs.append(output)
    return Expectation(tuple(outputs), reason)


def choose_checks(leaves: Sequence[Leaf], options: CheckOptions) -> dict[str, list[Check]]:
    """Return each output's checks by its path: those that name or fit it, or else the default."""
    chosen: dict[str, list[Check]] = {leaf.path: [] for leaf in leaves}
    for text in options.checks:
        path, check = parse_check(text)
        # A check without a path is meant for results, and not for inputs that were written into.
        named = [
            x for x in leaves if x.path.startswith(path) and (path or WRITTEN_PATH not in x.path)
        ]
        if isinstance(check, Close):
            found = [(leaf.path, _default(leaf, options)) for leaf in named]
        else:
            fitted = (
                x
                for x in named
                if check.fits(x, leaves, named=bool(path) and x.path == path)
                and (keeps_its_rows(x) or not check.reads_axes)
            )
            found = [(p, check) for x in fitted for p in (x.path, *check.partners(x, leaves))]
        if not found:
            raise InvalidValueError(_misfit(text, check, named, leaves))
        for own, applied in found:
            if applied not in chosen[own]:
                chosen[own].append(applied)
    return {leaf.path: chosen[leaf.path] or [_default(leaf, options)] for leaf in leaves}


def _default(leaf: Leaf, options: CheckOptions) -> Check:
    if is_numeric(leaf, "fc"):
        return Close()
    # An atol below 1 is meant for floats, and text is always exact.
    atol = math.floor(options.atol or 0) if is_numeric(leaf, "iu") else 0
    return Equal(atol, options.outliers or 0) if is_numeric(leaf, "iub") else Equal()


def _misfit(text: str, check: Check, named: Sequence[Leaf], leaves: Sequence[Leaf]) -> str:
    def described(leaf: Leaf) -> str:
        shapes = leaf.joined[:_SHOWN_OUTPUTS] or [leaf.shape]  # as each call gave it
        return " or ".join(format_tensor(leaf.dtype, shape) for shape in shapes)

    shown = [f"{name_of(x.path)} is {described(x)}" for x in named or leaves]
    listed = ", ".join(shown[:_SHOWN_OUTPUTS]) + (", ..." if shown[_SHOWN_OUTPUTS:] else "")
    if named:
        needs = f"it needs {check.needs}, but {listed}"
        return f"The check {text} fits no output: {needs}. Leave it out: the default fits any."
    return f"The check {text} names no output: {listed}. Correct its path, or leave that out."


def name_of(path: str) -> str:
    """Return how messages name an output."""
    return f"output{path}".replace(f"output{WRITTEN_PATH}", "written input").replace(
        WRITTEN_PATH, ", written input"
    )


@dataclass
class _Recorder:
    leaves: Sequence[Leaf]
    options: CheckOptions
    evidence: Evidence
    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # why a pass will only be partial

    def __post_init__(self) -> None:
        own = self.leaves if self.evidence.own is None else self.evidence.own
        self._own, *self._probed = map(_by_path, [own, *self.evidence.probed])

    def record(self, leaf: Leaf, checks: Sequence[Check]) -> RecordedOutput:
        array, options, name = leaf.values, self.options, name_of(leaf.path)
        if array is None:
            self.reasons.append(f"{name} is an object, whose values cannot be seen")
            return outline(leaf)
        arithmetic = [leaf.dtype, *self.evidence.arithmetic]
        rtol = default_rtol(arithmetic) if options.rtol is None else options.rtol
        values = Values.of(array)
        errors = list(self._errors(leaf, values))
        if (
            list(checks) == [Equal()]
            and is_numeric(leaf, "iub")
            and _has_no_integer_tolerance(options)
        ):
            checks = measured_checks(array, errors)
        sums, width = map(max, zip(*(check.sketch_size(rtol) for check in checks), strict=True))
        summary = _SKETCH_HEADER + sums * width + sum(check.summary_bytes() for check in checks)
        whole = options.full or not array.size or (sums > 0 and array.nbytes <= summary)
        observed = Observed(
            leaf, array, values, options, rtol, arithmetic, errors, self.leaves, whole
        )
        applied = []
        for check in checks:
            data = check.record(observed)
            applied.append(AppliedCheck(text_of(check), data))
            self.notes += [f"{name} {note}" for note in check.notes(observed, data)]
            if isinstance(check, Close) and is_useless(observed, data):
                self.reasons.append(f"{name} moves by much of its own size when rounding differs")
        if values.special.size:
            self._note_specials(name, array)
        floats = array.dtype.kind in "fc"
        rtol, atol = (rtol, options.atol or 0.0) if floats else (0.0, 0.0)
        output = replace(outline(leaf), rtol=rtol, atol=atol, checks=tuple(applied))
        if whole:
            # Exact equality is what format 1 asks of these, and so they need no more.
            exact = list(checks) == [Equal()]
            output = replace(output, checks=()) if exact else output
            return replace(output, check=CheckId.FULL, data=array.tobytes())
        if not sums:
            return output
        return replace(output, check=CheckId.SKETCH, data=Sketch.of(values, sums, width).to_bytes())

    def _errors(self, leaf: Leaf, values: Values) -> Iterator[Array]:
        """Yield how the ordinary values moved under each probe that kept their shape."""
        own = self._own.get(leaf.path)
        if own is None or own.shape != leaf.shape:
            return
        start = values if own is leaf.values else Values.of(own, values.threshold)
        for probed in self._probed:
            moved = probed.get(leaf.path)
            if moved is not None and moved.shape == leaf.shape:
                end = Values.of(moved, values.threshold)
                error = end.ordinary - start.ordinary
                error.reshape(-1)[np.concatenate([start.special, end.special])] = 0
                yield error

    def _note_specials(self, name: str, array: Array) -> None:
        nans, infinities = int(np.isnan(array).sum()), int(np.isinf(array).sum())
        if word := only_specials(array):
            if not self.evidence.nan_allowed:
                self.reasons.append(f"{name} holds nothing but {word}")
        elif nans or infinities:
            counts = {"NaN": nans, "infinite": infinities}
            listed = " and ".join(f"{count:,} {word}" for word, count in counts.items() if count)
            self.notes.append(f"{name} has {listed} among {array.size:,} values")


def only_specials(array: Array) -> str:
    """Return "NaN" or "infinities" if no value is finite. A lone infinity can be an answer."""
    if array.dtype.kind not in "fc" or not array.size or np.isfinite(array).any():
        return ""
    return "NaN" if np.isnan(array).any() else "infinities" if array.size > 1 else ""


def _has_no_integer_tolerance(options: CheckOptions) -> bool:
    """Return whether the user set no tolerance for integers. An atol of 0 asks for equality."""
    return options.outliers is None and options.atol != 0


def _by_path(leaves: Sequence[Leaf]) -> Mapping[str, Array]:
    return {leaf.path: leaf.values for leaf in leaves if leaf.values is not None}
