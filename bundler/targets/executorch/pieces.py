"""Cuts a recipe into pieces of rows, so that its intermediate values need little memory.

A region is a step with all the steps below it whose rows depend only on the same rows of their
inputs. What lies below a region is evaluated whole, before it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from bundler.targets.executorch.method import ALIGNMENT, Held
from inflaters import recipes
from inflaters.recipes import ELEMENTWISE, Op, Recipe

COUNTED = (Op.IOTA, Op.RANDOM_BITS, Op.RANDOM_NORMAL)  # an element depends only on its position


@dataclass(frozen=True)
class Evaluated(Recipe):
    """A placeholder in a recipe for a computed tensor, or for its elements from `first` on."""

    held: Held | None = None
    first: int = 0


@dataclass(frozen=True)
class Later(Recipe):
    """One of the `COUNTED` steps, which starts at the position `first`."""

    first: int = 0


def _by_rows(x: Recipe) -> tuple[bool, ...] | None:
    """Return whether each input is split along with `x`, or None if `x` cannot be split."""
    if not x.size:
        return None
    if x.op in COUNTED:
        return ()
    if x.op in (Op.CAST, Op.BITCAST) or recipes.is_reshape(x):
        return (True,)
    if x.op is Op.GATHER:
        return False, True
    if x.op in ELEMENTWISE:
        return tuple(
            side.size == x.size or (len(side.shape) == len(x.shape) and side.shape[0] > 1)
            for side in x.inputs
        )
    return None


def is_region(x: Recipe) -> bool:
    return _by_rows(x) is not None


def below(x: Recipe, cut: bool = True) -> Iterator[Recipe]:
    """Yield the steps that the region at `x` takes as its inputs."""
    sides = _by_rows(x) if cut else None
    if sides is None:
        yield x
        return
    for side, is_cut in zip(x.inputs, sides, strict=True):
        yield from below(side, is_cut)


def _is_flat(x: Recipe) -> bool:
    """Return whether the step, if it can be cut at all, can be cut between any two elements."""
    return x.op not in ELEMENTWISE or all(side.size in (1, x.size) for side in x.inputs)


def rows(x: Recipe) -> int:
    """Return into how many equal rows every step of the region can be divided."""
    sides = _by_rows(x)
    inner = (rows(side) for side, cut in zip(x.inputs, sides or (), strict=False) if cut)
    return math.gcd(x.size if sides is None or _is_flat(x) else x.shape[0], *inner)


def bounds(x: Recipe, count: int) -> list[tuple[int, int]]:
    """Return the first and the end row of up to `count` pieces, each aligned where it starts."""
    total = rows(x)
    unit = ALIGNMENT // math.gcd(ALIGNMENT, x.size * x.kind.size // total)
    step = -(-total // (count * unit)) * unit
    return [(start, min(start + step, total)) for start in range(0, total, step)]


def piece(region: Recipe, start: int, end: int, made: Mapping[int, Held]) -> Recipe:
    """Return the recipe of some rows. `made` holds each step `below` the region, by its id."""
    total = rows(region)

    def whole(x: Recipe) -> Recipe:
        if x.op is Op.READ:
            return x
        return Evaluated(Op.VIEW, x.kind, x.shape, held=made[id(x)])

    def part(x: Recipe) -> Recipe:
        first, size, sides = x.size // total * start, x.size // total * (end - start), _by_rows(x)
        if sides is None:
            if size == x.size:
                return whole(x)
            return Evaluated(Op.VIEW, x.kind, (size,), held=made[id(x)], first=first)
        if x.op in COUNTED:
            return Later(x.op, x.kind, (size,), params=x.params, first=first)
        inputs = [part(z) if cut else whole(z) for z, cut in zip(x.inputs, sides, strict=True)]
        if x.op is Op.GATHER:
            return replace(x, shape=(inputs[1].size, *inputs[0].shape[1:]), inputs=tuple(inputs))
        if x.op not in ELEMENTWISE:
            op = Op.CAST if x.op is Op.CAST else Op.BITCAST
            return Recipe(op, x.kind, (size,), tuple(inputs))
        if _is_flat(x):
            shapes: list[tuple[int, ...]] = [
                (z.size,) if cut else () for z, cut in zip(inputs, sides, strict=True)
            ]
            return replace(x, shape=(size,), inputs=tuple(map(_shaped, inputs, shapes)))
        height = x.shape[0] // total * (end - start)
        shapes = [
            (height, *_padded(z.shape, x)[1:]) if cut else z.shape
            for z, cut in zip(x.inputs, sides, strict=True)
        ]
        return replace(x, shape=(height, *x.shape[1:]), inputs=tuple(map(_shaped, inputs, shapes)))

    return part(region)


def _padded(shape: tuple[int, ...], like: Recipe) -> tuple[int, ...]:
    return (1,) * (len(like.shape) - len(shape)) + shape


def _shaped(x: Recipe, shape: tuple[int, ...]) -> Recipe:
    if x.shape == shape:
        return x
    if x.inputs:
        return Recipe(Op.BITCAST, x.kind, shape, (x,))
    return replace(x, shape=shape)
