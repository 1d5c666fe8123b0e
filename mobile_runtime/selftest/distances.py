"""The distance and the angle to the recorded output, as `checks.sketch` measures them."""

import math
from dataclasses import replace

from inflaters.dtypes import Array
from mobile_runtime.checks.sketch import BITS, HALVES, Sketch
from mobile_runtime.selftest.outputs import LEAST_ALLOWED, HostOnlyError, Output
from mobile_runtime.selftest.passes import Digit, Multiples, Pass
from mobile_runtime.selftest.program import Code, Op, Slice, constant, empty, number, single

_NORM_ROUNDING = 1e-13
_MOST_NORM = 1e100  # and its inverse the least, so that squares of errors stay within float64


def score_distance(output: Output, walk: Pass, x: Slice, allowed: float) -> None:
    """Score the norm of the difference. `x` is a turn's ordinary elements."""
    _check_norm(output)
    then, after = output.then, walk.after
    if not isinstance(then, Sketch) or not then.norm:
        error = x if isinstance(then, Sketch) else difference(walk, x, then.ordinary)
        scale = max(allowed, LEAST_ALLOWED) ** -2
        after.emit(Op.SQRT, output.score(), walk.sum(error, error, scale=scale))
        return
    stored = Multiples.of(then.sums, then.norm)
    # The sums are not rounded here, so they may be off by half a step each.
    rounding = then.sums.step / 2 * math.sqrt(stored.integers.size / HALVES) + _NORM_ROUNDING
    allowed, norm = max(allowed, rounding * then.norm), then.norm
    # The norm moves by no more than the distance, so its square stays between these two.
    low, high = (norm - allowed) * abs(norm - allowed), (norm + allowed) ** 2
    energy = walk.sum(x, x, expected=(low + high) / 2, scale=single(2 / (high - low)))
    output.limit(after, energy)
    errors = _sketch(walk, x, stored.integers.size, 1 / allowed / math.sqrt(HALVES), stored)
    after.update(_sum_of_squares(after, errors, output.score()), Op.SQRT)


def score_cosine(output: Output, walk: Pass, x: Slice, least: float) -> None:
    _check_norm(output)
    then, after = output.then, walk.after
    if not then.norm:
        score_distance(output, walk, x, 0)
        return
    length = after.update(walk.sum(x, x, scale=then.norm**-2), Op.SQRT)
    if isinstance(then, Sketch):
        stored = then.sums.values()
        turn = after.update(_sketch(walk, x, stored.size, 1 / then.norm), Op.DIVIDE, length)
        after.update(turn, Op.ADD, constant(stored), p=-1)
        loss, allowed = _sum_of_squares(after, turn, empty("float64", 1)), 2 * HALVES * (1 - least)
    else:
        cosine = walk.sum(x, walk.load_constant(then.ordinary), scale=then.norm**-2)
        after.update(cosine, Op.DIVIDE, length)
        loss, allowed = after.update(cosine, Op.ADD, number(1), p=-1), 1 - least
    output.limit(after, loss, allowed)


def _check_norm(output: Output) -> None:
    if (norm := output.then.norm) and not 1 / _MOST_NORM <= norm <= _MOST_NORM:
        raise HostOnlyError(f"its norm of {norm:.0e} is too extreme to be squared")


def difference(walk: Pass, x: Slice, then: Array) -> Slice:
    return walk.each.new(Op.ADD, "float64", _widened(walk, x), walk.load_constant(then), p=-1)


def _widened(walk: Pass, x: Slice) -> Slice:
    return x if "float" in x.dtype else walk.each.new(Op.COPY, "float64", x)


def _sketch(
    walk: Pass, x: Slice, size: int, scale: float, expected: Multiples | None = None
) -> Slice:
    """Return the `size` sums of `signed_sums`, less the expected ones."""
    count, low = size // HALVES, 2 ** (BITS - 1)
    parts = (
        [replace(expected, integers=x) for x in expected.integers.reshape(HALVES, count)]
        if expected
        else []
    )
    halves = [
        walk.sum(
            x,
            place=[(Digit(2 ** (BITS * half), low, count, 0, low, hashed=True), 1)],
            count=count,
            weight=Digit(2 ** (BITS * half) * low, 2, -2, 1, hashed=True),
            expected=parts[half] if parts else 0,
            scale=scale,
        )
        for half in range(HALVES)
    ]
    return halves[0].reshape(size)


def _sum_of_squares(code: Code, x: Slice, out: Slice) -> Slice:
    return code.reduce(Op.SUM, out, code.update(x, Op.MULTIPLY, x))
