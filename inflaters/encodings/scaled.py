"""Floats that are integers times one factor: PCM audio, pixels over 255. Costs the integers."""

from collections.abc import Iterator

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, equal, subset
from inflaters.encodings.lattice import spacing
from inflaters.recipes import Op

_USUAL_DIVISORS = (1, 255, 2**15, 2**15 - 1, 2**23)


def encode(array: Array, inner: Inner) -> Found | None:
    if array.dtype.kind != "f":
        return None
    probe = subset(array)
    for op, factor in _factors(array, probe):
        if _integers(probe, op, factor) is None:
            continue
        whole = _integers(array, op, factor)
        if whole is not None:
            found = inner(whole)
            recipe = recipes.cast(found.recipe, array.dtype)
            recipe = recipe if factor == 1 else recipes.elementwise(op, recipe, factor)
            return found.within(recipe, "integers" if factor == 1 else "scaled integers")
    return None


def _factors(array: Array, probe: Array) -> Iterator[tuple[Op, Array]]:
    own, step = array.dtype, spacing(array)
    if step:
        yield Op.DIVIDE, np.array(float(f"{1 / step:.5g}"), own)
        yield Op.DIVIDE, np.array(max(round(1 / step), 1), own)
        peak = float(np.abs(probe).max())
        guess = np.array(peak / max(round(peak / step), 1), own)
        for nearby in (guess, np.nextafter(guess, -np.inf), np.nextafter(guess, np.inf)):
            yield Op.MULTIPLY, nearby
    for divisor in _USUAL_DIVISORS:
        yield Op.DIVIDE, np.array(divisor, own)


def _integers(array: Array, op: Op, factor: Array) -> Array | None:
    work = np.rint(array * factor if op is Op.DIVIDE else array / factor)
    if not -(2**24) <= work.min() <= work.max() <= 2**24:
        return None
    whole: Array = work.astype(np.int32)
    work[...] = whole
    (np.divide if op is Op.DIVIDE else np.multiply)(work, factor, out=work)
    return whole if equal(work, array) else None
