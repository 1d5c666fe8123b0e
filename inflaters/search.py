"""Finds the smallest lossless recipe for an array. It is deterministic.

Encodings form a shallow cascade: each hands what it leaves over to those after it, and raw bytes
are the fallback at every level. Structure is tested on the whole array, as a few elements are
enough to rule it out. Encodings of values compete, and on a large array they do so on a window.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from inflaters import recipes
from inflaters.costs import Costs
from inflaters.deflate import estimated_size
from inflaters.dtypes import COMPLEX_PARTS, Array, DType, as_dtype, numbers
from inflaters.encodings import (
    bitpack,
    blocks,
    deltas,
    diagonals,
    entropy,
    halves,
    narrow,
    padding,
    palette,
    pixels,
    planes,
    ramps,
    repeats,
    runs,
    scaled,
    sparse,
    stacks,
    widths,
)
from inflaters.encodings.base import Encoding, Found, window
from inflaters.recipes import Recipe

_SHAPE = (repeats.encode, stacks.encode, diagonals.encode, ramps.encode, padding.encode)
_STRUCTURE = (*_SHAPE, runs.encode, sparse.encode)
_CASCADE: tuple[Encoding, ...] = (
    *_STRUCTURE,
    scaled.encode,
    palette.encode,
    halves.encode,
    narrow.encode,
    pixels.encode,
    deltas.encode,
    narrow.encode,
    bitpack.encode,
    planes.encode,
    blocks.encode,
    widths.encode,
    entropy.encode,
)
_FIRST_VALUE = len(_STRUCTURE)
_TINY_BYTES = 32  # no recipe is smaller than this much data
_WINDOW, _SIDE_WINDOW = 2**16, 2**11  # elements; an array of over four windows is large
_RESTARTS = 3


def search(array: Array, kind: DType, costs: Costs) -> Found:
    """Return the smallest lossless recipe found. The caller must check it against `array`."""
    found = _smallest(array, kind, costs)
    if recipes.has_loops(found.recipe):
        return loops_if_better(found, _smallest(array, kind, costs.without_loops()), costs)
    return found


def loops_if_better(looping: Found, plain: Found, costs: Costs) -> Found:
    """Deflate also finds repeats, which the loops do not. A download must not grow for them."""
    cost = Cascade.start(costs).cost
    smaller = cost(looping) < cost(plain) and costs.runs(looping.recipe)
    if smaller and costs.download(looping.recipe) <= costs.download(plain.recipe):
        return looping
    return plain


def _smallest(array: Array, kind: DType, costs: Costs) -> Found:
    cascade = Cascade.start(costs)
    with np.errstate(all="ignore"):
        if array.nbytes <= _TINY_BYTES:
            return Found(recipes.read(array, kind))
        if kind.name in ("float32", "float64", "uint8") or kind.name.startswith("int"):
            return cascade(array)
        # Encodings know only those types, so others go through one of them.
        if kind.complex:
            part = as_dtype(COMPLEX_PARTS[kind.name])
            found = _smallest(np.ascontiguousarray(array)[..., None].view(part.holder), part, costs)
        else:
            found = cascade(array.view("uint8" if kind.size == 1 else f"int{8 * kind.size}"))
        if not found.words:
            return Found(recipes.read(array, kind))
        options = [found.within(recipes.reshape(recipes.bitcast(found.recipe, kind), array.shape))]
        if kind.name in ("float16", "bfloat16") and array.size <= 4 * _WINDOW:
            wide = numbers(array, kind).astype(np.float32)
            if not np.isnan(wide).any():
                found = cascade(wide)
                options.append(found.within(recipes.cast(found.recipe, kind)))
        usable = [option for option in options if costs.runs(option.recipe)]
        return min(usable or [Found(recipes.read(array, kind))], key=cascade.cost)


class _Pricer:
    """Prices recipes, and deflates each blob only once."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self._size = functools.lru_cache(32)(estimated_size if costs.compressed else len)

    def price(self, recipe: Recipe, times: float) -> float:
        return self.costs.overhead(recipe) + times * sum(map(self._size, recipes.blobs(recipe)))


@dataclass(frozen=True)
class Cascade:
    """The encodings from `position` on. This is the `inner` that encodings are given."""

    pricer: _Pricer
    position: int = 0
    restarts: int = _RESTARTS
    window: int = _WINDOW

    @classmethod
    def start(cls, costs: Costs) -> "Cascade":
        return cls(_Pricer(costs))

    @property
    def costs(self) -> Costs:
        return self.pricer.costs

    def cost(self, found: Found, times: float = 1) -> float:
        return self.pricer.price(found.recipe, times)

    def full_search(self, array: Array) -> Found:
        if not self.restarts:
            return self(array)
        if self.position <= len(_SHAPE):  # what is left is the data itself, with any structure
            return replace(self, position=0, restarts=self.restarts - 1)(array)
        return Cascade(self.pricer, 0, 0, _SIDE_WINDOW)(array)

    def __call__(self, array: Array) -> Found:
        if array.nbytes <= _TINY_BYTES:
            return Found(recipes.read(array))
        found = self._best(array.squeeze())
        return found.within(recipes.reshape(found.recipe, array.shape))

    def _try(self, position: int, array: Array) -> Found | None:
        if position == len(_CASCADE):
            return Found(recipes.read(array))
        found = _CASCADE[position](array, replace(self, position=position + 1))
        return found if found and self.costs.runs(found.recipe) else None

    def _best(self, array: Array) -> Found:
        large, options = array.size > 4 * self.window, []
        for position in range(self.position, _FIRST_VALUE):
            found = self._try(position, array)
            if found and position < len(_SHAPE) and (large or position == 0):
                # What it left over is smaller, and has had the whole search.
                raw = [] if large else [Found(recipes.read(array))]
                return min([found, *raw], key=self.cost)
            if found:
                options.append(found)

        if large and options and min(map(self.cost, options)) < array.nbytes / 64:
            return min(options, key=self.cost)  # good enough to spare the trials

        # Raw comes first, so that it wins ties.
        later = _CASCADE[max(self.position, _FIRST_VALUE) :]
        positions = [len(_CASCADE), *sorted({_CASCADE.index(e, self.position) for e in later})]
        probe = window(array, self.window).squeeze() if large else array
        trials = [(p, found) for p in positions if (found := self._try(p, probe))]
        if not large:
            return min([*(found for _, found in trials), *options], key=self.cost)
        times = array.size / probe.size
        for position, trial in sorted(trials, key=lambda trial: self.cost(trial[1], times)):
            if options and min(map(self.cost, options)) <= self.cost(trial, times):
                break
            found = self._try(position, array)
            if found:
                options.append(found)
                break
        return min(options, key=self.cost)
