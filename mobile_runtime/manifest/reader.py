"""Reads a manifest from bytes. Nothing in them is trusted: each recipe is rebuilt and checked."""

import math
from collections.abc import Callable

from inflaters import recipes
from inflaters.dtypes import BY_CODE, DType
from inflaters.layout import Layout
from inflaters.recipes import Op, Recipe
from inflaters.tensors import Quantization, TensorRecipe
from inflaters.units import MAX_AXES
from mobile_runtime.manifest import slots
from mobile_runtime.manifest.blob import Span, model_digest, opened, read_span, recipe_steps
from mobile_runtime.manifest.model import (
    AppliedCheck,
    CheckId,
    CheckOptions,
    Expectation,
    Helper,
    Kind,
    Manifest,
    Method,
    RecordedOutput,
    Role,
    StoredInputSpec,
    StoredSample,
    Value,
)
from mobile_runtime.manifest.scenarios import check_scenarios, read_step
from mobile_runtime.support.fields import Fields
from mobile_runtime.support.limits import Limits

_NUMBERS = {Kind.BOOL: bool, Kind.INT: int, Kind.FLOAT: float}


def read_bundle(blob: bytes, where: str) -> Manifest:
    with opened(blob, where) as (payload, root):
        reader = _Reader(payload, where)
        methods = tuple(map(reader.method, root.children(slots.Manifest.METHODS)))
        if len({method.name for method in methods}) != len(methods) or not methods:
            raise ValueError("its methods are missing or repeated")
        helpers = tuple(
            Helper(x.text(slots.Helper.NAME), x.text(slots.Helper.SOURCE))
            for x in root.children(slots.Manifest.HELPERS)
        )
        manifest = Manifest(
            methods,
            helpers,
            root.text(slots.Manifest.QUANTIZED_ENGINE),
            root.flag(slots.Manifest.COMPANION),
            root.flag(slots.Manifest.SELF_TEST),
            model_digest(root),
        )
        check_scenarios(manifest, where)
        return manifest


class _Reader:
    def __init__(self, payload: memoryview, where: str) -> None:
        self._reads: dict[Span, bytes] = {}
        self._payload, self._where = payload, where
        self._limits = Limits.current()

    def method(self, table: Fields) -> Method:
        method = Method(
            table.text(slots.Method.NAME),
            tuple(table.texts(slots.Method.ARGUMENT_NAMES)),
            tuple(table.texts(slots.Method.ARGUMENT_TYPES)),
            tuple(map(self._sample, table.children(slots.Method.SAMPLES))),
            tuple(table.texts(slots.Method.INFO)),
            table.flag(slots.Method.OPAQUE),
            table.flag(slots.Method.STATEFUL),
            tuple(map(_input_spec, table.children(slots.Method.INPUT_SPECS))),
        )
        rows = [method.argument_types, *(sample.arguments for sample in method.samples)]
        fits = all(len(row) == len(method.argument_names) for row in rows)
        if not fits or method.opaque == bool(method.samples):
            raise ValueError("a sample does not fit its method")
        return method

    def _sample(self, table: Fields) -> StoredSample:
        name, note = (
            table.text(x) if table.has(x) else None for x in (slots.Sample.NAME, slots.Sample.NOTE)
        )
        expectation = table.optional_child(slots.Sample.EXPECTATION)
        options = table.optional_child(slots.Sample.CHECK_OPTIONS)
        stored = StoredSample(
            tuple(self._value(value, 1) for value in table.children(slots.Sample.ARGUMENTS)),
            name,
            note,
            _expectation(expectation) if expectation else None,
            _check_options(options) if options else CheckOptions(),
            read_step(table.text(slots.Sample.STEP)) if table.has(slots.Sample.STEP) else None,
        )
        memory = sum(tensor.memory_bytes for tensor in stored.tensors())
        self._limits.check("sample_bytes", memory, self._where)
        return stored

    def _value(self, table: Fields, depth: int) -> Value:
        self._limits.check("depth", depth, self._where)
        kind = Kind(table.number(slots.Value.KIND, "B"))
        scalar: bool | int | float | str | None = None
        if kind in (Kind.STR, Kind.DEVICE, Kind.CUSTOM):
            scalar = table.text(slots.Value.TEXT)
        elif kind in _NUMBERS:
            scalar = _NUMBERS[kind](
                table.number(slots.Value.INTEGER, "d" if kind is Kind.FLOAT else "q")
            )
        items = tuple(self._value(item, depth + 1) for item in table.children(slots.Value.ITEMS))
        tensor = table.optional_child(slots.Value.TENSOR)
        container = kind in (Kind.TUPLE, Kind.LIST, Kind.DICT)
        if (
            (kind is Kind.TENSOR) != bool(tensor)
            or (kind is Kind.DICT and len(items) % 2)
            or (not container and len(items) != (kind is Kind.CUSTOM))
        ):
            raise ValueError("a value is malformed")
        declared = table.text(slots.Value.DECLARED) or "Tensor"
        return Value(
            kind,
            declared,
            table.text(slots.Value.ANNOTATION) or (declared if container else ""),
            scalar,
            self._tensor(tensor) if tensor else None,
            tensor.number(slots.Tensor.CHECKSUM) if tensor else 0,
            items,
            tuple(table.texts(slots.Value.FIELDS)),
            Role(table.number(slots.Value.ROLE, "B")),
        )

    def _tensor(self, table: Fields) -> TensorRecipe:
        shape = table.numbers(slots.Tensor.SHAPE, "q")
        strides = table.numbers(slots.Tensor.STRIDES, "q")
        if (
            not len(strides) == len(shape) <= MAX_AXES
            or max((math.prod(size or 1 for size in shape), *strides)) >= 2**58
        ):
            raise ValueError("a tensor's sizes are malformed")
        layout = Layout(shape, strides)
        dtype = BY_CODE[table.number(slots.Tensor.DTYPE, "B")]
        values = self._recipe(table.numbers(slots.Tensor.RECIPE, "q"))
        scheme = table.optional_child(slots.Tensor.QUANTIZATION)
        if (
            min((0, *layout.shape, *layout.strides)) < 0
            or values.size not in (layout.span, math.prod(layout.stored_shape))
            or values.kind != dtype.plain
            or dtype.quantized != bool(scheme)
        ):
            raise ValueError("a recipe does not fit its tensor")
        quantization = _quantization(scheme, layout) if scheme else None
        return TensorRecipe(values, dtype, layout, quantization, table.text(slots.Tensor.WORDS))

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
        case Op.DECODE:
            return recipes.decode(*inputs(4), shape=shape)
        case Op.DECODE_RUNS:
            steps, summed = params
            return recipes.decode_runs(*inputs(4), shape=shape, steps=steps, summed=summed)
        case Op.UNPREDICT:
            return recipes.unpredict(pop())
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
    rtol, atol, outliers = (
        None if (x := table.number(slot, "d", -1)) < 0 else x
        for slot in (slots.CheckOptions.RTOL, slots.CheckOptions.ATOL, slots.CheckOptions.OUTLIERS)
    )
    checks = tuple(table.texts(slots.CheckOptions.CHECKS))
    return CheckOptions(table.flag(slots.CheckOptions.FULL), rtol, atol, outliers, checks)


