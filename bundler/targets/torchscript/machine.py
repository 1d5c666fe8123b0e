"""Recipes as routines for a tiny stack machine, and that machine as TorchScript.

The code holds each instruction that a bundle uses once, and everything else is numbers in the
payload. So a thousand samples cost no more code than one, and `torch.jit.freeze` finds nothing
to fold.

Arithmetic is done in place, one operation at a time. That keeps memory low, and leaves the JIT
nothing to fuse into a multiply-add, which would round differently.
"""

from collections.abc import Iterable

import numpy as np

from inflaters import noise, recipes
from inflaters.layout import Layout
from inflaters.recipes import ELEMENTWISE, Op, Recipe
from inflaters.tensors import TensorRecipe
from mobile_runtime.manifest import Payload

# Instructions that finish a tensor, beside each Op.
PLACE, PER_TENSOR, PER_CHANNEL, PER_CHANNEL_STRIDED = range(32, 36)

_NOISE = f"""\
s.append(torch.empty(a[1:2], dtype=a[0]))
n = 0
for u in s[-1].split({noise.CHUNK}):
  h = torch.arange(n, n + u.numel(), dtype=3)
  n += {noise.CHUNK}
  for k in a[2:]:
    h.add_(k).mul_({noise.MULTIPLIER}).bitwise_xor_(h >> {noise.SHIFT})
"""
_NORMAL = f"""\
  h = u.copy_(h.add_({-noise.CENTRE}))
  h = (h * h).add_({-(noise.CENTRE**2)})
  x = torch.full_like(u, {noise.BASE})
  for t in c.split(2):
    x.addcdiv_(t[1], h.add_(t[0]))
  u.mul_(x)"""

# p is the payload, s the stack of tensors, and a the instruction's numbers.
_CODE: dict[int, str] = {
    Op.READ: "s.append(torch.view_copy(p[a[0]:a[1]], dtype=a[2]))",
    Op.IOTA: "s.append(torch.arange(a[0], dtype=a[1]))",
    Op.RANDOM_BITS: _NOISE + "  u.copy_(h)",
    Op.RANDOM_NORMAL: "c = s.pop()\n" + _NOISE + _NORMAL,
    Op.VIEW: "s.append(s.pop().as_strided(a[1::2], a[2::2], a[0]))",
    Op.CAST: "s.append(torch.empty(s[-1].size(), dtype=a[0]).copy_(s.pop()))",
    Op.BITCAST: "s.append(torch.view_copy(s.pop().flatten(), dtype=a[0]))",
    Op.ADD: "s[-2].add_(s.pop())",
    Op.MULTIPLY: "s[-2].mul_(s.pop())",
    Op.DIVIDE: "s[-2].true_divide_(s.pop())",  # what div_ means depends on the file's version
    Op.BITWISE_AND: "s[-2].bitwise_and_(s.pop())",
    Op.SHIFT_RIGHT: "s[-2].bitwise_right_shift_(s.pop())",
    Op.REMAINDER: "s[-2].remainder_(s.pop())",
    Op.MINIMUM: "s[-2].clamp_max_(s.pop())",
    Op.MAXIMUM: "s[-2].clamp_min_(s.pop())",
    Op.LESS: "s[-2].lt_(s.pop())",
    Op.CUMSUM: "s[-1].cumsum_(a[0], dtype=a[1])",
    Op.GATHER: "s.append(s.pop(-2).index_select(0, s.pop()))",
    Op.REPEAT: "s.append(s.pop(-2).repeat_interleave(s.pop()))",
    Op.SCATTER: "s[-3].index_copy_(0, s.pop(-2), s.pop())",
    Op.MATMUL: "s.append(s.pop(-2).mm(s.pop()))",
    Op.CONCAT: "s.append(torch.cat([s.pop(-2), s.pop()], a[0]).contiguous())",
    PLACE: (
        "x = torch.zeros(a[:1], dtype=s[-1].dtype)\n"
        "x.as_strided(a[1::2], a[2::2], 0).copy_(s.pop())\n"
        "s.append(x)"
    ),
    PER_TENSOR: (
        "s.append(torch._make_per_tensor_quantized_tensor(s.pop(-2), float(s.pop()), a[0]))"
    ),
    PER_CHANNEL: (
        "s.append(torch._make_per_channel_quantized_tensor(s.pop(-3), s.pop(-2), s.pop(), a[0]))"
    ),
    # as_strided refuses per-channel tensors, so the strides are set together with the storage.
    PER_CHANNEL_STRIDED: (
        "x = s.pop(-3)\n"
        "u = x.as_strided(a[1::2], a[2::2], 0)\n"
        "u = torch._make_per_channel_quantized_tensor(u, s.pop(-2), s.pop(), a[0])\n"
        "s.append(u.set_(x, 0, a[1::2], a[2::2]))"
    ),
}


def code_bytes(op: Op) -> int:
    """About what a method grows by, as deflated source and bytecode, when it first uses `op`."""
    return 0 if op in (Op.READ, Op.VIEW) else 60 + len(_CODE[op])


def machine_source(instructions: Iterable[int]) -> list[str]:
    """Lines that run the routine in the list `w`, and leave its tensors in the list `s`."""
    lines = ["for _ in range(w.pop()):", "  o = w.pop()", "  a: List[int] = []"]
    lines += ["  for _ in range(w.pop()):", "    a.append(w.pop())"]
    for instruction in sorted(instructions):
        lines.append(f"  if o == {int(instruction)}:")
        lines += [f"    {line}" for line in _CODE[instruction].splitlines()]
    return lines


