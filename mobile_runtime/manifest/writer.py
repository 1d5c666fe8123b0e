"""Writes a manifest and its payload as bytes."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import flatbuffers
import msgspec
import numpy as np

from inflaters.recipes import Op, Recipe, steps
from inflaters.tensors import Quantization, TensorRecipe
from mobile_runtime.manifest import schema_generated as schema
from mobile_runtime.manifest.model import (
    FOOTER,
    MAGIC,
    CheckOptions,
    Expectation,
    Kind,
    Manifest,
    Method,
    StoredSample,
    Value,
)
from mobile_runtime.support.limits import Limits


class Payload:
    """The bytes that recipes read. Equal bytes are stored once."""

    def __init__(self, alignment: int = 1) -> None:
        self._alignment = alignment
        self.data = bytearray()
        self._offsets: dict[bytes, int] = {}

    def add(self, data: bytes, alignment: int) -> int:
        offset = self._offsets.get(data)
        if offset is None or offset % alignment:
            self.data += bytes(-len(self.data) % alignment)
            offset = self._offsets[data] = len(self.data)
            self.data += data
        return offset

    def offset_of(self, read: Recipe) -> int:
        return self.add(read.data, max(read.kind.size, self._alignment))


def write_bundle(manifest: Manifest, payload: Payload) -> bytes:
    """Return the whole blob: payload, deflated manifest, footer."""
    root = schema.ManifestT(
        version=manifest.version,
        methods=[_method(method, payload) for method in manifest.methods],
        helpers=[schema.HelperT(helper.name, helper.source) for helper in manifest.helpers] or None,
        quantizedEngine=manifest.quantized_engine or None,
        companion=manifest.companion,
        selfTest=manifest.self_test,
    )
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder))
    # Only the host reads the manifest, so it can be deflated whatever the container does.
    packed = zlib.compress(builder.Output(), 9, -15)
    blob = b"".join([payload.data, packed, FOOTER.pack(len(packed), zlib.crc32(packed), MAGIC)])
    Limits.current().check("bundle_bytes", len(blob), "The bundle")
    return blob


def _longs(values: Sequence[int]) -> Any:
    return np.array(values, np.int64) if values else None


def _method(method: Method, payload: Payload) -> Any:
    return schema.MethodT(
        name=method.name,
        argumentNames=method.argument_names or None,
        argumentTypes=method.argument_types or None,
        samples=[_sample(sample, payload) for sample in method.samples] or None,
        info=method.info or None,
        opaque=method.opaque,
        stateful=method.stateful,
        specs=[
            schema.SpecT(s.path, s.dtype, _longs(s.shape), s.name or None, _longs(s.values))
            for s in method.input_specs
        ]
        or None,
    )


def _sample(sample: StoredSample, payload: Payload) -> Any:
    return schema.SampleT(
        name=sample.name,
        note=sample.note,
        arguments=[_value(value, payload) for value in sample.arguments] or None,
        expectation=sample.expectation and _expectation(sample.expectation),
        wish=None
        if sample.check_options == CheckOptions()
        else _check_options(sample.check_options),
        step=sample.step and msgspec.json.encode(sample.step).decode(),
    )


def _check_options(options: CheckOptions) -> Any:
    numbers = options.rtol, options.atol, options.outliers
    rtol, atol, outliers = (-1 if number is None else number for number in numbers)
    return schema.WishT(options.full, rtol, atol, outliers, options.checks or None)


def _value(value: Value, payload: Payload) -> Any:
    scalar = value.scalar
    if isinstance(scalar, float):
        scalar = struct.unpack("<q", struct.pack("<d", scalar))[0]
    return schema.ValueT(
        kind=value.kind,
        declared=None
        if (value.kind, value.declared) == (Kind.TENSOR, "Tensor")
        else value.declared,
        annotation=None if value.annotation in ("", value.declared) else value.annotation,
        integer=int(scalar) if isinstance(scalar, int) else 0,
        text=scalar if isinstance(scalar, str) else None,
        tensor=value.tensor and _tensor(value.tensor, value.checksum, payload),
        items=[_value(item, payload) for item in value.items] or None,
        fields=value.fields or None,
        role=value.role,
    )


def _tensor(tensor: TensorRecipe, checksum: int, payload: Payload) -> Any:
    words: list[int] = []
    for step in steps(tensor.values):
        params = (payload.offset_of(step),) if step.op is Op.READ else step.params
        words += [step.op, step.kind.code, len(step.shape), *step.shape, len(params), *params]
    return schema.TensorT(
        dtype=tensor.dtype.code,
        shape=_longs(tensor.layout.shape),
        strides=_longs(tensor.layout.strides),
        recipe=_longs(words),
        checksum=checksum,
        words=tensor.words,
        quantization=tensor.quantization and _quantization(tensor.quantization),
    )


def _quantization(quantization: Quantization) -> Any:
    scales, points = quantization.arrays
    return schema.QuantizationT(
        scales=scales.astype(np.float64),
        zeroPoints=points.astype(np.float64),
        floatZeroPoints=points.dtype.kind == "f",
        axis=-1 if quantization.axis is None else quantization.axis,
    )


def _expectation(expectation: Expectation) -> Any:
    outputs = [
        schema.OutputT(
            path=output.path or None,
            dtype=output.dtype,
            shape=_longs(output.shape),
            check=output.check,
            data=np.frombuffer(output.data, np.uint8),
            rtol=output.rtol,
            atol=output.atol,
            checks=[
                schema.AppliedCheckT(x.text, np.frombuffer(x.data, np.uint8) if x.data else None)
                for x in output.checks
            ]
            or None,
        )
        for output in expectation.outputs
    ]
    return schema.ExpectationT(
        outputs=outputs, reason=expectation.reason or None, leavesState=expectation.leaves_state
    )
