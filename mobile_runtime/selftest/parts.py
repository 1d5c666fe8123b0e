"""The self-test's version of `checks.parts`: checks each tile and each group separately."""

import math

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.checks.packing import Rounded
from mobile_runtime.checks.parts import ELEMENT_SIGMAS, SIGMAS, Parts
from mobile_runtime.checks.rows import Rows
from mobile_runtime.checks.scales import centred
from mobile_runtime.checks.sketch import Sketch
from mobile_runtime.checks.tiles import grid_of
from mobile_runtime.selftest.distances import difference
from mobile_runtime.selftest.outputs import LEAST_ALLOWED, Output
from mobile_runtime.selftest.passes import (
    HASH_BITS,
    Digit,
    Multiples,
    Pass,
    Place,
    integer_type,
    stretch,
)
from mobile_runtime.selftest.program import Op, Slice, constant, empty, number, single
from mobile_runtime.selftest.ranks import row_digits

_CENTRE = 2 ** (HASH_BITS - 1)
_WEIGHT = Digit(modulus=2 * _CENTRE, offset=-_CENTRE, hashed=True)
_WEIGHT_UNIT = math.sqrt(3) / _CENTRE  # which makes those of `tiles.weights` of it
_NEARLY_EQUAL = 1.04  # tiles that differ in size by less share the strictest of their limits


def tile_place(shape: tuple[int, ...]) -> Place:
    terms, factor = [], 1
    for axis, edges in reversed(list(enumerate(grid_of(shape).edges))):
        if (cuts := len(edges) - 1) > 1:
            terms.append((stretch(math.prod(shape[axis + 1 :]), shape[axis], cuts), factor))
            factor *= cuts
    return terms


def score_parts(output: Output, walk: Pass, x: Slice, parts: Parts) -> None:
    """Emit the check of each part. `x` is the current chunk, without its special values."""
    if isinstance(output.then, Sketch) and not parts.sums:
        raise ValueError("a check lacks the sums that it needs")
    if parts.sums and len(parts.scales.allowed) == 1 and parts.scales.rows is None:
        _score_plain_tiles(output, walk, x, parts, parts.sums)
    else:
        _Judge(output, walk, x, parts).score()


def _score_plain_tiles(
    output: Output, walk: Pass, x: Slice, parts: Parts, sums: tuple[Rounded, Rounded]
) -> None:
    """Emit the check for the usual case, tiles only, with each limit folded into its sum."""
    shape, (allowed,), after = output.now.shape, parts.scales.allowed, walk.after
    counts, place = grid_of(shape).counts, tile_place(shape)
    alike = counts.max() < _NEARLY_EQUAL * counts.min()

    def divisors(counts: Array) -> tuple[Array, Array]:
        """Return what each of the two statistics divides its sum by, apart from `allowed`."""
        root = np.sqrt(counts)
        return counts + SIGMAS * root, SIGMAS * root / _WEIGHT_UNIT

    # The host rounds a statistic to a step, and then allows one step more than the limit.
    bounds = [
        (math.floor(limit / stored.step) + 1.5) * stored.step
        for limit, stored in zip(parts.limits, sums, strict=True)
    ]
    weights, strict = (Digit(offset=1), _WEIGHT), divisors(counts.min() if alike else counts)
    errors = [
        walk.sum(
            x,
            place=place,
            count=counts.size,
            weight=weight,
            expected=Multiples.of(stored, allowed, exact),
            scale=1 / (bound * allowed * own),
        )
        for weight, stored, exact, own, bound in zip(
            weights, sums, divisors(counts), strict, bounds, strict=True
        )
    ]
    share = min(np.divide(parts.limits, bounds))  # of a bound that grows with a tile's own size
    scale = (share * output.recorded.rtol / allowed) ** 2
    scale = single(scale / counts.max()) if alike else scale / counts
    sizes = walk.sum(x, x, place=place, count=counts.size, scale=scale)
    after.update(after.update(sizes, Op.SQRT), Op.MAXIMUM, number(1))
    output.limit(after, after.update(errors[0].reshape(2, counts.size), Op.DIVIDE, sizes))


