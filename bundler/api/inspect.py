"""`inspect`: describes a model and its samples, without importing torch or running the file."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from bundler.targets.table import kind_of
from inflaters import recipes
from inflaters.deflate import deflated_size
from inflaters.errors import Error
from mobile_runtime.checks import Tolerance, tolerances_in_force
from mobile_runtime.formats import Bundle, Interface, ModelInfo
from mobile_runtime.manifest import (
    FREE,
    CheckId,
    Kind,
    Manifest,
    Method,
    ModelDigest,
    Role,
    Step,
    StoredInputSpec,
    StoredSample,
    Value,
)
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Reason
from mobile_runtime.wire import Record, SampleCheck, path_of


class ArgumentSummary(Record, frozen=True, kw_only=True):
    path: str
    type: str  # a tensor's dtype, or the TorchScript type of anything else
    recipe: str
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    raw_bytes: int = 0
    stored_bytes: int = 0  # of payload, leaving out what an earlier argument stored
    shared_bytes: int = 0  # of payload that an earlier argument stored
    operators: list[str] = []  # noqa: RUF012 (msgspec copies it)


class SampleSummary(Record, frozen=True, kw_only=True):
    index: int
    name: str | None
    note: str | None
    expected: str
    rtol: float | None  # None: the default for the model's precision
    atol: float | None
    arguments: list[ArgumentSummary]
    outliers: float | None = None
    checks: list[str] = []  # noqa: RUF012
    tolerances: list[Tolerance] = []  # noqa: RUF012 (in force: given, measured or by default)
    next_call: bool = False  # whether the outputs of a second call are checked too


class StepSummary(Record, frozen=True, kw_only=True):
    method: str
    calls: int
    text: str  # what a stream or a generation does
    arguments: list[ArgumentSummary]


class ScenarioSummary(SampleSummary, frozen=True, kw_only=True):
    """A scenario. Its `index` and `arguments` are those of its first step."""

    method: str
    steps: list[StepSummary]


class InputSpecSummary(Record, frozen=True, kw_only=True):
    path: str
    name: str | None
    dtype: str
    shape: list[int | None]  # None: free
    low: int | None
    high: int | None
    text: str


class MethodSummary(Record, frozen=True, kw_only=True):
    name: str
    signature: str
    opaque: bool  # from torch.utils.bundled_inputs or the model's own code, so without recipes
    count: int | None  # None where only running the model would tell
    samples: list[SampleSummary]
    specs: list[InputSpecSummary]


class NestedBundle(Record, frozen=True, kw_only=True):
    """Samples that a submodule had when it was put into this model. Nothing runs them."""

    path: str
    bundle_bytes: int
    methods: list[MethodSummary]
    scenarios: list[ScenarioSummary]


class Inspection(Record, frozen=True, kw_only=True, tag_field="kind", tag="inspection"):
    version: int = 1
    model: str
    format: str
    file_bytes: int
    bytecode_version: int | None = None  # of a lite file
    oldest_runtime: str | None = None  # the first release that loads the file, samples and all
    # Of the model without its samples; in a companion, of the model that it was written for.
    digest: str | None = None
    weights: dict[str, str] = {}  # noqa: RUF012 (each .ptd's SHA-256, by the name it had then)
    bundle_bytes: int
    companion: bool
    self_test: bool = False
    quantized_engine: str | None
    interface: Interface | None = None  # None for a companion, which has no model
    methods: list[MethodSummary]
    scenarios: list[ScenarioSummary] = []  # noqa: RUF012
    nested: list[NestedBundle] = []  # noqa: RUF012
    results: list[SampleCheck] = []  # noqa: RUF012 (from `add`: kept samples, on their old outputs)
    reasons: list[Reason] = []  # noqa: RUF012 (from `add`)


def inspect(model: ModelInfo) -> Inspection:
    bundle, needs = model.bundle, model.container.requirements()
    summariser, digest = _Summariser(model), _digest(model)
    return Inspection(
        model=bundle.path,
        format=model.format.name,
        file_bytes=model.size,
        bytecode_version=needs.bytecode_version,
        oldest_runtime=needs.oldest_runtime,
        digest=str(digest) if digest else None,
        weights={x.name: x.sha256.hex() for x in sorted(digest.weights)} if digest else {},
        interface=None if model.is_companion else model.interface,
        bundle_bytes=bundle.size,
        companion=bundle.manifest.companion,
        self_test=bundle.manifest.self_test,
        quantized_engine=bundle.manifest.quantized_engine or None,
        methods=[summariser.method(method, bundle) for method in bundle.manifest.methods],
        scenarios=[summariser.scenario(bundle.manifest, x) for x in bundle.manifest.scenarios],
        nested=[
            NestedBundle(
                path=path,
                bundle_bytes=own.size,
                methods=[summariser.method(method, own) for method in own.manifest.methods],
                scenarios=[summariser.scenario(own.manifest, x) for x in own.manifest.scenarios],
            )
            for path, own in model.nested_bundles().items()
        ],
    )


def _digest(model: ModelInfo) -> ModelDigest | None:
    """Return the model's digest: the one stored in the bundle, or else hash the weights."""
    recorded = model.bundle.manifest.model
    if recorded or model.is_companion:
        return recorded
    with contextlib.suppress(Error):  # such as a .ptd that is missing
        return model.digest
    return None


