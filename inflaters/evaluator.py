"""The NumPy evaluator: the reference that every other evaluator must match, bit for bit.

It refuses whatever CPUs do not agree on, so a recipe that passes here is safe to ship.
"""

from collections.abc import Callable

import numpy as np

from inflaters import noise, prediction, rans
from inflaters.dtypes import Array, numbers, to_bfloat16
from inflaters.errors import InvalidValueError
from inflaters.layout import strided
from inflaters.recipes import Op, Recipe

_ARITHMETIC: dict[Op, Callable[[Array, Array], Array]] = {
    Op.ADD: np.add,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.BITWISE_AND: np.bitwise_and,
    Op.SHIFT_RIGHT: np.right_shift,
    Op.REMAINDER: np.remainder,
    Op.MINIMUM: np.minimum,
    Op.MAXIMUM: np.maximum,
    Op.LESS: np.less,
}


def evaluate(recipe: Recipe) -> Array:
    """Return the recipe's values as `DType.holder`, possibly in a read-only view."""
    inputs = [evaluate(source) for source in recipe.inputs]
    with np.errstate(all="ignore"):
        return np.asarray(_apply(recipe, inputs), recipe.kind.holder).reshape(recipe.shape)


def same_bits(first: Array, second: Array) -> bool:
    """Compare two arrays bit by bit, so that -0.0 differs from 0.0 and a NaN equals itself."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.dtype.kind == "c":
        return same_bits(first.real, second.real) and same_bits(first.imag, second.imag)
    bits = f"u{first.itemsize}"
    return bool(np.array_equal(first.view(bits), second.view(bits)))


def _require(step: Recipe, holds: object, what: str) -> None:
    if not holds:
        raise InvalidValueError(
            f"The primitive {step.op.name.lower()} needs {what}, or devices would disagree."
        )


def _within(array: Array, low: float, high: float) -> bool:
    return not array.size or low <= array.min().item() <= array.max().item() <= high


def _apply(step: Recipe, inputs: list[Array]) -> Array:
    holder = step.kind.holder
    match step.op:
        case Op.READ:
            return np.frombuffer(step.data, holder)
        case Op.IOTA:
            return np.arange(step.size, dtype=holder)
        case Op.RANDOM_BITS:
            return noise.bits(step.size, step.params[0])
        case Op.RANDOM_NORMAL:
            return noise.normal(step.size, step.params[0])
        case Op.VIEW:
            offset, *strides = step.params
            return strided(inputs[0].reshape(-1)[offset:], step.shape, strides)
        case Op.CAST:
            return _cast(step, numbers(inputs[0], step.inputs[0].kind))
        case Op.BITCAST:
            return np.ascontiguousarray(inputs[0]).reshape(-1).view(np.uint8).view(holder)
        case Op.CUMSUM:
            return np.cumsum(inputs[0], step.params[0], holder)
        case Op.GATHER:
            table, index = inputs
            _require(step, _within(index, 0, len(table) - 1), "an index inside its table")
            # take is the quicker, but first copies a table that is a view.
            return np.take(table, index, axis=0) if table.flags.c_contiguous else table[index]
        case Op.REPEAT:
            values, counts = inputs
            adds_up = _within(counts, 0, step.size) and counts.sum() == step.size
            _require(step, adds_up, "counts that add up to its total")
            return np.repeat(values, counts)
        case Op.SCATTER:
            base, index, values = inputs
            _require(step, _within(index, 0, len(base) - 1), "positions inside its base")
            _require(step, np.diff(np.sort(index)).all(), "distinct positions")
            result = base.copy()
            result[index] = values
            return result
        case Op.MATMUL:
            return np.asarray(inputs[0] @ inputs[1])
        case Op.CONCAT:
            return np.concatenate(inputs, step.params[0])
        case Op.DECODE:
            return rans.decode(rans.Code(*inputs), step.size)
        case Op.DECODE_RUNS:
            return rans.decode_runs(rans.Code(*inputs), step.size, *step.params)
        case Op.UNPREDICT:
            return prediction.restored(inputs[0])
        case _:
            return _arithmetic(step, *inputs)


def _cast(step: Recipe, source: Array) -> Array:
    if source.dtype.kind == "f":
        _require(step, not np.isnan(source).any(), "values that are not NaN")
        if step.kind.integer:
            limits = np.iinfo(step.kind.holder)
            _require(step, _within(np.trunc(source), limits.min, limits.max), "values that fit")
    return to_bfloat16(source) if step.dtype == "bfloat16" else source.astype(step.kind.holder)


def _arithmetic(step: Recipe, x: Array, y: Array) -> Array:
    if step.op is Op.SHIFT_RIGHT:
        _require(step, _within(y, 0, 8 * y.itemsize - 1), "a shift shorter than its dtype")
    if step.op is Op.REMAINDER:
        _require(step, _within(x, 0, np.inf) and _within(y, 1, np.inf), "x >= 0 and y > 0")
    result = _ARITHMETIC[step.op](x, y)
    if result.dtype.kind == "f":
        _require(step, not np.isnan(result).any(), "results that are not NaN")
    return result