class _Judge:
    """Any other case: groups, centred rows, or an output that is stored whole."""

    def __init__(self, output: Output, walk: Pass, x: Slice, parts: Parts) -> None:
        self._output, self._walk, self._parts = output, walk, parts
        self._shape, self._scales = output.now.shape, parts.scales
        self._then = None if isinstance(output.then, Sketch) else output.then.ordinary
        code, allowed = walk.each, constant(parts.scales.allowed, "float64")
        self._group = self._groups(x) if allowed.size > 1 else None
        allowed = code.gather(allowed, self._group) if self._group else allowed
        x = self._centred(x)
        self._y = self._error = code.new(Op.DIVIDE, "float64", x, allowed)
        if self._then is not None:
            error = difference(walk, x, centred(self._then, parts.scales.rows))
            self._error = code.update(error, Op.DIVIDE, allowed)

    def score(self) -> None:
        walk, tiles = self._walk, grid_of(self._shape).counts
        self._score(tile_place(self._shape), 0, constant(tiles, "float64"))
        if self._group:
            place, ones = (
                [(self._group, 1)],
                walk.each.emit(Op.FILL, empty("int64", walk.width), p=1),
            )
            counts = walk.sum(
                walk.without_padding(ones), place=place, count=len(self._scales.allowed)
            )
            self._score(place, tiles.size, walk.after.update(counts, Op.MAXIMUM, number(1)))
        if self._then is not None:
            self._score_elements()

    def _groups(self, x: Slice) -> Slice:
        scales, walk, code = self._scales, self._walk, self._walk.each
        if scales.axis is not None:
            along = Digit(math.prod(self._shape[scales.axis + 1 :]), self._shape[scales.axis])
            table = constant(scales.members(np.broadcast_to(0.0, self._shape)))
            groups = code.gather(table, walk.index(along))
        elif self._then is not None:
            groups = walk.load_constant(scales.members(self._then))
        else:
            groups = code.new(Op.LESS, "bool", code.new(Op.ABS, x.dtype, x), number(scales.gap))
        return code.new(Op.COPY, "int64", groups)

    def _centred(self, x: Slice) -> Slice:
        if self._scales.rows is None:
            return x
        rows, walk, code = Rows(self._shape, self._scales.rows), self._walk, self._walk.each
        if walk.width == walk.size:  # all elements are at hand, so one pass is enough
            outer, inner = (
                math.prod(self._shape[: rows.axis]),
                math.prod(self._shape[rows.axis + 1 :]),
            )
            wide = code.new(Op.COPY, "float64", x).reshape(outer, rows.classes, inner)
            sums = code.reduce(Op.SUM, empty("float64", outer, 1, inner), wide, 1)
            return code.update(wide, Op.ADD, sums, p=-1 / rows.classes).flat
        first, place = Pass(walk.size), [(digit, 1) for digit in row_digits(rows)]
        ordinary = self._output.ordinary(first)
        means = first.sum(ordinary, place=place, count=rows.count, scale=1 / rows.classes)
        walk.before += first.finished()
        own = code.gather(means, walk.index(*row_digits(rows)))
        return walk.without_padding(code.new(Op.ADD, "float64", x, own, p=-1))

    def _score(self, place: Place, first: int, counts: Slice) -> None:
        """Emit the check of the tiles or of the groups: the stored parts from `first` on."""
        walk, after, parts, count = self._walk, self._walk.after, self._parts, counts.size
        sizes = walk.sum(
            self._y, self._y, place=place, count=count, scale=single(self._output.recorded.rtol**2)
        )
        after.update(after.update(sizes, Op.DIVIDE, counts), Op.SQRT)
        after.update(sizes, Op.MAXIMUM, number(1))
        root = after.new(Op.SQRT, "float64", counts)
        means = walk.sum(self._error, place=place, count=count)
        after.update(means, Op.DIVIDE, after.new(Op.ADD, "float64", counts, root, p=SIGMAS))
        if not parts.sums:
            self._output.limit(after, after.update(means, Op.DIVIDE, sizes), parts.limits[0])
            return
        sums = walk.sum(self._y, place=place, count=count, weight=_WEIGHT)
        after.update(
            after.update(sums, Op.DIVIDE, root), Op.MULTIPLY, number(_WEIGHT_UNIT / SIGMAS)
        )
        stored = [Multiples.of(x, 1) for x in parts.sums]
        integers = [x.integers[first : first + count] for x in stored]
        steps = constant([[x.unit] for x in stored], "float64")
        expected = constant(integers, integer_type(max(x.width for x in stored)))
        errors = means.reshape(2, count)  # and the sums
        after.update(errors, Op.ADD, after.new(Op.MULTIPLY, "float64", expected, steps), p=-1)
        after.update(after.update(errors, Op.ABS), Op.ADD, steps, p=-1)
        after.update(after.update(errors, Op.MAXIMUM, number(0)), Op.DIVIDE, sizes)
        limits = constant([[max(x, LEAST_ALLOWED)] for x in parts.limits], "float64")
        after.emit(Op.DIVIDE, self._output.score(2, count), errors, limits)
        if self._scales.rows is not None:
            squares = after.update(sums, Op.MULTIPLY, sums)
            self._score_overall(after.reduce(Op.SUM, empty("float64", 1), squares), count, SIGMAS)

    def _score_elements(self) -> None:
        walk, code = self._walk, self._walk.each
        own = code.new(Op.MULTIPLY, "float64", self._y, number(self._output.recorded.rtol))
        code.update(code.update(own, Op.ABS), Op.MAXIMUM, number(1))
        errors = code.update(code.emit(Op.DIVIDE, own, self._error, own), Op.ABS)
        worst = walk.before.emit(Op.FILL, empty("float64", walk.width), p=0)
        code.update(worst, Op.MAXIMUM, errors)
        self._output.limit(walk.after, worst, ELEMENT_SIGMAS * self._parts.limits[1])
        if self._scales.rows is not None:
            self._score_overall(walk.sum(errors, errors), walk.size, 1)

    def _score_overall(self, squares: Slice, count: int, sigmas: float) -> None:
        """Emit the check of the root mean square of `count` errors, from their summed `squares`."""
        after, room = self._walk.after, self._parts.overall * (1 + 1 / math.sqrt(count))
        self._output.limit(after, after.update(squares, Op.SQRT), room * math.sqrt(count) / sigmas)
