"""The primitives that recipes are made of.

A recipe is an expression that every evaluator turns into the same bits on every CPU. So there
are no logarithms, no cosines and no float sums, and integer arithmetic wraps around.
"""

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from inflaters import rans
from inflaters.dtypes import DType, as_dtype
from inflaters.errors import InvalidValueError
from inflaters.layout import contiguous_strides
from inflaters.units import MAX_AXES

__all__ = [
    "Recipe",
    "add",
    "bitcast",
    "bitwise_and",
    "broadcast",
    "cast",
    "concat",
    "cumsum",
    "divide",
    "gather",
    "iota",
    "less",
    "matmul",
    "maximum",
    "minimum",
    "multiply",
    "permute",
    "random_bits",
    "random_normal",
    "read",
    "remainder",
    "repeat",
    "reshape",
    "scatter",
    "shift_right",
    "view",
]

MAX_DEPTH = 128
_INTEGERS = frozenset({"uint8", "int8", "int16", "int32", "int64"})
_FLOATS = frozenset({"float32", "float64"})
_INDICES = frozenset({"int32", "int64"})


class Op(enum.IntEnum):
    """Files store these numbers: add to the end, and never renumber."""

    READ = 0
    IOTA = 1
    RANDOM_BITS = 2
    RANDOM_NORMAL = 3
    VIEW = 4
    CAST = 5
    BITCAST = 6
    ADD = 7
    MULTIPLY = 8
    DIVIDE = 9
    BITWISE_AND = 10
    SHIFT_RIGHT = 11
    REMAINDER = 12
    MINIMUM = 13
    MAXIMUM = 14
    LESS = 15
    CUMSUM = 16
    GATHER = 17
    REPEAT = 18
    SCATTER = 19
    MATMUL = 20
    CONCAT = 21
    DECODE = 22
    DECODE_RUNS = 23
    UNPREDICT = 24


# Only a .pte has these, from format 3 on.
LOOPS = frozenset({Op.DECODE, Op.DECODE_RUNS, Op.UNPREDICT})
ELEMENTWISE = {
    Op.ADD: _INTEGERS | _FLOATS,
    Op.MULTIPLY: _INTEGERS | _FLOATS,
    Op.DIVIDE: _FLOATS,
    Op.BITWISE_AND: _INTEGERS,
    Op.SHIFT_RIGHT: _INTEGERS,
    Op.REMAINDER: _INTEGERS,
    Op.MINIMUM: _INTEGERS | _FLOATS,
    Op.MAXIMUM: _INTEGERS | _FLOATS,
    Op.LESS: _INTEGERS | _FLOATS,
}


@dataclass(frozen=True)
class Recipe:
    """One primitive applied to other recipes. Only `shape`, `dtype` and `size` are public."""

    op: Op
    kind: DType
    shape: tuple[int, ...]
    inputs: tuple["Recipe", ...] = ()
    params: tuple[int, ...] = ()
    data: bytes = field(default=b"", repr=False)
    depth: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "depth", 1 + max((x.depth for x in self.inputs), default=0))
        _require(self.op, min(self.shape, default=0) >= 0, "sizes of zero or more")
        _require(self.op, len(self.shape) <= MAX_AXES, f"at most {MAX_AXES} axes")
        room = math.prod(size or 1 for size in self.shape)  # NumPy checks this, even if it is empty
        _require(self.op, room < 2**58, "sizes that memory could hold")
        _require(self.op, self.depth <= MAX_DEPTH, f"a recipe at most {MAX_DEPTH} steps deep")
        _require(self.op, not self.kind.quantized, "a dtype that is not quantized")

    @property
    def dtype(self) -> str:
        return self.kind.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Operand = Recipe | npt.ArrayLike


def steps(recipe: Recipe) -> Iterator[Recipe]:
    """Yield every step of `recipe`, with inputs before the steps that use them."""
    for source in recipe.inputs:
        yield from steps(source)
    yield recipe


def has_loops(recipe: Recipe) -> bool:
    return any(step.op in LOOPS for step in steps(recipe))


def blobs(recipe: Recipe) -> list[bytes]:
    """Return the distinct byte strings that `recipe` reads."""
    return list(dict.fromkeys(step.data for step in steps(recipe) if step.op is Op.READ))


