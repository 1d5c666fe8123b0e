"""Bytes to manifest. Nothing in them is trusted: each recipe is rebuilt through its checks.

Slot numbers follow schema.fbs. The code that flatc generates checks neither bounds nor sharing, so
it only writes.
"""

import math
from collections.abc import Callable

from inflaters import recipes
from inflaters.dtypes import BY_CODE, DType
from inflaters.layout import Layout
from inflaters.recipes import Op, Recipe
from inflaters.tensors import Quantization, TensorRecipe
from inflaters.units import MAX_AXES
from mobile_runtime.manifest.blob import Span, opened, read_span, recipe_steps
from mobile_runtime.manifest.model import (
    CheckId,
    CheckOptions,
    Expectation,
    Helper,
    Kind,
    Manifest,
    Method,
    RecordedOutput,
    StoredInputSpec,
    StoredSample,
    Value,
)
from mobile_runtime.support.fields import Fields
from mobile_runtime.support.limits import Limits

_NUMBERS = {Kind.BOOL: bool, Kind.INT: int, Kind.FLOAT: float}


def read_bundle(blob: bytes, where: str) -> Manifest:
    with opened(blob, where) as (payload, root):
        reader = _Reader(payload, where)
        methods = tuple(map(reader.method, root.children(1)))
        if len({method.name for method in methods}) != len(methods) or not methods:
            raise ValueError("its methods are missing or repeated")
        helpers = tuple(Helper(helper.text(0), helper.text(1)) for helper in root.children(2))
        return Manifest(methods, helpers, root.text(3), bool(root.number(4, "?")))


class _Reader:
    def __init__(self, payload: memoryview, where: str) -> None:
        self._reads: dict[Span, bytes] = {}
        self._payload, self._where = payload, where
        self._limits = Limits.current()

    def method(self, table: Fields) -> Method:
        names, types, info = (tuple(table.texts(slot)) for slot in (1, 2, 4))
        samples = tuple(map(self._sample, table.children(3)))
        opaque, stateful = (bool(table.number(slot, "?")) for slot in (5, 6))
        rows = [types, *(sample.arguments for sample in samples)]
        if any(len(row) != len(names) for row in rows) or opaque == bool(samples):
            raise ValueError("a sample does not fit its method")
        specs = tuple(
            StoredInputSpec(
                spec.text(0), spec.text(1), spec.numbers(2, "q"), spec.text(3), spec.numbers(4, "q")
            )
            for spec in table.children(7)
        )
        return Method(table.text(0), names, types, samples, info, opaque, stateful, specs)

    def _sample(self, table: Fields) -> StoredSample:
        name, note = (table.text(slot) if table.has(slot) else None for slot in (0, 1))
        stored = StoredSample(
            tuple(self._value(value, 1) for value in table.children(2)),
            name,
            note,
            _expectation(table.child(3)) if table.has(3) else None,
            _check_options(table.child(4)) if table.has(4) else CheckOptions(),
        )
        memory = sum(tensor.memory_bytes for tensor in stored.tensors())
        self._limits.check("sample_bytes", memory, self._where)
        return stored

    def _value(self, table: Fields, depth: int) -> Value:
        self._limits.check("depth", depth, self._where)
        kind = Kind(table.number(0, "B"))
        scalar: bool | int | float | str | None = None
        if kind in (Kind.STR, Kind.DEVICE, Kind.CUSTOM):
            scalar = table.text(4)
        elif kind in _NUMBERS:
            scalar = _NUMBERS[kind](table.number(3, "d" if kind is Kind.FLOAT else "q"))
        items = tuple(self._value(item, depth + 1) for item in table.children(6))
        container = kind in (Kind.TUPLE, Kind.LIST, Kind.DICT)
        if (
            (kind is Kind.TENSOR) != table.has(5)
            or (kind is Kind.DICT and len(items) % 2)
            or (not container and len(items) != (kind is Kind.CUSTOM))
        ):
            raise ValueError("a value is malformed")
        declared, tensor = table.text(1) or "Tensor", table.child(5) if table.has(5) else None
        return Value(
            kind,
            declared,
            table.text(2) or (declared if container else ""),
            scalar,
            self._tensor(tensor) if tensor else None,
            tensor.number(4) if tensor else 0,
            items,
            tuple(table.texts(7)),
        )

    def _tensor(self, table: Fields) -> TensorRecipe:
        shape, strides = table.numbers(1, "q"), table.numbers(2, "q")
        if (
            not len(strides) == len(shape) <= MAX_AXES
            or max((math.prod(size or 1 for size in shape), *strides)) >= 2**58
        ):
            raise ValueError("a tensor's sizes are malformed")
        layout = Layout(shape, strides)
        dtype, values = BY_CODE[table.number(0, "B")], self._recipe(table.numbers(3, "q"))
        if (
            min((0, *layout.shape, *layout.strides)) < 0
            or values.size not in (layout.span, math.prod(layout.stored_shape))
            or values.kind != dtype.plain
            or dtype.quantized != table.has(6)
        ):
            raise ValueError("a recipe does not fit its tensor")
        quantization = _quantization(table.child(6), layout) if table.has(6) else None
        return TensorRecipe(values, dtype, layout, quantization, table.text(5))

    def _recipe(self, words: tuple[int, ...]) -> Recipe:
        stack: list[Recipe] = []
        for code, dtype, shape, params in recipe_steps(words):
            op, kind = Op(code), BY_CODE[dtype]
            if op is Op.READ:
                step = self._read(kind, shape, *params)
            else:
                step = _rebuild(op, kind, shape, params, stack.pop)
            if (step.kind, step.shape) != (kind, shape):
                raise ValueError("a recipe's step has the wrong shape")
            stack.append(step)
        (recipe,) = stack
        return recipe

    def _read(self, kind: DType, shape: tuple[int, ...], start: int) -> Recipe:
        span = read_span(self._payload, kind.code, shape, start)
        if span not in self._reads:
            self._reads[span] = bytes(self._payload[slice(*span)])
        return Recipe(Op.READ, kind, shape, data=self._reads[span])


