"""Narrow integers of which some are far more common: residuals, coefficients. Costs their entropy.

It is for runtimes that can loop, in files without deflate. A lane's context follows the size of
its last few values, so calm and busy stretches each get frequencies of their own. The numbers in
those moving averages were tuned on photos, and matter little.
"""

import math

import numpy as np

from inflaters import rans, recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner
from inflaters.recipes import Op, Recipe

_SIZES = range(2**13, 2**24 + 1)
_MOST_SYMBOLS = 1024
_MOST_BITS = 0.9  # of an element's own
_LONG_RUNS = (1024, 256, 128, 64, 32, 16)  # a shorter one has a symbol for each length


def encode(array: Array, inner: Inner, *, width: float = 0.8) -> Found | None:
    """There are `width` times the root of the size in lanes. More are faster, at 4 bytes each."""
    if not inner.costs.has(Op.DECODE) or array.itemsize > 2 or array.size not in _SIZES:
        return None
    values, shares, symbols = _alphabet(array)
    if len(values) > _MOST_SYMBOLS or -shares @ np.log2(shares) > _MOST_BITS * 8 * array.itemsize:
        return None
    sizes = np.abs((values - values[shares.argmax()]).view(f"i{array.itemsize}").astype(float))
    levels = (shares @ sizes or 1) * np.geomspace(0.1, 8, rans.CONTEXTS)
    following = _nearest(levels, 0.55 * levels[:, None] + 0.45 * sizes)
    parts = _coded(values, symbols, following, round(width * math.sqrt(array.size)))
    return Found(recipes.decode(*parts, shape=array.shape), ("entropy coded",))


def encode_runs(array: Array, summed: int, inner: Inner) -> Found | None:
    """For int16 that are mostly 0. The first `summed` elements are smooth instead."""
    if not inner.costs.has(Op.DECODE_RUNS) or array.size not in _SIZES:
        return None
    flat, lanes = array.flatten(), rans.least_lanes(array.size)
    flat[:summed] = np.diff(flat[:summed], prepend=0)
    if not -rans.RUN <= flat.min() <= flat.max() < rans.RUN:
        return None
    tokens = _with_runs(flat)
    steps = -(-tokens.size // lanes)
    values, _, symbols = _alphabet(
        np.pad(tokens, (0, -tokens.size % lanes), constant_values=rans.RUN)
    )
    if len(values) > _MOST_SYMBOLS or steps > rans.most_steps(array.size, lanes):
        return None
    # Half of the contexts follow a run, after which another run is rare.
    after_run, after_value = np.geomspace([0.1, 0.5], [3, 14], rans.CONTEXTS // 2).T
    levels = np.concatenate([after_run, after_value])[:, None]
    following = np.where(
        values < rans.RUN,
        _nearest(after_value, 0.7 * levels + 0.3 * np.abs(values)) + len(after_run),
        _nearest(after_run, 1 / (1 / levels + 0.3 * (np.maximum(values, rans.RUN) - rans.RUN))),
    )
    parts = _coded(values, symbols, following, lanes)
    recipe = recipes.decode_runs(*parts, shape=array.shape, steps=steps, summed=summed)
    return Found(recipe, ("entropy coded",))


def _with_runs(flat: Array) -> Array:
    """Replace each stretch of zeros by the few run symbols that add up to it."""
    (positions,) = np.nonzero(flat)
    zeros = np.diff(positions, prepend=-1, append=flat.size) - 1  # before each value, and the end
    tokens = np.empty((len(zeros), len(_LONG_RUNS) + 2), np.int16)
    counts = np.empty(tokens.shape, np.int32)
    for column, length in enumerate(_LONG_RUNS):
        tokens[:, column] = rans.RUN + length
        counts[:, column], zeros = np.divmod(zeros, length)
    tokens[:, -2], counts[:, -2] = rans.RUN + zeros, zeros > 0
    tokens[:-1, -1], counts[:-1, -1], counts[-1, -1] = flat[positions], 1, 0
    return np.repeat(tokens.reshape(-1), counts.reshape(-1))


def _alphabet(array: Array) -> tuple[Array, Array, Array]:
    """Return the distinct values, the share of each, and each element's index among them."""
    unsigned = np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}")
    counts = np.bincount(unsigned)
    (used,) = np.nonzero(counts)
    ranks = (np.cumsum(counts > 0) - 1).astype(np.int32)
    return used.astype(array.dtype), counts[used] / array.size, ranks[unsigned]


def _nearest(levels: Array, sizes: Array) -> Array:
    return np.searchsorted(np.sqrt(levels[1:] * levels[:-1]), sizes)


def _coded(values: Array, symbols: Array, following: Array, lanes: int) -> list[Recipe]:
    middle = rans.CONTEXTS // 2  # it becomes context 0, in which every lane starts
    renumbered = np.roll((following - middle) % rans.CONTEXTS, -middle, 0).astype(np.int32)
    code = rans.encode(symbols, renumbered, lanes)
    return list(map(recipes.read, (code.entries, values[code.symbols], code.words, code.states)))