def _require(op: Op, holds: bool, what: str) -> None:
    if not holds:
        raise InvalidValueError(f"The primitive {op.name.lower()} needs {what}.")


def read(values: npt.ArrayLike, dtype: object = None) -> Recipe:
    """Store `values` in the payload. With `dtype`, they are converted first."""
    array = np.asarray(values)
    kind = as_dtype(array.dtype if dtype is None else dtype)
    _require(Op.READ, kind.native or array.dtype == kind.holder, "a dtype that NumPy has")
    return Recipe(Op.READ, kind, array.shape, data=np.asarray(array, kind.holder).tobytes())


def iota(count: int, dtype: object = "int64") -> Recipe:
    """Count from 0 to `count` - 1, as int32 or int64."""
    kind = as_dtype(dtype)
    _require(Op.IOTA, kind.name in _INDICES, "int32 or int64")
    return Recipe(Op.IOTA, kind, (count,))


def random_bits(shape: Sequence[int], seed: int) -> Recipe:
    """Draw uniform int32 values from 0 to 2**31 - 1."""
    return Recipe(Op.RANDOM_BITS, as_dtype("int32"), tuple(shape), params=(seed,))


def random_normal(shape: Sequence[int], seed: int) -> Recipe:
    """Draw standard normal float32 values."""
    return Recipe(Op.RANDOM_NORMAL, as_dtype("float32"), tuple(shape), params=(seed,))


