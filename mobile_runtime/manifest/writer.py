"""Writes a manifest and its payload as bytes."""

import zlib
from collections.abc import Iterable, Sequence

import msgspec

from inflaters.recipes import Op, Recipe, steps
from inflaters.tensors import Quantization, TensorRecipe
from mobile_runtime.manifest.model import (
    FOOTER,
    MAGIC,
    CheckOptions,
    Expectation,
    Kind,
    Manifest,
    Method,
    ModelDigest,
    RecordedOutput,
    StoredInputSpec,
    StoredSample,
    Value,
)
from mobile_runtime.support.limits import Limits
from mobile_runtime.support.tables import Ref, Tables, double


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
    # Only the host reads the manifest, so it can be deflated whatever the container does.
    packed = zlib.compress(_Writer(payload).manifest(manifest), 9, -15)
    blob = b"".join([payload.data, packed, FOOTER.pack(len(packed), zlib.crc32(packed), MAGIC)])
    Limits.current().check("bundle_bytes", len(blob), "The bundle")
    return blob


class _Writer:
    """Each table lists its fields in the order of schema.fbs. An empty field is left out."""

    def __init__(self, payload: Payload) -> None:
        # Repeats deflate better than offsets to one copy, and readers limit how much is shared.
        self._payload, self._tables = payload, Tables(share=False)

    def manifest(self, manifest: Manifest) -> bytes:
        table = self._tables.table
        root = table(
            ("I", manifest.version),
            self._list(map(self._method, manifest.methods)),
            self._list(table(self._text(x.name), self._text(x.source)) for x in manifest.helpers),
            self._text(manifest.quantized_engine or None),
            ("B", manifest.companion),
            ("B", manifest.self_test),
            self._model(manifest.model) if manifest.model else None,
        )
        return self._tables.file(root)

    def _model(self, model: ModelDigest) -> Ref:
        table = self._tables.table
        weights = (table(self._text(x.name), self._data(x.sha256)) for x in sorted(model.weights))
        return table(self._data(model.program), self._list(weights))

    def _method(self, method: Method) -> Ref:
        return self._tables.table(
            self._text(method.name),
            self._texts(method.argument_names),
            self._texts(method.argument_types),
            self._list(map(self._sample, method.samples)),
            self._texts(method.info),
            ("B", method.opaque),
            ("B", method.stateful),
            self._list(map(self._input_spec, method.input_specs)),
        )

    def _input_spec(self, spec: StoredInputSpec) -> Ref:
        return self._tables.table(
            self._text(spec.path),
            self._text(spec.dtype),
            self._numbers(spec.shape),
            self._text(spec.name or None),
            self._numbers(spec.values),
        )

    def _sample(self, sample: StoredSample) -> Ref:
        options = sample.check_options
        return self._tables.table(
            self._text(sample.name),
            self._text(sample.note),
            self._list(map(self._value, sample.arguments)),
            self._expectation(sample.expectation) if sample.expectation else None,
            None if options == CheckOptions() else self._check_options(options),
            self._text(msgspec.json.encode(sample.step).decode()) if sample.step else None,
        )

    def _check_options(self, options: CheckOptions) -> Ref:
        numbers = options.rtol, options.atol, options.outliers
        return self._tables.table(
            ("B", options.full),
            *(None if number is None else double(number, -1) for number in numbers),
            self._texts(options.checks),
        )

    def _value(self, value: Value) -> Ref:
        scalar, is_plain = value.scalar, (value.kind, value.declared) == (Kind.TENSOR, "Tensor")
        integer = scalar if isinstance(scalar, int) else 0
        return self._tables.table(
            ("B", value.kind),
            self._text(None if is_plain else value.declared),
            self._text(None if value.annotation in ("", value.declared) else value.annotation),
            double(scalar) if isinstance(scalar, float) else ("q", integer),
            self._text(scalar if isinstance(scalar, str) else None),
            self._tensor(value.tensor, value.checksum) if value.tensor else None,
            self._list(map(self._value, value.items)),
            self._texts(value.fields),
            ("B", value.role),
        )

    def _tensor(self, tensor: TensorRecipe, checksum: int) -> Ref:
        words: list[int] = []
        for step in steps(tensor.values):
            params = (self._payload.offset_of(step),) if step.op is Op.READ else step.params
            words += [step.op, step.kind.code, len(step.shape), *step.shape, len(params), *params]
        return self._tables.table(
            ("B", tensor.dtype.code),
            self._numbers(tensor.layout.shape),
            self._numbers(tensor.layout.strides),
            self._numbers(words),
            ("I", checksum),
            self._text(tensor.words),
            self._quantization(tensor.quantization) if tensor.quantization else None,
        )

    def _quantization(self, quantization: Quantization) -> Ref:
        scales, points = quantization.arrays
        return self._tables.table(
            self._numbers(scales.tolist(), "d"),
            self._numbers(points.tolist(), "d"),
            ("B", points.dtype.kind == "f"),
            None if quantization.axis is None else ("i", quantization.axis, -1),
        )

    def _expectation(self, expectation: Expectation) -> Ref:
        return self._tables.table(
            self._list(map(self._output, expectation.outputs)),
            self._text(expectation.reason or None),
            ("B", expectation.leaves_state),
            self._expectation(expectation.next_call) if expectation.next_call else None,
        )

    def _output(self, output: RecordedOutput) -> Ref:
        table = self._tables.table
        return table(
            self._text(output.path or None),
            self._text(output.dtype),
            self._numbers(output.shape),
            ("B", output.check),
            self._data(output.data),
            double(output.rtol),
            double(output.atol),
            self._list(table(self._text(x.text), self._data(x.data)) for x in output.checks),
        )

    def _text(self, text: str | None) -> Ref | None:
        return None if text is None else self._tables.text(text)

    def _texts(self, texts: Sequence[str]) -> Ref | None:
        return self._list(map(self._tables.text, texts))

    def _list(self, items: Iterable[Ref]) -> Ref | None:
        refs = list(items)
        return self._tables.refs(refs) if refs else None

    def _numbers(self, values: Sequence[float], code: str = "q") -> Ref | None:
        return self._tables.numbers(code, values) if values else None

    def _data(self, data: bytes) -> Ref | None:
        return self._tables.data(data, 1) if data else None
