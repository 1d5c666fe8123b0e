"""Bytes to manifest. Nothing in them is trusted: each recipe is rebuilt through its checks."""

import math
import struct
from collections.abc import Callable
from typing import Any

from inflaters import recipes
from inflaters.dtypes import BY_CODE, DType
from inflaters.layout import Layout
from inflaters.recipes import Op, Recipe
from inflaters.tensors import Quantization, TensorRecipe
from mobile_runtime.limits import Limits
from mobile_runtime.manifest import schema_generated as schema
from mobile_runtime.manifest.blob import Span, opened, read_span, recipe_steps
from mobile_runtime.manifest.model import (
    Check,
    Expectation,
    Helper,
    Kind,
    Manifest,
    Method,
    Output,
    Spec,
    StoredSample,
    Value,
    Wish,
)


def read_bundle(blob: bytes, where: str) -> Manifest:
    with opened(blob, where) as (payload, data):
        return _Reader(payload, where).manifest(schema.ManifestT.InitFromPackedBuf(data))


def _text(data: bytes | None) -> str:
    return (data or b"").decode()


def _texts(items: list[bytes] | None) -> tuple[str, ...]:
    return tuple(map(_text, items or ()))


def _numbers(array: Any) -> tuple[Any, ...]:
    return () if array is None else tuple(array.tolist())


class _Reader:
    def __init__(self, payload: memoryview, where: str) -> None:
        self._reads: dict[Span, bytes] = {}
        self._payload, self._where = payload, where
        self._limits = Limits.current()

    def manifest(self, root: Any) -> Manifest:
        return Manifest(
            tuple(map(self._method, root.methods)),
            tuple(Helper(_text(h.name), _text(h.source)) for h in root.helpers or ()),
            _text(root.quantizedEngine),
            root.companion,
        )

    def _method(self, method: Any) -> Method:
        names, types = _texts(method.argumentNames), _texts(method.argumentTypes)
        samples = tuple(map(self._sample, method.samples or ()))
        if any(len(row) != len(names) for row in [types, *(s.arguments for s in samples)]):
            raise ValueError("a sample does not fit its method")
        name, info = _text(method.name), _texts(method.info)
        specs = tuple(
            Spec(
                _text(s.path), _text(s.dtype), _numbers(s.shape), _text(s.name), _numbers(s.values)
            )
            for s in method.specs or ()
        )
        return Method(name, names, types, samples, info, method.opaque, method.stateful, specs)

    def _sample(self, sample: Any) -> StoredSample:
        stored = StoredSample(
            tuple(self._value(value, 1) for value in sample.arguments or ()),
            None if sample.name is None else _text(sample.name),
            None if sample.note is None else _text(sample.note),
            sample.expectation and _expectation(sample.expectation),
            _wish(sample.wish) if sample.wish else Wish(),
        )
        memory = sum(tensor.memory_bytes for tensor in stored.tensors())
        self._limits.check("sample_bytes", memory, self._where)
        return stored

    def _value(self, value: Any, depth: int) -> Value:
        self._limits.check("depth", depth, self._where)
        kind = Kind(value.kind)
        scalar: bool | int | float | str | None = None
        if kind in (Kind.STR, Kind.DEVICE, Kind.CUSTOM):
            scalar = _text(value.text)
        elif kind is Kind.FLOAT:
            scalar = struct.unpack("<d", struct.pack("<q", value.integer))[0]
        elif kind in (Kind.BOOL, Kind.INT):
            scalar = bool(value.integer) if kind is Kind.BOOL else value.integer
        items = tuple(self._value(item, depth + 1) for item in value.items or ())
        if (
            (kind is Kind.TENSOR) != (value.tensor is not None)
            or (kind is Kind.DICT and len(items) % 2)
            or (kind is Kind.CUSTOM and len(items) != 1)
        ):
            raise ValueError("a value is malformed")
        declared = _text(value.declared) or "Tensor"
        container = kind in (Kind.TUPLE, Kind.LIST, Kind.DICT)
        return Value(
            kind,
            declared,
            _text(value.annotation) or (declared if container else ""),
            scalar,
            value.tensor and self._tensor(value.tensor),
            value.tensor.checksum if value.tensor else 0,
            items,
            _texts(value.fields),
        )

    def _tensor(self, tensor: Any) -> TensorRecipe:
        layout = Layout(_numbers(tensor.shape), _numbers(tensor.strides))
        dtype, values = BY_CODE[tensor.dtype], self._recipe(_numbers(tensor.recipe))
        if (
            min((0, *layout.shape, *layout.strides)) < 0
            or values.size not in (layout.span, math.prod(layout.stored_shape))
            or values.kind != dtype.plain
            or dtype.quantized != (tensor.quantization is not None)
        ):
            raise ValueError("a recipe does not fit its tensor")
        quantization = tensor.quantization and _quantization(tensor.quantization)
        return TensorRecipe(values, dtype, layout, quantization, _text(tensor.words))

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


def _wish(table: Any) -> Wish:
    return Wish(table.full, *(None if x < 0 else x for x in (table.rtol, table.atol)))


def _quantization(table: Any) -> Quantization:
    points = _numbers(table.zeroPoints)
    return Quantization(
        _numbers(table.scales),
        points if table.floatZeroPoints else tuple(map(int, points)),
        None if table.axis < 0 else table.axis,
    )


def _expectation(table: Any) -> Expectation:
    outputs = tuple(
        Output(
            _text(output.path),
            _text(output.dtype),
            _numbers(output.shape),
            Check(output.check),
            b"" if output.data is None else output.data.tobytes(),
            output.rtol,
            output.atol,
        )
        for output in table.outputs or ()
    )
    return Expectation(outputs, _text(table.reason))