def view(x: Recipe, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Recipe:
    """Take a strided window on the elements of `x`, which are counted in row-major order."""
    _require(Op.VIEW, len(shape) == len(strides), "one stride for each size")
    _require(Op.VIEW, min((offset, *strides)) >= 0, "strides and an offset of zero or more")
    _require(Op.VIEW, max((offset, *strides)) < 2**58, "strides that memory could hold")
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    _require(Op.VIEW, 0 in shape or last < x.size, "a window inside its input")
    if is_reshape(x):
        x = x.inputs[0]
    return Recipe(Op.VIEW, x.kind, tuple(shape), (x,), (int(offset), *map(int, strides)))


def is_reshape(x: Recipe) -> bool:
    """Whether `x` is a view that keeps all of its input's elements, in their order."""
    if x.op is not Op.VIEW or x.params[0] or x.size != x.inputs[0].size:
        return False
    strides = zip(x.shape, x.params[1:], contiguous_strides(x.shape), strict=True)
    return all(size == 1 or has == needs for size, has, needs in strides)


def reshape(x: Recipe, shape: Sequence[int]) -> Recipe:
    """Give the elements of `x` another shape."""
    _require(Op.VIEW, math.prod(shape) == x.size, "a shape with as many elements as its input")
    if tuple(shape) == x.shape:
        return x
    if x.op in (Op.READ, Op.RANDOM_BITS, Op.RANDOM_NORMAL):
        return Recipe(x.op, x.kind, tuple(shape), (), x.params, x.data)
    return view(x, shape, contiguous_strides(shape))


def permute(x: Recipe, axes: Sequence[int]) -> Recipe:
    """Put the axes of `x` in another order."""
    _require(Op.VIEW, sorted(axes) == list(range(len(x.shape))), "each axis once")
    strides = contiguous_strides(x.shape)
    return view(x, [x.shape[axis] for axis in axes], [strides[axis] for axis in axes])


def broadcast(x: Recipe, shape: Sequence[int]) -> Recipe:
    """Repeat `x` along its axes of size 1, and along new leading axes."""
    if tuple(shape) == x.shape:
        return x
    _require(Op.VIEW, _joint_shape(x.shape, shape) == tuple(shape), "a shape to broadcast to")
    sizes = (1,) * (len(shape) - len(x.shape)) + x.shape
    strides = zip(sizes, contiguous_strides(sizes), strict=True)
    return view(x, shape, [0 if size == 1 else step for size, step in strides])


def _joint_shape(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(tuple(first), tuple(second))
    except ValueError:
        return None


def cast(x: Recipe, dtype: object) -> Recipe:
    """Convert values. Floats round to the nearest float, and towards zero to integers."""
    kind = as_dtype(dtype)
    if kind == x.kind:
        return x
    halves = {"float16", "bfloat16"}
    if kind.name in halves and x.dtype != "float32":
        x = cast(x, "float32")  # torch rounds twice, so every evaluator must
    known = _INTEGERS | _FLOATS | halves | {"bool"}
    _require(Op.CAST, {x.dtype, kind.name} <= known, f"dtypes among {', '.join(sorted(known))}")
    return Recipe(Op.CAST, kind, x.shape, (x,))


def bitcast(x: Recipe, dtype: object) -> Recipe:
    """Read the little-endian bytes of `x` as `dtype`. A new element size makes the result flat."""
    kind = as_dtype(dtype)
    if kind == x.kind:
        return x
    count, rest = divmod(x.size * x.kind.size, kind.size)
    _require(Op.BITCAST, rest == 0, "a whole number of elements")
    return Recipe(Op.BITCAST, kind, x.shape if kind.size == x.kind.size else (count,), (x,))


def elementwise(op: Op, x: Recipe, y: Operand) -> Recipe:
    if not isinstance(y, Recipe):
        y = read(y, x.dtype)
    allowed = ELEMENTWISE[op]
    _require(op, x.dtype == y.dtype, f"two inputs of one dtype, not {x.dtype} and {y.dtype}")
    _require(op, x.dtype in allowed, f"a dtype among {', '.join(sorted(allowed))}")
    shape = _joint_shape(x.shape, y.shape)
    _require(op, shape is not None, f"shapes that broadcast, not {x.shape} and {y.shape}")
    return Recipe(op, x.kind, shape or (), (x, y))


def add(x: Recipe, y: Operand) -> Recipe:
    """Compute x + y. In all arithmetic, `y` may be a number or an array, and shapes broadcast."""
    return elementwise(Op.ADD, x, y)


def multiply(x: Recipe, y: Operand) -> Recipe:
    """Compute x * y."""
    return elementwise(Op.MULTIPLY, x, y)


def divide(x: Recipe, y: Operand) -> Recipe:
    """Compute x / y, for floats."""
    return elementwise(Op.DIVIDE, x, y)


def bitwise_and(x: Recipe, y: Operand) -> Recipe:
    """Compute x & y."""
    return elementwise(Op.BITWISE_AND, x, y)


def shift_right(x: Recipe, y: Operand) -> Recipe:
    """Compute x >> y, keeping the sign."""
    return elementwise(Op.SHIFT_RIGHT, x, y)


def remainder(x: Recipe, y: Operand) -> Recipe:
    """Compute x % y, for integers x >= 0 and y > 0."""
    return elementwise(Op.REMAINDER, x, y)


def minimum(x: Recipe, y: Operand) -> Recipe:
    """Take the smaller of x and y, element by element."""
    return elementwise(Op.MINIMUM, x, y)


def maximum(x: Recipe, y: Operand) -> Recipe:
    """Take the larger of x and y, element by element."""
    return elementwise(Op.MAXIMUM, x, y)


def less(x: Recipe, y: Operand) -> Recipe:
    """Give 1 where x < y and 0 elsewhere, in the dtype of x."""
    return elementwise(Op.LESS, x, y)


def cumsum(x: Recipe, axis: int) -> Recipe:
    """Compute running sums of integers along `axis`."""
    _require(Op.CUMSUM, x.dtype in _INTEGERS, "integers")
    _require(Op.CUMSUM, -len(x.shape) <= axis < len(x.shape), "an axis of its input")
    return Recipe(Op.CUMSUM, x.kind, x.shape, (x,), (axis % len(x.shape),))


def _movable(op: Op, x: Recipe) -> None:
    # Old runtimes lack the indexing kernels for other dtypes.
    _require(op, x.dtype in _INTEGERS | _FLOATS, "integers, float32 or float64; bitcast others")


def gather(table: Recipe, index: Recipe) -> Recipe:
    """Pick rows of `table` by an int32 or int64 index, as `table[index]` does."""
    _movable(Op.GATHER, table)
    _require(Op.GATHER, bool(table.shape), "a table with rows")
    _require(Op.GATHER, index.dtype in _INDICES, "an int32 or int64 index")
    return Recipe(Op.GATHER, table.kind, index.shape + table.shape[1:], (table, index))


def repeat(values: Recipe, counts: Recipe, total: int) -> Recipe:
    """Repeat each of the flat `values` by its int64 count. The counts add up to `total`."""
    _movable(Op.REPEAT, values)
    _require(Op.REPEAT, counts.dtype == "int64", "int64 counts")
    _require(Op.REPEAT, values.shape == counts.shape == (values.size,), "two flat, equal shapes")
    return Recipe(Op.REPEAT, values.kind, (total,), (values, counts))


def scatter(base: Recipe, index: Recipe, values: Recipe) -> Recipe:
    """Write `values` into a copy of the flat `base`, at the distinct int64 positions `index`."""
    _movable(Op.SCATTER, base)
    _require(Op.SCATTER, index.dtype == "int64", "an int64 index")
    _require(Op.SCATTER, base.dtype == values.dtype, "a base and values of one dtype")
    flat = len(base.shape) == 1 and index.shape == values.shape == (index.size,)
    _require(Op.SCATTER, flat, "flat inputs, and one value for each position")
    return Recipe(Op.SCATTER, base.kind, base.shape, (base, index, values))


def matmul(x: Recipe, y: Recipe) -> Recipe:
    """Multiply two int32 matrices."""
    _require(Op.MATMUL, x.dtype == y.dtype == "int32", "int32 inputs")
    fits = len(x.shape) == len(y.shape) == 2 and x.shape[1] == y.shape[0]
    _require(Op.MATMUL, fits, "matrices of n by k and k by m")
    return Recipe(Op.MATMUL, x.kind, (x.shape[0], y.shape[1]), (x, y))


def concat(x: Recipe, y: Recipe, axis: int = 0) -> Recipe:
    """Join `x` and then `y` along `axis`."""
    _movable(Op.CONCAT, x)
    _require(Op.CONCAT, x.dtype == y.dtype, "two inputs of one dtype")
    _require(Op.CONCAT, 0 <= axis < len(x.shape) == len(y.shape), "an axis of both inputs")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    _require(Op.CONCAT, y.shape == (*before, y.shape[axis], *after), "equal sizes on other axes")
    shape = (*before, x.shape[axis] + y.shape[axis], *after)
    return Recipe(Op.CONCAT, x.kind, shape, (x, y), (axis,))


def decode(
    entries: Recipe, symbols: Recipe, words: Recipe, states: Recipe, *, shape: Sequence[int]
) -> Recipe:
    """Decode the parts of a `rans.Code`."""
    parts = entries, symbols, words, states
    _require(Op.DECODE, all(x.shape == (x.size,) and x.size for x in parts), "flat, filled inputs")
    kinds = entries.dtype == words.dtype == "int16" and states.dtype == "int32"
    _require(Op.DECODE, kinds, "int16 entries and words, and int32 states")
    _require(Op.DECODE, symbols.dtype in _INTEGERS, "integer symbols")
    fits = entries.size == symbols.size <= rans.CONTEXTS * rans.SLOTS
    _require(Op.DECODE, fits, "one symbol for each entry, and no more entries than slots")
    recipe = Recipe(Op.DECODE, symbols.kind, tuple(shape), parts)
    enough = rans.least_lanes(recipe.size) <= states.size <= recipe.size
    _require(Op.DECODE, enough, "a number of lanes that suits its size")
    return recipe


def decode_runs(*parts: Recipe, shape: Sequence[int], steps: int, summed: int) -> Recipe:
    """As `decode`, for symbols that may stand for several zeros. See `rans.decode_runs`."""
    plain = decode(*parts, shape=shape)
    _require(Op.DECODE_RUNS, plain.dtype == "int16", "int16 symbols")
    fits = 0 < steps <= rans.most_steps(plain.size, parts[-1].size) and 0 < summed <= plain.size
    _require(Op.DECODE_RUNS, fits, "numbers of steps and of sums that suit its size")
    return Recipe(Op.DECODE_RUNS, plain.kind, plain.shape, parts, (steps, summed))


def is_predictable(height: int, width: int) -> bool:
    """A taller image would need too much memory, and a wider one too many steps."""
    return 0 < height <= 2 * width <= 32 * height


def unpredict(errors: Recipe) -> Recipe:
    """Add to each element what its left, upper and upper left results predict for it."""
    _require(Op.UNPREDICT, errors.dtype == "int8" and len(errors.shape) == 4, "int8 with four axes")
    fits = errors.size > 0 and is_predictable(*errors.shape[1:3])
    _require(Op.UNPREDICT, fits, "an image that is neither empty nor a thin strip")
    return Recipe(Op.UNPREDICT, errors.kind, errors.shape, (errors,))
