"""Turns recipes into calls of the kernels that every stock ExecuTorch has, from 1.0 on.

Each function takes over the tensors that it is given, and may compute in their place.
"""

import collections
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bundler.targets.executorch import loops, noise, pieces
from bundler.targets.executorch.method import ALIGNMENT, Argument, Calls, Held
from inflaters import recipes
from inflaters.dtypes import DType, as_dtype
from inflaters.evaluator import evaluate
from inflaters.recipes import ELEMENTWISE, Op, Recipe
from inflaters.tensors import TensorRecipe

_KERNELS = {  # for a tensor, and for a number, as the second input
    Op.ADD: ("add.out", "add.Scalar_out"),
    Op.MULTIPLY: ("mul.out", "mul.Scalar_out"),
    Op.DIVIDE: ("div.out", None),
    Op.BITWISE_AND: ("bitwise_and.Tensor_out", "bitwise_and.Scalar_out"),
    Op.REMAINDER: ("remainder.Tensor_out", "remainder.Scalar_out"),
    Op.MINIMUM: ("minimum.out", None),
    Op.MAXIMUM: ("maximum.out", None),
    Op.LESS: ("lt.Tensor_out", "lt.Scalar_out"),
}
_CODE_BYTES = {
    Op.READ: 0,
    Op.RANDOM_BITS: 900,
    Op.RANDOM_NORMAL: 2400,
    Op.DECODE: 3000,
    Op.DECODE_RUNS: 3000,
    Op.UNPREDICT: 1500,
}
_BYTE, _BOOL, _INT32 = map(as_dtype, ("uint8", "bool", "int32"))
_ARENA_RATIO = 2.5  # of a sample's arena to its tensors
_SMALL_ARENA = 1 << 14  # bytes; below this, the code for pieces would cost what they save
_WHOLE = sys.maxsize  # a budget that needs no pieces
_CLOSE = 1.1  # times the smallest arena; more pieces are more code
_PIECES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # the counts to try


def code_bytes(op: Op) -> int:
    """Return about how many bytes a method grows by when it first uses `op`."""
    return _CODE_BYTES.get(op, 60)


def operators(tensor: TensorRecipe) -> list[str]:
    """Return the kernels that regenerating calls."""
    return sorted(evaluated([tensor.values])[0].operators)


def least_operators(recipe: Recipe) -> set[str]:
    """Return the kernels that the recipe calls when it is neither cut into pieces nor copied."""
    return set(_calls([recipe], _WHOLE, copies=False)[0].operators)


def evaluated(
    tensors: Sequence[Recipe], allows: Callable[[str], bool] = lambda kernel: True
) -> tuple[Calls, list[Held]]:
    """Return the calls that make one sample's tensors, and where they leave each.

    Pieces, and copies of raw bytes, are given up if they need a kernel that is not allowed.
    """
    total, copies = sum(x.size * x.kind.size for x in tensors), allows("aten::clone.out")
    usual = _calls(tensors, max(int(_ARENA_RATIO * total), _SMALL_ARENA), copies=copies)
    if all(map(allows, usual[0].operators)):
        return usual
    whole = _calls(tensors, _WHOLE, copies=copies)
    return whole if all(map(allows, whole[0].operators)) else usual


def _calls(tensors: Sequence[Recipe], budget: int, *, copies: bool) -> tuple[Calls, list[Held]]:
    method = Calls()
    evaluator = _Evaluator(method, budget)
    return method, list(map(evaluator.output if copies else evaluator.dense, tensors))


def _as_bytes(x: Held, size: int) -> Held:
    return replace(x, kind=_BYTE, shape=(size * x.kind.size,))


def _piece_count(arena: Callable[[int], int], budget: int) -> int:
    """Return the fewest pieces with which the arena meets the budget, or else comes close."""
    sizes = {}
    for count in _PIECES:
        sizes[count] = arena(count)
        if sizes[count] <= budget:
            return count
    return next(count for count in _PIECES if sizes[count] <= _CLOSE * min(sizes.values()))


