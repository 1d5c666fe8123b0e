"""An output that a program judges, with what was recorded of it."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.judge import stored_values
from mobile_runtime.checks.packing import unpacked
from mobile_runtime.checks.sketch import Sketch
from mobile_runtime.checks.values import Values
from mobile_runtime.manifest.model import CheckId, RecordedOutput
from mobile_runtime.selftest.passes import HASH_BITS, Digit, Pass
from mobile_runtime.selftest.program import Buffer, Code, Op, Slice, constant, extend, number

LEAST_ALLOWED = 1e-150  # stands for zero, so that a score can be a product
_WHOLE_FLOATS = 2**53
_SUM_ROUNDING = 1e-11
_HOST_ROUNDINGS = 64  # at most, in its mean of the fills
# The kinds of special values, as in `Values.signature`. A positive one counts 1 more.
_NAN, _NEGATIVE_INFINITY, _NEGATIVE_FILL = 1, 2, 4


class HostOnlyError(Exception):
    """Stock operators cannot judge this. The message is a clause that says why."""


@dataclass(frozen=True)
class Output:
    recorded: RecordedOutput
    now: Slice
    scores: Buffer  # of all outputs; the program's result is the highest

    def score(self, *shape: int) -> Slice:
        """Reserve room for more scores, and return it."""
        return extend(self.scores, *(shape or (1,)))

    def limit(self, code: Code, errors: Slice, allowed: float = 1) -> None:
        """Add the scores `abs(errors) / allowed`. The errors are float64."""
        scores = self.score(*errors.shape)
        if allowed != 1:
            errors = code.emit(Op.MULTIPLY, scores, errors, number(1 / max(allowed, LEAST_ALLOWED)))
        code.emit(Op.ABS, scores, errors)

    def require_zero(self, code: Code, integers: Slice) -> None:
        scores = code.emit(Op.COPY, self.score(*integers.shape), integers)
        code.update(code.update(scores, Op.ABS), Op.ADD, scores, p=1)

    @functools.cached_property
    def whole(self) -> Array | None:
        """The recorded values, if all were stored."""
        if self.recorded.check is not CheckId.FULL:
            return None
        return stored_values(self.recorded, None if "float" in self.now.dtype else self.now.dtype)

    @functools.cached_property
    def then(self) -> Values | Sketch:
        if self.whole is None:
            return unpacked(self.recorded.data, Sketch)
        return Values.of(self.whole)

    def ordinary(self, walk: Pass, *, fill_rtol: float | None = None) -> Slice:
        """Return a chunk's elements with the special values zeroed, and check that they stayed put.

        Where none was recorded, a NaN or an infinity needs no code: each sum carries it.
        """
        x, code = walk.load(self.now), walk.each
        if not self.then.signature:
            return x
        size = code.new(Op.ABS, x.dtype, x)
        usual = code.new(Op.LESS, "bool", size, number(self.then.threshold))
        finite = code.new(Op.LESS, "bool", size, number(math.inf))
        zero = number(0)
        kind = code.new(
            Op.WHERE, "float64", finite, number(_NEGATIVE_FILL), number(_NEGATIVE_INFINITY)
        )
        code.update(kind, Op.ADD, code.new(Op.LESS, "bool", zero, x), p=1)
        code.emit(Op.WHERE, kind, code.new(Op.LESS_EQUAL, "bool", x, x), kind, number(_NAN))
        code.emit(Op.WHERE, kind, usual, zero, kind)
        signature = self.then.signature
        allowed = 0.5 if signature < _WHOLE_FLOATS else signature * _SUM_ROUNDING
        weight = Digit(modulus=2**HASH_BITS, offset=1, hashed=True)
        self.limit(walk.after, walk.sum(kind, weight=weight, expected=float(signature)), allowed)
        if self.then.fill and fill_rtol is not None:
            self._score_fill(walk, x, code.new(Op.LESS, "bool", usual, finite), fill_rtol)
        return code.new(Op.WHERE, "float64", usual, x, zero)

    def _score_fill(self, walk: Pass, x: Slice, is_fill: Slice, rtol: float) -> None:
        code, fill = walk.each, number(self.then.fill)
        # Subtracting first keeps a fill that has not moved at exactly zero.
        moved = code.new(
            Op.ADD, "float64", code.new(Op.WHERE, "float64", is_fill, x, fill), fill, p=-1
        )
        total = walk.sum(moved, scale=1 / abs(self.then.fill))
        allowed = max(rtol, (walk.size + _HOST_ROUNDINGS) / _WHOLE_FLOATS)  # both means are rounded
        self.limit(walk.after, walk.after.update(total, Op.DIVIDE, walk.sum(is_fill)), allowed)

    def lower_specials(self, code: Code) -> None:
        """Overwrite the special values with the lowest score, as `Leaders` ranks them."""
        if not self.then.signature:
            return
        x, threshold = self.now, self.then.threshold
        lowest = constant(-min(threshold, float(np.finfo("float32").max) / 4), x.dtype)
        code.emit(Op.WHERE, x, code.new(Op.LESS, "bool", x, number(threshold)), x, lowest)
        code.update(x, Op.MAXIMUM, lowest)
