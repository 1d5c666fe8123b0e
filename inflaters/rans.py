"""The entropy coder behind `decode` and `decode_runs`: rANS, in lanes that advance together.

Each lane codes one run of the elements. It has a state and one of eight contexts, and the symbol
that it has just decoded names its next context. docs/format.md gives the arithmetic.
"""

import math
from dataclasses import dataclass

import numpy as np

from inflaters.dtypes import Array
from inflaters.errors import InvalidValueError

CONTEXTS = 8
SLOTS = 2**11  # what the frequencies of one context add up to
LEAST_STATE = 2**15  # below this, a lane reads a word
WORD = 2**16
RUN = 2**14  # to `decode_runs`, RUN + n stands for n zeros


@dataclass(frozen=True)
class Code:
    """An entry is one symbol in one context. Entries are sorted by their context."""

    entries: Array  # int16: the frequency times CONTEXTS, plus the next context
    symbols: Array  # of each entry
    words: Array  # int16; the first is only a placeholder
    states: Array  # int32, one for each lane


def least_lanes(size: int) -> int:
    """With fewer lanes, a damaged file could keep a reader in the loop for hours."""
    return math.isqrt(size) // 4 + 1


def encode(symbols: Array, following: Array, lanes: int) -> Code:
    """Code a flat array of small numbers. `following[context, symbol]` is the next context."""
    grid = np.pad(symbols, (0, -symbols.size % lanes), "edge").reshape(lanes, -1).T
    keys, context = np.empty(grid.shape, np.int32), np.zeros(lanes, np.int32)
    for step, row in enumerate(grid):
        keys[step] = context * following.shape[1] + row
        context = following.take(keys[step])
    counts = np.bincount(keys.reshape(-1), minlength=following.size).reshape(following.shape)
    frequencies = np.stack([_frequencies(row) for row in counts])
    starts = np.cumsum(frequencies, 1) - frequencies

    states, words = np.full(lanes, LEAST_STATE, np.int64), []
    for row in keys[::-1]:
        frequency = frequencies.take(row)
        # Words are signed, as ExecuTorch's kernels have no uint16.
        full = states >= frequency * (LEAST_STATE // SLOTS * WORD) - WORD // 2
        words.append(states[full].astype(np.int16))
        states = np.where(full, (states + WORD // 2) // WORD, states)
        states = states // frequency * SLOTS + states % frequency + starts.take(row)
    used = np.nonzero(frequencies)
    return Code(
        (frequencies * CONTEXTS + following)[used].astype(np.int16),
        used[1],
        np.concatenate([np.zeros(1, np.int16), *words[::-1]]),
        states.astype(np.int32),
    )


def _frequencies(counts: Array) -> Array:
    """Scale counts to a sum of SLOTS. Each symbol that occurs gets at least 1."""
    if not counts.any():
        counts = np.eye(1, len(counts), dtype=np.int64)[0]
    spare = SLOTS - np.count_nonzero(counts)
    shares: Array = np.where(counts, 1 + counts * spare // counts.sum(), 0)
    for _ in range(SLOTS - int(shares.sum())):
        shares[np.argmax(counts / (shares + 0.5))] += 1
    return shares


def decode(code: Code, size: int) -> Array:
    """Return `size` symbols. Refuse a code with which a device would read outside a table."""
    frequencies, following = np.divmod(code.entries.astype(np.int32), CONTEXTS)
    if frequencies.min() < 1 or frequencies.max() > SLOTS or frequencies.sum() != CONTEXTS * SLOTS:
        raise InvalidValueError("The primitive decode needs frequencies that fill its table.")
    if code.states.min() < LEAST_STATE:
        raise InvalidValueError(f"The primitive decode needs states of {LEAST_STATE} or more.")
    entry_at = np.repeat(np.arange(len(frequencies)), frequencies)
    starts = np.cumsum(frequencies) - frequencies
    states, lanes, read = code.states.astype(np.int64), len(code.states), 1
    grid, context = np.empty((-(-size // lanes), lanes), code.symbols.dtype), np.zeros(lanes, int)
    for row in grid:
        slot = context * SLOTS + states % SLOTS
        entry = entry_at.take(slot)
        row[:], context = code.symbols.take(entry), following.take(entry)
        states = states // SLOTS * frequencies.take(entry) + slot - starts.take(entry)
        (low,) = np.nonzero(states < LEAST_STATE)
        if read + len(low) > len(code.words):
            raise InvalidValueError("The primitive decode needs more words than are stored.")
        states[low] = states[low] * WORD + code.words[read : read + len(low)]
        read += len(low)
    return grid.T.reshape(-1)[:size]


def most_steps(size: int, lanes: int) -> int:
    """`decode_runs` has room for half as many symbols as it gives elements."""
    return -(-size // (2 * lanes))


def decode_runs(code: Code, size: int, steps: int, summed: int) -> Array:
    """Decode `steps` symbols in each lane, expand the runs, and add up the first elements."""
    symbols = decode(code, steps * len(code.states))
    is_value = symbols < RUN
    counts = np.where(is_value, 1, symbols - RUN)
    if symbols.min() < -RUN or counts.sum() != size:
        raise InvalidValueError("The primitive decode_runs needs runs that add up to its size.")
    values = np.repeat(symbols * is_value, counts)
    np.cumsum(values[:summed], out=values[:summed])
    return values