def _rebuild(
    op: Op, kind: DType, shape: tuple[int, ...], params: tuple[int, ...], pop: Callable[[], Recipe]
) -> Recipe:
    def inputs(count: int) -> list[Recipe]:
        return [pop() for _ in range(count)][::-1]

    match op:
        case Op.IOTA:
            return recipes.iota(shape[0], kind)
        case Op.RANDOM_BITS:
            return recipes.random_bits(shape, *params)
        case Op.RANDOM_NORMAL:
            return recipes.random_normal(shape, *params)
        case Op.VIEW:
            return recipes.view(pop(), shape, params[1:], params[0])
        case Op.CAST:
            return recipes.cast(pop(), kind)
        case Op.BITCAST:
            return recipes.bitcast(pop(), kind)
        case Op.CUMSUM:
            return recipes.cumsum(pop(), *params)
        case Op.SCATTER:
            return recipes.scatter(*inputs(3))
    x, y = inputs(2)
    match op:
        case Op.GATHER:
            return recipes.gather(x, y)
        case Op.REPEAT:
            return recipes.repeat(x, y, *shape)
        case Op.MATMUL:
            return recipes.matmul(x, y)
        case Op.CONCAT:
            return recipes.concat(x, y, *params)
    return recipes.elementwise(op, x, y)


def _check_options(table: Fields) -> CheckOptions:
    rtol, atol = (None if (x := table.number(slot, "d", -1)) < 0 else x for slot in (1, 2))
    return CheckOptions(bool(table.number(0, "?")), rtol, atol)


def _quantization(table: Fields, layout: Layout) -> Quantization:
    scales, points, axis = table.numbers(0, "d"), table.numbers(1, "d"), table.number(3, "i", -1)
    if not len(scales) == len(points) == (1 if axis < 0 else layout.shape[axis]) or not all(
        abs(point) < 2**63 for point in points
    ):
        raise ValueError("a tensor's quantization is malformed")
    whole = points if table.number(2, "?") else tuple(map(int, points))
    return Quantization(scales, whole, None if axis < 0 else axis)


def _expectation(table: Fields) -> Expectation:
    return Expectation(tuple(map(_output, table.children(0))), table.text(1))


def _output(table: Fields) -> RecordedOutput:
    where = table.text(0), table.text(1), table.numbers(2, "q")
    rtol, atol = table.number(5, "d"), table.number(6, "d")
    return RecordedOutput(*where, CheckId(table.number(3, "B")), table.data(4), rtol, atol)
