"""The primitives `decode`, `decode_runs` and `unpredict`, as loops of kernel calls.

A method can run many times, so each loop first sets all that it counts in. Offsets in the arena
do not depend on the data, which lets all samples of one shape share these instructions.
"""

from dataclasses import replace

import numpy.typing as npt

from bundler.targets.executorch.method import Calls, Held
from inflaters import recipes
from inflaters.dtypes import DType, as_dtype
from inflaters.rans import CONTEXTS, LEAST_STATE, RUN, SLOTS, WORD, most_steps
from inflaters.recipes import Recipe

_BOOL, _INT32 = as_dtype("bool"), as_dtype("int32")
_TABLE = CONTEXTS * SLOTS
_USUAL_ENTRIES = 2048  # more than a photo has


class _Loop:
    """Makes the calls between `start` and `end` once for each step."""

    def __init__(self, method: Calls) -> None:
        self._method, self._first = method, 0
        self.step = _zeros(method, _INT32, 1)

    def start(self) -> None:
        self._first = len(self._method.calls)

    def end(self, steps: int) -> None:
        method, step = self._method, self.step
        method.call("add.Scalar_out", step, 1, 1, out=step)
        done = method.call("ge.Scalar_out", step, steps, out=method.new(_BOOL, (1,)))
        method.repeat_unless(done, len(method.calls) - self._first)
        method.free(step, done)


def _zeros(method: Calls, kind: DType, size: int) -> Held:
    return method.apply("full.out", kind, (size,), (size,), 0)


def _part(x: Held, start: int, *shape: int) -> Held:
    return replace(x, shape=shape, offset=x.offset + start * x.kind.size)


def _constant(values: npt.ArrayLike, kind: DType = _INT32) -> Held:
    read = recipes.read(values, kind)
    return Held(kind, read.shape, constant=read)


def _slot_tables(method: Calls, entries: Held, symbols: Held) -> tuple[Held, Held]:
    """Return for each slot its entry times SLOTS plus its place in the entry, and its symbol."""
    call, table = method.call, method.new(_INT32, (_TABLE,))
    symbol_at = method.new(symbols.kind, (_TABLE,))
    index = method.new(_INT32, (_TABLE,))
    room = [method.new(_INT32, (max(entries.size, _USUAL_ENTRIES),)) for _ in range(3)]
    wide, frequencies, ends = (replace(x, shape=entries.shape) for x in room)
    call("_to_copy.out", entries, False, None, out=wide)
    call("floor_divide.out", wide, _constant([CONTEXTS]), out=frequencies)
    call("cumsum.out", frequencies, 0, _INT32.code, out=ends)
    call("repeat_interleave.Tensor_out", frequencies, None, out=index)
    call("add.out", frequencies, wide, SLOTS, out=wide)
    call("add.out", wide, ends, -1, out=wide)
    call("index_select.out", wide, 0, index, out=table)
    call("index_select.out", symbols, 0, index, out=symbol_at)
    call("arange.out", _TABLE, out=index)
    call("add.out", table, index, 1, out=table)
    method.free(index, *room, entries, symbols)
    return table, symbol_at


