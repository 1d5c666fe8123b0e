"""Turns recipes into calls of the kernels that every stock ExecuTorch has.

Each function takes over the tensors that it is given, and may compute in their place.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bundler.targets.executorch.method import Argument, Held, MethodWriter
from bundler.targets.executorch.tables import Tables
from inflaters import noise, recipes
from inflaters.dtypes import DType, as_dtype
from inflaters.evaluator import evaluate
from inflaters.recipes import ELEMENTWISE, Op, Recipe
from inflaters.tensors import TensorRecipe

_KERNELS = {  # for a tensor, and for a number, as the second input
    Op.ADD: ("add.out", "add.Scalar_out"),
    Op.MULTIPLY: ("mul.out", "mul.Scalar_out"),
    Op.DIVIDE: ("div.out", None),
    Op.BITWISE_AND: ("bitwise_and.Tensor_out", "bitwise_and.Scalar_out"),
    Op.SHIFT_RIGHT: ("bitwise_right_shift.Tensor_out", "bitwise_right_shift.Tensor_Scalar_out"),
    Op.REMAINDER: ("remainder.Tensor_out", "remainder.Scalar_out"),
    Op.MINIMUM: ("minimum.out", None),
    Op.MAXIMUM: ("maximum.out", None),
    Op.LESS: ("lt.Tensor_out", "lt.Scalar_out"),
}
_BYTE, _BOOL, _INT32, _INT64, _FLOAT = map(as_dtype, ("uint8", "bool", "int32", "int64", "float32"))


def code_bytes(op: Op) -> int:
    """Return about how many bytes a method grows by when it first uses `op`."""
    return {Op.READ: 0, Op.RANDOM_BITS: 900, Op.RANDOM_NORMAL: 2400}.get(op, 60)


def operators(tensor: TensorRecipe) -> list[str]:
    """Return the kernels that regenerating calls."""
    method = MethodWriter(Tables())
    Evaluator(method, lambda read: 1).output(tensor.values)
    return sorted(method.operators)


class Evaluator:
    def __init__(self, method: MethodWriter, constant: Callable[[Recipe], int]) -> None:
        """`constant` gives the index, among the program's constants, of what a step reads."""
        self._method, self._constant = method, constant

    def output(self, x: Recipe) -> Held:
        """Make `x` in planned memory: callers may write into it, and bindings expect it there."""
        held = self._dense(x)
        if not held.constant:
            return held
        raw = replace(held, kind=_BYTE, shape=(x.size * x.kind.size,))
        copy = self._apply("clone.out", _BYTE, raw.shape, raw, None)
        return replace(copy, kind=x.kind, shape=x.shape)

    def _apply(self, kernel: str, kind: DType, shape: tuple[int, ...], *inputs: Argument) -> Held:
        out = self._method.call(kernel, *inputs, out=self._method.new(kind, shape))
        self._method.free(*inputs)
        return out

    def _dense(self, x: Recipe) -> Held:
        if not x.size:
            return self._method.new(x.kind, x.shape)
        if x.op is Op.BITCAST or recipes.is_reshape(x):
            return replace(self._dense(x.inputs[0]), kind=x.kind, shape=x.shape)
        if x.op in ELEMENTWISE:
            return self._arithmetic(x)
        return replace(self._step(x, *map(self._dense, x.inputs)), kind=x.kind, shape=x.shape)

    def _step(self, x: Recipe, *inputs: Held) -> Held:
        kind, shape = x.kind, x.shape
        match x.op:
            case Op.READ:
                return Held(kind, shape, constant=self._constant(x))
            case Op.IOTA:
                return self._apply("arange.out", kind, shape, x.size)
            case Op.RANDOM_BITS:
                return self._hashes(x.size, x.params[0])
            case Op.RANDOM_NORMAL:
                return self._normal(self._hashes(x.size, x.params[0]))
            case Op.VIEW:
                return self._view(x, inputs[0])
            case Op.CAST:
                return self._cast(inputs[0], kind)
            case Op.CUMSUM:
                return self._apply("cumsum.out", kind, shape, inputs[0], x.params[0], kind.code)
            case Op.GATHER:
                return self._gather(*inputs)
            case Op.REPEAT:
                index = self._apply("repeat_interleave.Tensor_out", _INT64, shape, inputs[1], None)
                return self._gather(inputs[0], index)
            case Op.SCATTER:
                return self._apply("scatter.src_out", kind, shape, inputs[0], 0, *inputs[1:])
            case Op.MATMUL:
                return self._apply("mm.out", kind, shape, *inputs)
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
        first, (for_tensors, for_numbers) = self._dense(left), _KERNELS[x.op]
        number = right.op is Op.READ and right.size == 1 and for_numbers
        if x.op is Op.DIVIDE and x.size == 1:
            return self._lone_quotient(first, self._dense(right))
        if number:
            first = replace(first, shape=x.shape)
        second = evaluate(right).item() if number else self._dense(right)
        kernel, rest = number or for_tensors, [1] if x.op is Op.ADD else []  # add's alpha
        if x.op is Op.LESS:
            flags = self._apply(kernel, _BOOL, x.shape, first, second)
            return replace(self._cast(flags, x.kind), shape=x.shape)
        if first.constant or first.shape != x.shape:
            return self._apply(kernel, x.kind, x.shape, first, second, *rest)
        self._method.call(kernel, first, second, *rest, out=first)
        self._method.free(second)
        return first

    def _lone_quotient(self, x: Held, y: Held) -> Held:
        """Divide a pair, as with one divisor the kernel would multiply by its reciprocal."""
        pairs = [
            self._apply("as_strided_copy.out", x.kind, (2,), replace(z, shape=(1,)), [2], [0], 0)
            for z in (x, y)
        ]
        return replace(self._apply("div.out", x.kind, (2,), *pairs), shape=x.shape)

    def _hashes(self, count: int, seed: int) -> Held:
        call, shape = self._method.call, (max(count, 2),)  # two at least: see `_lone_quotient`
        h, shifted = (
            self._apply("arange.out", _INT32, shape, *shape),
            self._method.new(_INT32, shape),
        )
        for key in noise.keys(seed):
            call("add.Scalar_out", h, key, 1, out=h)
            call("mul.Scalar_out", h, noise.MULTIPLIER, out=h)
            call(_KERNELS[Op.SHIFT_RIGHT][1] or "", h, noise.SHIFT, out=shifted)
            call("bitwise_xor.Tensor_out", h, shifted, out=h)
        self._method.free(shifted)
        return h

    def _normal(self, h: Held) -> Held:
        def rounded(value: float) -> float:
            return float(np.float32(value))

        call, shape = self._method.call, h.shape
        u = self._cast(call("add.Scalar_out", h, -noise.CENTRE, 1, out=h), _FLOAT)
        w, total, term = (self._method.new(_FLOAT, shape) for _ in range(3))
        call("mul.out", u, u, out=w)
        call("add.Scalar_out", w, rounded(-(noise.CENTRE**2)), 1, out=w)
        call("full.out", shape, rounded(noise.BASE), out=total)
        for step, weight in noise.TERMS:
            call("add.Scalar_out", w, rounded(step), 1, out=w)
            call("full.out", shape, rounded(weight), out=term)
            call("div.out", term, w, out=term)
            call("add.out", total, term, 1, out=total)
        call("mul.out", u, total, out=u)
        self._method.free(w, total, term)
        return u
