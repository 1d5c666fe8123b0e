"""The self-test's version of `checks.leaders` and `checks.topk`: the ranks of the top classes."""

import math

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.leaders import CHECKSUMS, PRIME, Leaders
from mobile_runtime.checks.packing import unpack_integers
from mobile_runtime.checks.rows import Rows
from mobile_runtime.checks.values import Values
from mobile_runtime.selftest.outputs import HostOnlyError, Output
from mobile_runtime.selftest.passes import Digit, Pass, padded, stretch
from mobile_runtime.selftest.program import (
    Code,
    Op,
    Program,
    Slice,
    constant,
    empty,
    number,
    single,
)

_LEAST_MARGIN = 1e-30
_LOST_MARGIN = 1e-35  # so small a lead no longer takes a score from _JUST_FAILS down to 1
_MOST_SCORE = 8e37  # a quarter of the largest float32
_JUST_FAILS = 1.000001  # the score of a class that has drawn level with a clear leader


def row_digits(rows: Rows) -> list[Digit]:
    """Return digits that add up to an element's row."""
    inner = math.prod(rows.shape[rows.axis + 1 :])
    return [Digit(1, inner), Digit(inner * rows.classes, rows.count // inner, inner)]


def _positions(rows: Rows, classes: Array) -> Array:
    """Return the flat positions of classes, whose last axis runs over the rows."""
    inner = math.prod(rows.shape[rows.axis + 1 :])
    outer, within = np.divmod(np.arange(rows.count), inner)
    if classes.shape[-1] != rows.count or classes.min() < 0 or classes.max() >= rows.classes:
        raise ValueError("a check has classes for other rows")
    positions: Array = (outer * rows.classes + classes) * inner + within
    return positions


def score_ranks(output: Output, code: Code, rows: Rows, best: Array, worst_rank: int) -> None:
    """Score the rank that each row's recorded top class now has. NaN counts as ahead of it."""
    walk, positions = Pass(output.now.size), constant(_positions(rows, best))
    each, x, row = walk.each, walk.load(output.now), walk.index(*row_digits(rows))
    own = each.gather(walk.before.gather(output.now, positions), row)
    earlier = each.new(Op.LESS, "bool", walk.position, each.gather(positions, row))
    below, level = each.new(Op.LESS, "bool", x, own), each.new(Op.LESS_EQUAL, "bool", x, own)
    behind = walk.without_padding(each.emit(Op.WHERE, level, earlier, below, level))
    ranks = walk.sum(behind, place=[(row, 1)], count=rows.count, expected=rows.classes + 1)
    output.limit(walk.after, walk.after.update(ranks, Op.DIVIDE, number(worst_rank)))
    code += walk.finished()


def score_leaders(output: Output, code: Code, rows: Rows, leaders: Leaders) -> None:
    """Emit the check of the top classes' order. It overwrites the output, so it must come last."""
    if output.then.norm > _MOST_SCORE and (output.then.signature or output.now.dtype != "float64"):
        raise HostOnlyError("its values are too large to be ranked")
    output.lower_specials(code)
    if leaders.stride:
        _score_checksums(output, code, rows, leaders)
        return
    if 0 < leaders.margin < _LOST_MARGIN:
        raise HostOnlyError("its values are too small to be ranked")
    listed = leaders.listed_in(output.then if isinstance(output.then, Values) else None, rows).T
    depth, positions = len(listed), constant(_positions(rows, listed >> 1), "int64").flat
    # A row for each leader, and a last one for the best of all other classes.
    scores = empty(output.now.dtype, depth + 1, rows.count)
    code.emit(Op.GATHER, scores.rows(0, depth).flat, output.now.flat, positions)
    code.emit(Op.FILL_AT, output.now.flat, positions, p=-math.inf)
    code.reduce(Op.AMAX, scores.rows(depth, depth + 1), output.now, rows.axis)
    own = scores.rows(0, depth).reshape(depth, 1, rows.count)
    leads = code.emit(Op.ADD, output.score(depth, depth + 1, rows.count), scores, own, p=-1)
    was_behind = np.arange(depth + 1)[:, None] > np.arange(depth)[:, None, None]
    ahead, clear = np.where(was_behind, 0, -math.inf), (listed & 1)[:, None]
    starts, maker = constant(ahead + clear * _JUST_FAILS, "float32"), Code()
    terms = constant(ahead, "float32"), constant(clear, "uint8")
    starts.buffer.maker = Program([], maker, maker.new(Op.ADD, "float32", *terms, p=_JUST_FAILS))
    code.emit(Op.ADD, leads, starts, leads, p=single(1 / max(leaders.margin, _LEAST_MARGIN)))


def _score_checksums(output: Output, code: Code, rows: Rows, leaders: Leaders) -> None:
    best = code.reduce(Op.ARGMAX, empty("int64", rows.count), output.now, rows.axis)
    counted = ~leaders.tied(rows)
    walk = Pass(counted.size, "int64")
    classes = walk.each.gather(best, walk.index(Digit(1, counted.size, leaders.stride)))
    sums = walk.sum(
        classes,
        _flags(walk, counted),
        place=[(stretch(1, counted.size, CHECKSUMS), 1)],
        count=CHECKSUMS,
        weight=Digit(1, PRIME - 1, 1, 1, hashed=True),
        expected=unpack_integers(leaders.checksums),
    )
    output.require_zero(walk.after, walk.after.update(sums, Op.REMAINDER, constant(PRIME)))
    code += walk.finished()


def _flags(walk: Pass, flags: Array) -> Slice:
    """Return a turn's share of many flags that come in long runs, from where the runs end."""
    whole = np.pad(flags, (0, padded(flags.size) - flags.size)).astype(np.uint8)
    changes = np.flatnonzero(np.diff(whole, prepend=0))
    if changes.nbytes >= whole.nbytes or not changes.size:
        return walk.load(constant(whole))
    before = walk.before
    runs = before.emit(Op.FILL, empty("uint8", whole.size), p=0)
    before.emit(Op.FILL_AT, runs, constant(changes, "int64"), p=1)
    before.update(before.update(runs, Op.CUMSUM), Op.REMAINDER, constant(2, "uint8"))
    return walk.load(runs)
