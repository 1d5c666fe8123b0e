"""The self-test's checks for TorchScript: a program stored as numbers, and its interpreter.

As with the accessors, the code holds each instruction once, however many samples there are.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from inflaters.dtypes import as_dtype
from mobile_runtime.manifest import JUDGE, Payload
from mobile_runtime.selftest import Buffer, Instruction, Op, Program, Slice, constant

_READ, _ZEROS, _VIEW, _INPUT = range(-4, 0)  # instructions that make the tensors, beside each Op
_WORD = as_dtype("int32")
_OPERATION_WORDS = 6

# p is the payload, y the outputs, r the program's tensors, and a the instruction's numbers.
_SET_UP: dict[int, str] = {
    _READ: "r.append(torch.view_copy(p[a[0]:a[1]], dtype=a[2]))",
    _ZEROS: "r.append(torch.zeros(a[1:], dtype=a[0]))",
    _VIEW: "r.append(r[a[0]][a[1]:a[2]].reshape(a[3:]))",
    _INPUT: (
        "x = y.pop(0).detach()\n"
        "if x.size() == a[2:]:\n"
        "  if x.dtype == a[1]:\n"
        "    r[a[0]].add_(x)\n"  # to zeros; unlike copy_, it takes a sparse tensor
        "    missing -= 1"
    ),
}
# Each makes a value for the tensor t out of x, z and a[3], which is a number or a third tensor.
_VALUES: dict[int, str] = {
    Op.COUNT: "torch.arange(t.numel())",
    Op.ADD: "x + z * r[a[3]]",
    Op.MULTIPLY: "x * z",
    Op.DIVIDE: "x.true_divide(z)",  # what div means depends on the file's version
    Op.FLOOR_DIVIDE: "x.floor_divide(z)",
    Op.REMAINDER: "x.remainder(z)",
    Op.SHIFT_RIGHT: "x >> a[3]",
    Op.XOR: "x.bitwise_xor(z)",
    Op.LESS: "x.lt(z)",
    Op.LESS_EQUAL: "x.le(z)",
    Op.WHERE: "torch.where(x, z.to(t.dtype), r[a[3]].to(t.dtype))",  # 1.11 promotes neither
    Op.MAXIMUM: "x.maximum(z)",
    Op.ABS: "x.abs()",
    Op.SQRT: "x.sqrt()",
    Op.SUM: "x.sum(a[3:], True)",
    Op.AMAX: "x.amax(a[3:], True)",
    Op.ARGMAX: "x.argmax(a[3], True)",
    Op.CUMSUM: "x.cumsum_(0, dtype=x.dtype)",
    Op.GATHER: "x.index_select(0, z)",
    Op.ADD_AT: "t.index_add_(0, x, z)",
    Op.FILL_AT: "t.index_fill_(0, x, float(z))",
}
_OPERATIONS = {op: f"x = {value}" for op, value in _VALUES.items()}
_OPERATIONS[Op.REPEAT] = "x = t\nif int(t[0]) == 0:\n  n -= a[3]"


def judge_source(attribute: str, instructions: Iterable[int]) -> list[str]:
    """Return the source of the method that runs a stored program on outputs, to score them."""
    used = sorted(instructions)

    def cases(table: dict[int, str], indent: str) -> list[str]:
        return [
            f"{indent}{line}"
            for op in used
            if op in table
            for line in (f"if o == {int(op)}:", *(f"  {x}" for x in table[op].splitlines()))
        ]

    return [
        f"def {JUDGE}(self, y: List[Tensor], start: int, end: int) -> float:",
        f"  p = self.{attribute}",
        f"  self.{attribute} = p",  # or freezing would turn the payload into constants
        f"  w: List[int] = torch.view_copy(p[start:end], dtype={_WORD.code}).to(4).tolist()",
        "  r: List[Tensor] = []",
        "  missing = len(y)",
        "  n = 1",
        "  for _ in range(w[0]):",
        "    o = w[n + 1]",
        "    a = w[n + 2:n + w[n]]",
        "    n += w[n]",
        *cases(_SET_UP, "    "),
        "    if o > -1:",
        "      t = r[a[0]]",
        "      x = r[a[1]]",
        "      z = r[a[2]]",
        *cases(_OPERATIONS, "      "),
        "      t.copy_(x)",
        "  score = inf",
        "  if missing == 0:",
        "    score = float(r[0])",
        "  return score",
    ]


class Encoded:
    """One program in the payload: how many steps it takes, and then each instruction.

    An instruction is its length in words, its code, and its numbers.
    """

    def __init__(
        self, program: Program, forms: Sequence[tuple[int, Sequence[int]]], payload: Payload
    ) -> None:
        """`forms` has the dtype code and the shape that each output must have."""
        self._payload, self._registers = payload, dict[Buffer | Slice, int]()
        self._parameters: dict[tuple[float, str], Slice] = {}
        self._set_up: list[tuple[int, ...]] = []
        self._register(program.result)
        for view, (dtype, shape) in zip(program.inputs, forms, strict=True):
            self._set_up.append((_INPUT, self._register(view), dtype, *shape))
        body = list(map(self._encoded, program.code))
        steps = len(self._set_up) + sum(instruction.turns for instruction in program.code)
        self.instructions = {row[0] for row in (*self._set_up, *body)}
        words = [steps, *(word for row in (*self._set_up, *body) for word in (len(row) + 1, *row))]
        self.start = payload.add(np.array(words, _WORD.holder).tobytes(), _WORD.size)
        self.end = self.start + len(words) * _WORD.size

    def _encoded(self, instruction: Instruction) -> tuple[int, ...]:
        op, out, p = instruction.op, instruction.out, instruction.parameter
        inputs = list(instruction.inputs)
        if op in (Op.FILL, Op.ADD, Op.FILL_AT):  # a float is no word, and so becomes a tensor
            inputs.append(self._parameters.setdefault((p, out.dtype), constant(p, out.dtype)))
            p = 0
        elif op is Op.REPEAT:
            p = (p + 1) * _OPERATION_WORDS
        numbers = [self._register(out), 0, 0, int(p)]
        numbers[1 : len(inputs) + 1] = map(self._register, inputs)
        return op, *numbers

    def _register(self, view: Slice) -> int:
        """Return a tensor's register, and add an instruction to create it if it is new."""
        buffer, kind = view.buffer, as_dtype(view.dtype)
        if buffer not in self._registers:
            if buffer.data is None:
                self._make(buffer, _ZEROS, kind.code, buffer.size)
            else:
                start = self._payload.add(buffer.data.tobytes(), kind.size)
                self._make(buffer, _READ, start, start + buffer.data.nbytes, kind.code)
        if view.shape == (buffer.size,):
            return self._registers[buffer]
        if view not in self._registers:
            stretch = view.offset, view.offset + view.size
            self._make(view, _VIEW, self._registers[buffer], *stretch, *view.shape)
        return self._registers[view]

    def _make(self, tensor: Buffer | Slice, *instruction: int) -> None:
        self._registers[tensor] = len(self._registers)
        self._set_up.append(instruction)
