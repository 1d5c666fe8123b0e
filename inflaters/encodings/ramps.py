"""Evenly spaced values: positions, and the axes of grids. Costs a start and a step.

Libraries round float ramps in several ways. The closest is taken, and what it misses is stored
as a correction to the bits.
"""

from collections.abc import Iterator

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, bits, equal
from inflaters.evaluator import evaluate
from inflaters.recipes import Recipe


def encode(array: Array, inner: Inner) -> Found | None:
    head = array.flat[:8]
    if array.size < 16 or not np.isfinite(head).all():
        return None
    steps = np.diff(head.astype(np.float64) if head.dtype.kind == "f" else head)
    if not steps[0] or not np.allclose(steps, steps[0], rtol=0.05, atol=0):
        return None
    flat = array.reshape(-1)
    return _floats(flat, inner) if flat.dtype.kind == "f" else _integers(flat)


def _integers(flat: Array) -> Found | None:
    step = flat[1:2] - flat[:1]
    if not equal(np.diff(flat), step):
        return None
    ramp = recipes.cast(recipes.iota(flat.size), flat.dtype)
    ramp = ramp if step[0] == 1 else recipes.multiply(ramp, step[0])
    return Found(recipes.add(ramp, flat[0]) if flat[0] else ramp, ("ramp",))


def _floats(flat: Array, inner: Inner) -> Found | None:
    first, last, middle = float(flat[0]), float(flat[-1]), flat.size // 2
    expected = first + (last - first) * middle / (flat.size - 1)
    if not abs(flat[middle] - expected) < 1e-3 * abs(last - first) < 1e30:
        return None
    best: tuple[int, Recipe, Array] | None = None
    for guess in _guesses(flat):
        error = bits(flat) - bits(evaluate(guess))
        wrong = int(np.count_nonzero(error))
        if not wrong:
            return Found(guess, ("ramp",))
        if best is None or wrong < best[0]:
            best = wrong, guess, error
    if best is None:
        return None
    _, guess, error = best
    corrected = recipes.add(recipes.bitcast(guess, error.dtype), inner(error).recipe)
    return Found(recipes.bitcast(corrected, flat.dtype), ("ramp with corrections",))


def _guesses(flat: Array) -> Iterator[Recipe]:
    count, own = flat.size, flat.dtype

    def line(start: int, stop: int, origin: float, step: float, dtype: object) -> Recipe:
        whole = recipes.iota(stop - start)
        x = recipes.cast(recipes.add(whole, start) if start else whole, dtype)
        return recipes.cast(recipes.add(recipes.multiply(x, step), origin), own)

    first, last = float(str(flat[0])), float(str(flat[-1]))  # as the user would have typed them
    step = (last - first) / (count - 1)
    yield line(0, count, first, step, own)
    rounded = (flat[-1] - flat[0]) / own.type(count - 1)
    for dtype in ("float64", own):  # torch.linspace works inwards from both ends
        lower = line(0, count // 2, flat[0], rounded, dtype)
        yield recipes.concat(lower, line(count // 2 - count + 1, 1, flat[-1], rounded, dtype))
    for exact_step in (step, float(f"{step:.6g}")):
        yield line(0, count, first, exact_step, "float64")
    fractions = recipes.divide(recipes.cast(recipes.iota(count), own), float(f"{1 / step:.6g}"))
    yield recipes.add(fractions, first)
