"""The self-test's version of `checks.equal`, for integers and booleans."""

import math

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks import equal
from mobile_runtime.checks.packing import Rounded, unpack_integers, unpacked
from mobile_runtime.checks.tiles import grid_of
from mobile_runtime.selftest.distances import score_distance
from mobile_runtime.selftest.outputs import HostOnlyError, Output
from mobile_runtime.selftest.parts import tile_place
from mobile_runtime.selftest.passes import HASH_BITS, Digit, Pass
from mobile_runtime.selftest.program import Code, Op, Slice, constant, number

_ODD_HASH = Digit(2, 2 ** (HASH_BITS - 1), 2, 1, hashed=True)
_NONE = 0.5  # allowed of a count, where even one is too many


def score_equal(output: Output, code: Code, check: equal.Equal, data: bytes) -> None:
    if output.whole is not None:
        allowed = check.outliers * output.now.size
        _score_each(output, code, output.now, output.whole, check.atol, allowed)
        return
    stored = unpacked(data, equal.Stored)
    if stored.means is not None:
        _score_spots(output, code, check, stored, stored.means)
    elif stored.labels is not None:
        raise HostOnlyError("only the host counts the outliers among so many integers")
    elif check.atol or check.outliers:
        walk = Pass(output.now.size)
        allowed = check.allowed_rms * math.sqrt(walk.size)
        score_distance(output, walk, walk.load(output.now), allowed)
        code += walk.finished()
    else:
        walk = Pass(output.now.size, "int64")
        checksum = walk.sum(walk.load(output.now), weight=_ODD_HASH, expected=stored.checksum)
        output.require_zero(walk.after, checksum)
        code += walk.finished()


def _score_each(
    output: Output, code: Code, now: Slice, then: Array, atol: float, allowed: float
) -> None:
    """Count the elements that are off by more than `atol`."""
    then, walk = then.astype(np.uint8) if then.dtype == bool else then, Pass(now.size)
    info, each, x = np.iinfo(then.dtype), walk.each, walk.load(now)
    exact, most = then.astype(object), math.floor(atol)  # so that nothing wraps
    low, high = (np.clip(exact + by, info.min, info.max).astype(then.dtype) for by in (-most, most))
    wrong = each.new(Op.LESS, "bool", x, walk.load_constant(low))
    each.emit(Op.WHERE, wrong, wrong, wrong, each.new(Op.LESS, "bool", walk.load_constant(high), x))
    whole = math.floor(allowed * (1 + equal.ROUNDING))
    output.limit(walk.after, walk.after.update(walk.sum(wrong), Op.DIVIDE, number(whole or _NONE)))
    code += walk.finished()


def _score_spots(
    output: Output, code: Code, check: equal.Equal, stored: equal.Stored, means: Rounded
) -> None:
    now, walk = output.now, Pass(output.now.size)
    positions = equal.spot_positions(now.size, np.dtype(now.dtype).itemsize)
    spots = unpack_integers(stored.spots).astype(now.dtype)
    picked = code.gather(now, constant(positions))
    _score_each(output, code, picked, spots, check.atol, check.allowed_spots(spots.size))
    x, counts = walk.load(now), grid_of(now.shape).counts
    score_distance(output, walk, x, check.allowed_estimate(stored.reach) * math.sqrt(now.size))
    allowed = check.allowed_shifts(stored.reach, counts) + means.step
    shifts = walk.sum(
        x,
        place=tile_place(now.shape),
        count=counts.size,
        expected=means.values() * counts,
        scale=1 / (allowed * counts),
    )
    output.limit(walk.after, shifts)
    code += walk.finished()