def decode(method: Calls, x: Recipe, *code: Held) -> Held:
    lanes = code[-1].size
    steps = -(-x.size // lanes)
    return _symbols(method, method.new(x.kind, (steps, lanes)), steps, *code)


def decode_runs(method: Calls, x: Recipe, *code: Held) -> Held:
    """The steps that this sample does not need hold empty runs, so no shape depends on them."""
    call, kind, lanes, (steps, summed) = method.call, x.kind, code[-1].size, x.params
    room = most_steps(x.size, lanes), lanes
    grid = method.apply("full.out", kind, room, room, RUN)
    symbols = replace(_symbols(method, grid, steps, *code), shape=(grid.size,))
    is_value = call("lt.Scalar_out", symbols, RUN, out=method.new(kind, symbols.shape))
    counts = call("add.Scalar_out", symbols, -RUN, 1, out=method.new(kind, symbols.shape))
    call("maximum.out", counts, is_value, out=counts)
    call("mul.out", symbols, is_value, out=symbols)
    method.free(is_value)
    counts = method.apply("_to_copy.out", _INT32, counts.shape, counts, False, None)
    index = method.apply("repeat_interleave.Tensor_out", _INT32, (x.size,), counts, None)
    values = method.apply("index_select.out", kind, (x.size,), symbols, 0, index)
    first = _part(values, 0, summed)
    call("cumsum.out", first, 0, kind.code, out=first)
    return values


def _symbols(
    method: Calls, grid: Held, steps: int, entries: Held, symbols: Held, words: Held, states: Held
) -> Held:
    """Decode into the first rows of `grid`, and return its transpose, with a row for each lane."""
    call, lanes = method.call, states.size
    table, symbol_at = _slot_tables(method, entries, symbols)
    row = method.new(grid.kind, (lanes,))
    state = method.apply("clone.out", _INT32, (lanes,), states, None)
    a, b, word = (method.new(kind, (lanes,)) for kind in (_INT32, _INT32, words.kind))
    context, read, loop = _zeros(method, _INT32, lanes), _zeros(method, _INT32, 1), _Loop(method)

    loop.start()
    slot = call("bitwise_and.Scalar_out", state, SLOTS - 1, out=a)
    call("add.out", slot, context, 1, out=slot)
    call("index_select.out", symbol_at, 0, slot, out=row)
    method.put_rows(grid, loop.step, replace(row, shape=(1, lanes)))
    entry = call("index_select.out", table, 0, slot, out=b)
    call("bitwise_and.Scalar_out", entry, _TABLE - SLOTS, out=context)
    call("floor_divide.out", state, _constant([SLOTS]), out=state)
    call("mul.out", state, call("floor_divide.out", entry, _constant([_TABLE]), out=a), out=state)
    call("add.out", state, call("bitwise_and.Scalar_out", entry, SLOTS - 1, out=a), 1, out=state)
    # Each lane whose state has run low takes the next word.
    low = call("lt.Scalar_out", state, LEAST_STATE, out=a)
    position = call("cumsum.out", low, 0, _INT32.code, out=b)
    call("add.out", position, read, 1, out=position)
    call("clone.out", _part(position, lanes - 1, 1), None, out=read)
    call("index_select.out", words, 0, position, out=word)
    gain = call("_to_copy.out", word, False, None, out=b)
    call("add.out", gain, state, WORD - 1, out=gain)
    call("add.out", state, call("mul.out", gain, low, out=gain), 1, out=state)
    loop.end(steps)

    method.free(table, symbol_at, words, row, state, a, b, word, context, read)
    return _view(method, grid, grid.shape[::-1], (1, lanes))


def unpredict(method: Calls, errors: Held) -> Held:
    """Shift each row by its number, so that the pixels of an antidiagonal lie side by side."""
    call, kind = method.call, errors.kind
    before, height, width, after = errors.shape
    steps, row = height + width - 1, width * after
    shape, lanes = (1, before * after, height), before * after * height
    skewed = _view(
        method, errors, (steps, before, after, height), (after, height * row, 1, row - after)
    )
    grid = replace(skewed, shape=(steps, *shape[1:]))
    started = _zeros(method, kind, steps)  # until its turn, a row holds the end of the one above
    # Read from one element earlier, the last antidiagonal gives each row the one above it.
    last, above = _zeros(method, kind, 1 + lanes), replace(_zeros(method, kind, lanes), shape=shape)
    left, below_top = _part(last, 1, *shape), _constant([[[0] + [1] * (height - 1)]], kind)
    guess, bound, loop = method.new(kind, shape), method.new(kind, shape), _Loop(method)

    loop.start()
    call("add.out", left, above, -1, out=guess)  # what was above is now the corner
    call("mul.out", _part(last, 0, *shape), below_top, out=above)
    call("add.out", guess, above, 1, out=guess)
    call("minimum.out", guess, call("maximum.out", left, above, out=bound), out=guess)
    call("maximum.out", guess, call("minimum.out", left, above, out=bound), out=guess)
    call("index_select.out", grid, 0, loop.step, out=left)
    call("add.out", left, guess, 1, out=left)
    method.put_rows(started, loop.step, _constant([1], kind))
    call("mul.out", left, _part(started, 0, 1, 1, height), out=left)
    method.put_rows(grid, loop.step, left)
    loop.end(steps)

    method.free(started, last, above, guess, bound)
    return _view(method, grid, errors.shape, (after * height, lanes + 1, lanes, height))


def _view(method: Calls, x: Held, shape: tuple[int, ...], strides: tuple[int, ...]) -> Held:
    """Leave out axes of size 1, as the kernel is slow if the last axis is short."""
    axes = [(size, step) for size, step in zip(shape, strides, strict=True) if size > 1]
    shape, strides = zip(*axes or [(1, 1)], strict=True)
    return method.apply("as_strided_copy.out", x.kind, shape, x, shape, strides, 0)