def _quantization(table: Fields, layout: Layout) -> Quantization:
    scales = table.numbers(slots.Quantization.SCALES, "d")
    points = table.numbers(slots.Quantization.ZERO_POINTS, "d")
    axis = table.number(slots.Quantization.AXIS, "i", -1)
    if not len(scales) == len(points) == (1 if axis < 0 else layout.shape[axis]) or not all(
        abs(point) < 2**63 for point in points
    ):
        raise ValueError("a tensor's quantization is malformed")
    whole = points if table.flag(slots.Quantization.FLOAT_ZERO_POINTS) else tuple(map(int, points))
    return Quantization(scales, whole, None if axis < 0 else axis)


def _input_spec(table: Fields) -> StoredInputSpec:
    return StoredInputSpec(
        table.text(slots.InputSpec.PATH),
        table.text(slots.InputSpec.DTYPE),
        table.numbers(slots.InputSpec.SHAPE, "q"),
        table.text(slots.InputSpec.NAME),
        table.numbers(slots.InputSpec.VALUES, "q"),
    )


def _expectation(table: Fields, *, first: bool = True) -> Expectation:
    next_call = table.optional_child(slots.Expectation.NEXT_CALL) if first else None
    return Expectation(
        tuple(map(_output, table.children(slots.Expectation.OUTPUTS))),
        table.text(slots.Expectation.REASON),
        table.flag(slots.Expectation.LEAVES_STATE),
        _expectation(next_call, first=False) if next_call else None,
    )


def _output(table: Fields) -> RecordedOutput:
    return RecordedOutput(
        table.text(slots.Output.PATH),
        table.text(slots.Output.DTYPE),
        table.numbers(slots.Output.SHAPE, "q"),
        CheckId(table.number(slots.Output.CHECK, "B")),
        table.data(slots.Output.DATA),
        table.number(slots.Output.RTOL, "d"),
        table.number(slots.Output.ATOL, "d"),
        tuple(
            AppliedCheck(check.text(slots.AppliedCheck.TEXT), check.data(slots.AppliedCheck.DATA))
            for check in table.children(slots.Output.CHECKS)
        ),
    )
