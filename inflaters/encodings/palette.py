"""Few distinct values, in all or in each channel: normalized images, masks, labels.

Costs a table and a small index for each element. Where the values are evenly spaced the table
keeps the unused levels too, so that the indices are the original pixels and deltas work on them.
"""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, bits, equal, subset
from inflaters.encodings.lattice import spacing
from inflaters.encodings.normalization import formula
from inflaters.recipes import Recipe

_MOST_ENTRIES, _MOST_LEVELS, _MOST_CHANNELS = 4096, 2**16, 4
_FORMULA_BYTES = 1500  # of code, about
Indexed = tuple[Array, Array]  # a table, and an index into it for each element


def encode(array: Array, inner: Inner) -> Found | None:
    if array.size < 64:
        return None
    channel_axes = [axis for axis, size in enumerate(array.shape) if size <= _MOST_CHANNELS]
    # Even levels first, and among listed values the tables whose indices fit in a byte.
    for index_of, most in (
        (_levels, 256),
        (_listed, 256),
        (_levels, _MOST_LEVELS),
        (_listed, _MOST_ENTRIES),
    ):
        for axis in (None, *reversed(channel_axes if most == 256 else [])):
            parts = []
            for channel in [array] if axis is None else np.moveaxis(array, axis, 0):
                part = index_of(channel, min(most, array.size // 2))
                if part is None:
                    break
                parts.append(part)
            else:
                return _assemble(array, parts, axis, inner, even=index_of is _levels)
    return None


def _index_type(entries: int) -> type:
    return np.uint8 if entries <= 256 else np.int32


def _levels(array: Array, most: int) -> Indexed | None:
    step = spacing(array) if array.dtype.kind == "f" else None
    if step is None or not np.ptp(subset(array)) < most * step:
        return None
    low, high = float(array.min()), float(array.max())
    if not (high - low) / step < most - 0.5:
        return None
    count = round((high - low) / step) + 1
    index: Array = np.rint((array - low) / ((high - low) / (count - 1))).astype(_index_type(count))
    table = np.linspace(low, high, count).astype(array.dtype)
    table[index] = array
    return (table, index) if equal(table[index], array) else None


def _listed(array: Array, most: int) -> Indexed | None:
    probe = subset(array, 16384)
    seen = np.unique(bits(probe)).size
    if seen > most:
        return None
    if (
        array.dtype.kind != "f"
        and (int(probe.max()) - int(probe.min())).bit_length() <= seen.bit_length()
    ):
        return None  # these integers are hardly wider than their indices would be
    keys = np.unique(bits(array))
    if keys.size > most:
        return None
    order = np.argsort(keys.view(array.dtype), kind="stable")
    rank: Array = np.argsort(order).astype(_index_type(keys.size))
    return keys.view(array.dtype)[order], rank[np.searchsorted(keys, bits(array))]


def _tables(parts: list[Indexed], inner: Inner, *, even: bool) -> tuple[Recipe, list[Array]]:
    """Return a recipe with one row for each channel's table, and the indices into those rows."""
    entries = max(len(table) for table, _ in parts)
    tables = np.stack([np.pad(table, (0, entries - len(table)), "edge") for table, _ in parts])
    from_pixels = even and entries <= 256 and tables.dtype == np.float32
    if from_pixels and tables.nbytes > _FORMULA_BYTES and not inner.costs.compressed:
        found = formula(parts)
        if found and inner.costs.runs(found[0]):
            return found[0], [x + first for (_, x), first in zip(parts, found[1], strict=True)]
    stored = recipes.bitcast(inner.full_search(bits(tables)).recipe, tables.dtype)
    return stored, [index for _, index in parts]


def _assemble(
    array: Array, parts: list[Indexed], axis: int | None, inner: Inner, *, even: bool
) -> Found:
    stored, indices = _tables(parts, inner, even=even)
    found = inner(indices[0] if axis is None else np.stack(indices, axis))
    index = recipes.cast(found.recipe, "int32")
    if axis is not None:
        starts = np.arange(0, stored.size, stored.size // len(parts))
        index = recipes.add(index, starts.reshape(-1, *[1] * (array.ndim - axis - 1)))
    recipe = recipes.gather(recipes.reshape(stored, (stored.size,)), index)
    return found.within(recipe, "palette" if axis is None else "palette per channel")