def _pairs(shape: Iterable[int], strides: Iterable[int]) -> list[int]:
    return [number for pair in zip(shape, strides, strict=True) for number in pair]


class Routine:
    """The instructions for one sample, each with its numbers."""

    def __init__(self, payload: Payload) -> None:
        self.instructions: list[tuple[int, tuple[int, ...]]] = []
        self._payload = payload

    def _emit(self, instruction: int, *numbers: int) -> None:
        self.instructions.append((instruction, numbers))

    def row(self, rest: list[int]) -> list[int]:
        """The routine after `rest`, laid out to be taken from the end of the list."""
        words = list(rest)
        for instruction, numbers in reversed(self.instructions):
            words += [*reversed(numbers), len(numbers), instruction]
        return [*words, len(self.instructions)]

    def push(self, tensor: TensorRecipe) -> None:
        layout, quantization = tensor.layout, tensor.quantization
        if tensor.values.size == layout.span:
            held = Layout.of(self._dense(tensor.values))
        else:
            core = layout.core
            self._shaped(recipes.reshape(tensor.values, core.shape))
            self._emit(PLACE, layout.span, *_pairs(core.shape, core.strides))
            held = Layout.of((layout.span,))
        if quantization and quantization.axis is not None:
            pairs, plain = _pairs(layout.shape, layout.strides), layout == Layout.of(layout.shape)
            if plain:
                self._emit(Op.VIEW, 0, *pairs)
            for part in quantization.arrays:
                self._dense(recipes.read(part))
            self._emit(PER_CHANNEL if plain else PER_CHANNEL_STRIDED, quantization.axis, *pairs)
            return
        if quantization:
            self._dense(recipes.read(np.float64(quantization.scales[0])))
            self._emit(PER_TENSOR, int(quantization.zero_points[0]))
        if held != layout or not layout.size or (quantization and len(layout.shape) > 1):
            self._emit(Op.VIEW, 0, *_pairs(layout.shape, layout.strides))

    def push_float(self, value: float) -> None:
        self._dense(recipes.read(np.float64(value)))

    def _shaped(self, x: Recipe) -> None:
        """Push `x` in its own shape, to be read only."""
        if x.op is Op.VIEW:
            self._dense(x.inputs[0])
            self._emit(Op.VIEW, x.params[0], *_pairs(x.shape, x.params[1:]))
        else:
            self._writable(x)

    def _writable(self, x: Recipe) -> None:
        """Push `x` in its own shape, contiguous and in memory of its own."""
        if self._dense(x) != x.shape:
            self._emit(Op.VIEW, 0, *_pairs(x.shape, Layout.of(x.shape).strides))

    def _dense(self, x: Recipe) -> tuple[int, ...]:
        """Push the elements of `x`, contiguous and in memory of their own. Returns the shape."""
        if not x.size and x.op is not Op.READ:
            return self._dense(Recipe(Op.READ, x.kind, (0,)))
        if recipes.is_reshape(x):
            return self._dense(x.inputs[0])
        if x.op in ELEMENTWISE:
            return self._arithmetic(x)
        match x.op:
            case Op.READ:
                start = self._payload.offset_of(x)
                self._emit(x.op, start, start + len(x.data), x.kind.code)
            case Op.IOTA:
                self._emit(x.op, x.size, x.kind.code)
            case Op.RANDOM_BITS | Op.RANDOM_NORMAL:
                if x.op is Op.RANDOM_NORMAL:
                    self._dense(recipes.read(noise.TERMS, "float32"))
                self._emit(x.op, x.kind.code, x.size, *noise.keys(x.params[0]))
            case Op.BITCAST:
                self._dense(x.inputs[0])
                self._emit(x.op, x.kind.code)
            case Op.CAST if x.inputs[0].op is not Op.VIEW:
                shape = self._dense(x.inputs[0])
                self._emit(x.op, x.kind.code)
                return shape
            case Op.CAST | Op.VIEW:  # a cast copies, and so makes any view contiguous
                self._shaped(x.inputs[0] if x.op is Op.CAST else x)
                self._emit(Op.CAST, x.kind.code)
                return x.shape
            case Op.CUMSUM:
                self._writable(x.inputs[0])
                self._emit(x.op, x.params[0], x.kind.code)
                return x.shape
            case Op.GATHER:
                table, index = x.inputs
                self._writable(table)
                self._writable(recipes.reshape(index, (index.size,)))
                self._emit(x.op)
                return (index.size, *table.shape[1:])
            case _:
                for source in x.inputs:
                    self._writable(source)
                self._emit(x.op, *x.params)
                return x.shape
        return (x.size,)

    def _arithmetic(self, x: Recipe) -> tuple[int, ...]:
        left, right = x.inputs
        if x.op in (Op.ADD, Op.MULTIPLY, Op.BITWISE_AND) and left.size < right.size:
            left, right = right, left
        left = recipes.broadcast(left, x.shape)
        if right.size == 1 and x.shape:
            shape = self._dense(left)
            if len(self._dense(right)) > len(shape):
                self._emit(Op.VIEW, 0)
        else:
            shape = x.shape
            self._writable(left)
            self._shaped(right)
        self._emit(x.op)
        return shape
