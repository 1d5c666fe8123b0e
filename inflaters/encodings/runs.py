"""Long runs of one value: masks, labels, steps. Costs a value and a length for each run."""

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found, Inner, bits

_LEAST_MEAN_LENGTH = 8


def encode(array: Array, inner: Inner) -> Found | None:
    flat = array.reshape(-1)
    changes = bits(flat)[1:] != bits(flat)[:-1]
    if np.count_nonzero(changes) >= flat.size // _LEAST_MEAN_LENGTH:
        return None
    starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
    values, lengths = (
        inner.full_search(flat[starts]),
        inner.full_search(np.diff(starts, append=flat.size)),
    )
    return Found(
        recipes.repeat(values.recipe, lengths.recipe, flat.size), (f"{len(starts):,} runs",)
    )