class _Evaluator:
    def __init__(self, method: Calls, budget: int | None) -> None:
        """Work in pieces if the arena would exceed `budget` bytes. With None, never do."""
        self._method, self._apply, self._budget = method, method.apply, budget

    def output(self, x: Recipe) -> Held:
        """Make `x` in planned memory, as callers may write into it."""
        held = self.dense(x)
        if held.writable:
            return held
        raw = _as_bytes(held, x.size)
        copy = self._apply("clone.out", _BYTE, raw.shape, raw, None)
        return replace(copy, kind=x.kind, shape=x.shape)

    def dense(self, x: Recipe) -> Held:
        if not x.size:
            return self._method.new(x.kind, x.shape)
        if isinstance(x, pieces.Evaluated) and x.held:
            held = x.held if x.held.size == x.size else self._slice(x, x.held)
        elif self._budget is not None and pieces.is_region(x):
            held = self._region(x, self._budget)
        elif x.op is Op.BITCAST or recipes.is_reshape(x):
            held = self.dense(x.inputs[0])
        elif x.op is Op.SHIFT_RIGHT:
            held = self._shifted(x)
        elif x.op in ELEMENTWISE:
            held = self._arithmetic(x)
        else:
            held = self._step(x, *map(self.dense, x.inputs))
        return replace(held, kind=x.kind, shape=x.shape)

    def _region(self, x: Recipe, budget: int) -> Held:
        inputs = list(pieces.below(x))
        uses = collections.Counter(map(id, inputs))
        made = {key: self.dense(z) for key, z in {id(z): z for z in inputs}.items()}

        def arena(count: int) -> int:
            trial = self._method.trial()
            _Evaluator(trial, None).in_pieces(x, count, made, uses)
            return trial.arena

        count = _piece_count(arena, max(budget, self._method.arena))
        return _Evaluator(self._method, None).in_pieces(x, count, made, uses)

    def in_pieces(
        self, x: Recipe, count: int, made: Mapping[int, Held], uses: Mapping[int, int]
    ) -> Held:
        method, bounds = self._method, pieces.bounds(x, count)
        kept = {key: held for key, held in made.items() if len(bounds) > 1 or uses[key] > 1}
        inputs = {**made, **{key: replace(held, borrowed=True) for key, held in kept.items()}}
        if len(bounds) == 1:
            out = self.dense(pieces.piece(x, *bounds[0], inputs))
        else:
            out, written = method.new(x.kind, x.shape), 0
            for start, end in bounds:
                part = pieces.piece(x, start, end, inputs)
                raw = _as_bytes(self.dense(part), part.size)
                method.call(
                    "clone.out", raw, None, out=Held(_BYTE, raw.shape, out.offset + written)
                )
                method.free(raw)
                written += raw.size
        method.free(*kept.values())
        return out

    def _slice(self, x: pieces.Evaluated, source: Held) -> Held:
        if source.constant is None and not x.first * x.kind.size % ALIGNMENT:
            return replace(source, offset=source.offset + x.first * x.kind.size)
        return self._view(Recipe(Op.VIEW, x.kind, (x.size,), params=(x.first, 1)), source)

    def _step(self, x: Recipe, *inputs: Held) -> Held:
        kind, shape, method = x.kind, x.shape, self._method
        first = x.first if isinstance(x, pieces.Later) else 0
        match x.op:
            case Op.READ:
                return Held(kind, shape, constant=x)
            case Op.IOTA:
                out = self._apply("arange.out", kind, (x.size,), x.size)
                return method.call("add.Scalar_out", out, first, 1, out=out) if first else out
            case Op.RANDOM_BITS:
                return noise.hashes(method, first, x.size, x.params[0])
            case Op.RANDOM_NORMAL:
                return noise.normal(method, noise.hashes(method, first, x.size, x.params[0]))
            case Op.VIEW:
                return self._view(x, inputs[0])
            case Op.CAST:
                return self._cast(inputs[0], kind)
            case Op.CUMSUM if recipes.has_loops(x):  # elsewhere, in place leaves worse gaps
                return self._in_place("cumsum.out", x, inputs[0], x.params[0], kind.code)
            case Op.CUMSUM:
                return self._apply("cumsum.out", kind, shape, inputs[0], x.params[0], kind.code)
            case Op.GATHER:
                return self._gather(*inputs)
            case Op.REPEAT:
                counts = self._cast(inputs[1], _INT32)  # which halves the index
                index = self._apply("repeat_interleave.Tensor_out", _INT32, shape, counts, None)
                return self._gather(inputs[0], index)
            case Op.SCATTER:
                return self._apply("scatter.src_out", kind, shape, inputs[0], 0, *inputs[1:])
            case Op.MATMUL:
                return self._apply("mm.out", kind, shape, *inputs)
            case Op.DECODE:
                return loops.decode(method, x, *inputs)
            case Op.DECODE_RUNS:
                return loops.decode_runs(method, x, *inputs)
            case Op.UNPREDICT:
                return loops.unpredict(method, *inputs)
            case _:
                joined = self._apply("cat.out", kind, shape, inputs, x.params[0])
                self._method.free(*inputs)
                return joined

    def _cast(self, x: Held, kind: DType) -> Held:
        flat = replace(x, shape=(x.size,))
        return self._apply("_to_copy.out", kind, flat.shape, flat, False, None)

    def _gather(self, table: Held, index: Held) -> Held:
        flat, shape = replace(index, shape=(index.size,)), (index.size, *table.shape[1:])
        return self._apply("index_select.out", table.kind, shape, table, 0, flat)

    def _view(self, x: Recipe, source: Held) -> Held:
        """Copy a view's elements as integers, which the kernel takes in every build."""
        word = as_dtype(f"int{8 * min(x.kind.size, 8)}")
        words = x.kind.size // word.size
        axes = [(n, step * words) for n, step in zip(x.shape, x.params[1:], strict=True)]
        shape, strides = zip(*[a for a in (*axes, (words, 1)) if a[0] > 1] or [(1, 1)], strict=True)
        flat = replace(source, kind=word, shape=(source.size * words,))
        offset = x.params[0] * words
        return self._apply("as_strided_copy.out", word, shape, flat, shape, strides, offset)

    def _arithmetic(self, x: Recipe) -> Held:
        left, right = x.inputs
        if x.op in (Op.ADD, Op.MULTIPLY, Op.BITWISE_AND) and left.size < right.size:
            left, right = right, left
        if x.op is Op.DIVIDE:  # dividing by one number, a kernel multiplies by its reciprocal
            left, right = (recipes.broadcast(side, x.shape) for side in (left, right))
        first, (for_tensors, for_numbers) = self.dense(left), _KERNELS[x.op]
        number = right.op is Op.READ and right.size == 1 and for_numbers
        if x.op is Op.DIVIDE and x.size == 1:
            return self._lone_quotient(first, self.dense(right))
        if number:
            first = replace(first, shape=x.shape)
        second = evaluate(right).item() if number else self.dense(right)
        kernel, rest = number or for_tensors, [1] if x.op is Op.ADD else []  # add's alpha
        if x.op is Op.LESS:
            flags = self._apply(kernel, _BOOL, x.shape, first, second)
            return replace(self._cast(flags, x.kind), shape=x.shape)
        return self._in_place(kernel, x, first, second, *rest)

    def _in_place(self, kernel: str, x: Recipe, first: Held, *rest: Argument) -> Held:
        if not first.writable or first.shape != x.shape:
            return self._apply(kernel, x.kind, x.shape, first, *rest)
        self._method.call(kernel, first, *rest, out=first)
        self._method.free(*rest)
        return first

    def _lone_quotient(self, x: Held, y: Held) -> Held:
        """Divide one element by another, exactly.

        They are doubled first, as the kernel multiplies by the reciprocal of a single divisor.
        """
        pairs = [
            self._apply("as_strided_copy.out", x.kind, (2,), replace(z, shape=(1,)), [2], [0], 0)
            for z in (x, y)
        ]
        return replace(self._apply("div.out", x.kind, (2,), *pairs), shape=x.shape)

    def _shifted(self, x: Recipe) -> Held:
        """Divide by powers of two, as the kernel for shifts came only with ExecuTorch 1.1."""
        left, right = x.inputs
        bits, value = 8 * x.kind.size, self.dense(left)
        index = None
        if right.op is Op.READ:
            shifts = evaluate(right)
        elif right.op is Op.GATHER and right.inputs[0].op is Op.READ:
            shifts, index = evaluate(right.inputs[0]), self.dense(right.inputs[1])
        else:
            shifts, index = np.arange(bits), self._cast(self.dense(right), _INT32)
        shifts = np.clip(shifts.astype(np.int64), 0, bits - 1)
        most = np.minimum(shifts, bits - 2)  # the next power does not fit a signed type
        for amounts in (most, shifts - most) if (shifts > most).any() else (most,):
            divisor = self.dense(recipes.read(1 << amounts, x.kind))
            if index:
                divisor = self._gather(divisor, replace(index, borrowed=True))
            divisor = replace(divisor, shape=right.shape)
            value = self._in_place("floor_divide.out", x, value, divisor)
        self._method.free(index)
        return value