class _Summariser:
    def __init__(self, model: ModelInfo) -> None:
        self._container, self._operators = model.container, kind_of(model).operators
        self._size_of = functools.cache(deflated_size if model.bundle.deflated else len)
        self._seen: set[bytes] = set()

    def method(self, method: Method, bundle: Bundle) -> MethodSummary:
        parameters = ", ".join(map("{}: {}".format, method.argument_names, method.argument_types))
        return MethodSummary(
            name=method.name,
            signature=f"{method.name}({parameters or ('...' if method.opaque else '')})",
            opaque=method.opaque,
            specs=list(map(_input_spec, method.input_specs)),
            count=len(bundle.indices(method) or ()) or None if method.opaque else method.count,
            samples=[
                SampleSummary(**_about(method, index), arguments=self._of_sample(method, index))
                for index in range(method.count)
            ],
        )

    def scenario(self, manifest: Manifest, name: str) -> ScenarioSummary:
        steps = [
            StepSummary(
                method=method,
                calls=step.calls,
                text=_step_text(step),
                arguments=self._of_sample(manifest.method(method), index),
            )
            for (method, index), step in manifest.scenarios[name]
        ]
        (method, index), _ = manifest.scenarios[name][0]
        about = _about(manifest.method(method), index)
        return ScenarioSummary(**about, arguments=steps[0].arguments, method=method, steps=steps)

    def _of_sample(self, method: Method, index: int) -> list[ArgumentSummary]:
        sample = method.samples[index]
        fed = _fed(method, sample.step) if sample.step else {}
        arguments = zip(method.argument_names, sample.arguments, strict=True)
        found = [x for name, value in arguments for x in self._arguments(name, value, fed)]
        own = self._container.sample_operators(method.name, index)
        if own is None:
            return found
        # The sample has code of its own, which another version may have written.
        return [replace(x, operators=sorted(own)) if x.shape is not None else x for x in found]

    def _arguments(
        self, name: str, argument: Value, fed: Mapping[str, str]
    ) -> Iterator[ArgumentSummary]:
        for path, value in argument.leaves(name):
            if value.role is Role.PLACEHOLDER:
                yield ArgumentSummary(path=path, type=value.declared, recipe=fed.get(path, "fed"))
                continue
            tensor = value.tensor
            if tensor is None:
                words = "empty" if value.annotation else repr(value.scalar)
                custom = value.kind is Kind.CUSTOM
                yield ArgumentSummary(
                    path=path, type=value.declared, recipe="custom TorchScript" if custom else words
                )
                if custom:
                    yield from self._arguments(f"{path} (stored)", value.items[0], fed)
                continue
            blobs = recipes.blobs(tensor.values)
            shared = sum(self._size_of(blob) for blob in blobs if blob in self._seen)
            self._seen.update(blobs)
            yield ArgumentSummary(
                path=path,
                type=tensor.dtype.name,
                recipe=tensor.words,
                shape=tensor.layout.shape,
                strides=tensor.layout.strides,
                raw_bytes=tensor.raw_bytes,
                stored_bytes=sum(map(self._size_of, blobs)) - shared,
                shared_bytes=shared,
                operators=self._operators(tensor),
            )


def _about(method: Method, index: int) -> dict[str, Any]:
    sample = method.samples[index]
    options = sample.check_options
    return {
        "index": index,
        "name": sample.name,
        "note": sample.note,
        "expected": _expected(sample),
        "rtol": options.rtol,
        "atol": options.atol,
        "outliers": options.outliers,
        "checks": list(options.checks),
        "tolerances": tolerances_in_force(sample.expectation),
        "next_call": bool(sample.expectation and sample.expectation.next_call),
    }


def _fed(method: Method, step: Step) -> dict[str, str]:
    """Describe each argument that a scenario fills in at run time, by the argument's path."""
    fed = {x.keys: f"result{path_of(x.source)} of call {x.step}" for x in step.links}
    if decoding := step.decoding:
        inputs = {"tokens": decoding.tokens, "positions": decoding.positions, "mask": decoding.mask}
        fed |= {own.keys: f"the {word}" for word, own in inputs.items() if own}
    return {method.argument_names[int(keys[0])] + path_of(keys[1:]): x for keys, x in fed.items()}


def _step_text(step: Step) -> str:
    if chunks := step.chunks:
        return f"{counted(step.calls, 'chunk')} of {chunks.size:,} along axis {chunks.axis}"
    if decoding := step.decoding:
        generated = len(decoding.generated) or decoding.count
        return f"a prompt of {counted(len(decoding.prompt), 'token')}, and {generated:,} generated"
    return ""


def _input_spec(spec: StoredInputSpec) -> InputSpecSummary:
    return InputSpecSummary(
        path=spec.path,
        name=spec.name or None,
        dtype=spec.dtype,
        shape=[None if size == FREE else size for size in spec.shape],
        low=spec.values[0] if spec.values else None,
        high=spec.values[-1] if spec.values else None,
        text=str(spec),
    )


def _expected(sample: StoredSample) -> str:
    expectation = sample.expectation
    if expectation is None or not expectation.outputs:
        return "none"
    if expectation.reason:
        return f"shapes only, as {expectation.reason}"
    return (
        "full" if all(out.check is CheckId.FULL for out in expectation.outputs) else "fingerprint"
    )
