"""The manifest in memory. It mirrors schema.fbs."""

from __future__ import annotations

import enum
import functools
import hashlib
import re
import struct
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from msgspec import structs

from mobile_runtime.manifest.steps import Step
from mobile_runtime.support.wording import sample_place

if TYPE_CHECKING:  # `size` needs the names below, but no NumPy
    from inflaters.tensors import TensorRecipe

Key = tuple[str, int]  # a sample: its method and its index
Label = tuple[str, str | int]  # the same by its name, if it has one, which outlasts additions

VERSION = 3  # the newest format; a file states the lowest that can read it
WRITTEN = "<input>"  # the first key of an input that a call wrote into, among its outputs
WRITTEN_PATH = f"[{WRITTEN!r}]"
FREE = -1  # a size that an input spec leaves open
MAGIC = b"MBND"
FOOTER = struct.Struct("<II4s")  # the deflated manifest's length, its CRC-32, MAGIC

ATTRIBUTE = "_bundled_inputs_deflated_"  # each of these is followed by a method's name
GENERATOR = "_generate_bundled_inputs_for_"
GET_ONE = "get_bundled_input_for_"
GET_ALL = "get_all_bundled_inputs_for_"
GET_COUNT = "get_num_bundled_inputs_for_"  # only in a .pte
GET_INFO = "get_bundled_inputs_functions_and_info"
GET_INDEX = "get_bundled_index"  # this and the next two come with a self-test
RUN_SELF_TEST = "run_bundled_self_test"
CHECK_OUTPUT = "check_bundled_output_for_"  # in a .pte, in place of the last
COMPANION_CLASS = "__torch__.model_bundler.Companion"
CUSTOM_HELPER = "_bundled_custom_"
UPSTREAM_HELPER = "_inflate_helper_for_"
JUDGE = f"{CUSTOM_HELPER}judge"  # with a prefix by which every release knows it as a bundle's
SELF_TEST = (GET_INDEX, RUN_SELF_TEST, CHECK_OUTPUT)
ACCESSORS = (  # how the name of each other method that a bundle adds begins, ours or upstream's
    GET_ONE,
    GET_INFO,
    "get_all_bundled_inputs",
    "get_num_bundled_inputs",
    "run_on_bundled_input",
    CUSTOM_HELPER,
    UPSTREAM_HELPER,
)
_HELPER = re.compile(rf"{CUSTOM_HELPER}(\d+|decoder|judge)|{UPSTREAM_HELPER}\w+_input_\d+_arg_\d+")


def bundle_methods(names: Collection[str], *, self_test: bool) -> list[str]:
    """Return those of a TorchScript class's methods that a bundle, ours or upstream's, has added.

    A generator that it has taken over counts too. `self_test` tells whether the bundle has one.
    """
    added = {GET_INFO, "get_all_bundled_inputs", "get_num_bundled_inputs"}
    added |= {prefix + name for name in names for prefix in (GET_ONE, GET_ALL)}
    for method in (name.removeprefix(GET_ALL) for name in names if name.startswith(GET_ALL)):
        if GENERATOR + method in names or GET_ONE + method in names:
            added |= {GENERATOR + method, GET_ONE + method, GET_ALL + method}
    if "get_all_bundled_inputs" in names and GET_ONE + "forward" not in names:
        added.add("run_on_bundled_input")  # of upstream's early releases
    if self_test:
        added |= {GET_INDEX, RUN_SELF_TEST}
    return [name for name in names if name in added or _HELPER.fullmatch(name)]


def sample_method(method: str, index: int) -> str:
    """Name the method of a .pte that makes one sample. Shapes are fixed, so each has its own."""
    return f"{GET_ONE}{method}_{index}"


def check_method(method: str, index: int) -> str:
    """Name the method of a .pte that judges the outputs of one sample."""
    return f"{CHECK_OUTPUT}{method}_{index}"


class Kind(enum.IntEnum):
    NONE = 0
    BOOL = 1
    INT = 2
    FLOAT = 3
    STR = 4
    DEVICE = 5
    TENSOR = 6
    TUPLE = 7
    LIST = 8
    DICT = 9
    CUSTOM = 10


class Role(enum.IntEnum):
    """The part that a value plays in a scenario's step, such as a placeholder."""

    WHOLE = 0
    PLACEHOLDER = 1  # for what is fed in
    CHUNKED = 2


class CheckId(enum.IntEnum):
    """How an output's values are stored."""

    SHAPE = 0
    FULL = 1
    FINGERPRINT = 2
    CHECKSUM = 3
    SKETCH = 4


@dataclass(frozen=True)
class Value:
    kind: Kind
    declared: str
    annotation: str = ""
    scalar: bool | int | float | str | None = None
    tensor: TensorRecipe | None = None
    checksum: int = 0
    items: tuple[Value, ...] = ()
    fields: tuple[str, ...] = ()
    role: Role = Role.WHOLE

    def walk(self) -> Iterator[Value]:
        yield self
        for item in self.items:
            yield from item.walk()

    def leaves(self, path: str) -> Iterator[tuple[str, Value]]:
        """Yield everything but containers, each with its path. A custom value is one leaf."""
        if self.role is Role.PLACEHOLDER:
            yield path, self
        elif self.kind is Kind.DICT and self.items:
            for key, item in zip(self.items[::2], self.items[1::2], strict=True):
                yield from item.leaves(f"{path}[{key.scalar!r}]")
        elif self.kind in (Kind.TUPLE, Kind.LIST) and self.items:
            for index, item in enumerate(self.items):
                yield from item.leaves(f"{path}[{index}]")
        else:
            yield path, self


@dataclass(frozen=True)
class AppliedCheck:
    text: str  # its name and numbers, such as topk:5
    data: bytes = b""


@dataclass(frozen=True)
class RecordedOutput:
    path: str
    dtype: str
    shape: tuple[int, ...]
    check: CheckId = CheckId.SHAPE
    data: bytes = b""
    rtol: float = 0.0
    atol: float = 0.0
    checks: tuple[AppliedCheck, ...] = ()  # without any, the rules of format 1 apply


@dataclass(frozen=True)
class Expectation:
    outputs: tuple[RecordedOutput, ...]
    reason: str = ""
    leaves_state: bool = False  # whether the call changes state that later calls show
    next_call: Expectation | None = None  # what a stateful method gives when called again


@dataclass(frozen=True)
class CheckOptions:
    """How one sample's outputs are to be recorded."""

    full: bool = False
    rtol: float | None = None
    atol: float | None = None
    outliers: float | None = None  # the share of integers that may differ by more than `atol`
    checks: tuple[str, ...] = ()  # as `checks.texts.parse_checks` gives them


@dataclass(frozen=True)
class StoredSample:
    arguments: tuple[Value, ...]
    name: str | None = None
    note: str | None = None
    expectation: Expectation | None = None
    check_options: CheckOptions = field(default_factory=CheckOptions)
    step: Step | None = None  # if it is one of a scenario, whose name it has

    @property
    def runnable(self) -> bool:
        """Whether it is a sample or a scenario's first step, which represents the scenario."""
        return self.step is None or self.step.position == 0

    def with_step(self, **changes: Any) -> StoredSample:
        return replace(self, step=self.step and structs.replace(self.step, **changes))

    def values(self) -> Iterator[Value]:
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def version(self) -> int:
        """Return the lowest format that can hold this sample."""
        if any(tensor.has_loops for tensor in self.tensors()):
            return 3
        options, outputs = self.check_options, self.expectation.outputs if self.expectation else ()
        newer = options.checks or options.outliers is not None or any(x.checks for x in outputs)
        return (
            2 if newer or self.step or any(x.path.startswith(WRITTEN_PATH) for x in outputs) else 1
        )

    def tensors(self) -> list[TensorRecipe]:
        return [value.tensor for value in self.values() if value.tensor]


@dataclass(frozen=True)
class StoredInputSpec:
    path: str
    dtype: str
    shape: tuple[int, ...]
    name: str = ""
    values: tuple[int, ...] = ()

    def __str__(self) -> str:
        sizes = ",".join("?" if size == FREE else str(size) for size in self.shape)
        values = f" from {self.values[0]} to {self.values[-1] - 1}" if self.values else ""
        return f"{self.dtype}[{sizes}]{values}"


@dataclass(frozen=True)
class Method:
    name: str
    argument_names: tuple[str, ...] = ()
    argument_types: tuple[str, ...] = ()
    samples: tuple[StoredSample, ...] = ()  # any steps of scenarios come last
    info: tuple[str, ...] = ()
    opaque: bool = False
    stateful: bool = False
    input_specs: tuple[StoredInputSpec, ...] = ()

    @functools.cached_property
    def count(self) -> int:
        """The number of samples, not counting the steps of scenarios."""
        return sum(sample.step is None for sample in self.samples)

    def label(self, index: int) -> str | int:
        """Return a sample's name, or its index if it has none."""
        name = self.samples[index].name if 0 <= index < len(self.samples) else None
        return index if name is None else name

    def place(self, index: int) -> str:
        return sample_place(self.name, self.label(index))


@dataclass(frozen=True)
class Helper:
    name: str
    source: str


@dataclass(frozen=True, order=True)
class WeightsFile:
    name: str = field(compare=False)
    sha256: bytes


@dataclass(frozen=True)
class ModelDigest:
    """Equal for two files that hold the same model, whatever their samples. `str` gives hex."""

    program: bytes
    weights: frozenset[WeightsFile] = frozenset()  # its .ptd files

    def __str__(self) -> str:
        whole = hashlib.sha256(self.program + b"".join(x.sha256 for x in sorted(self.weights)))
        return whole.hexdigest() if self.weights else self.program.hex()


@dataclass(frozen=True)
class Manifest:
    methods: tuple[Method, ...]
    helpers: tuple[Helper, ...] = ()
    quantized_engine: str = ""
    companion: bool = False
    self_test: bool = False  # whether the file has methods that judge its outputs
    model: ModelDigest | None = None  # in a .pte or a companion: the model it was written for

    @property
    def version(self) -> int:
        """Return the lowest format that can hold all of it."""
        return max([2 if self.self_test else 1, *(x.version for x in self.samples().values())])

    def samples(self) -> dict[Key, StoredSample]:
        return {(m.name, i): sample for m in self.methods for i, sample in enumerate(m.samples)}

    def sample(self, key: Key) -> StoredSample:
        return self.by_name[key[0]].samples[key[1]]

    def place(self, key: Key) -> str:
        return self.method(key[0]).place(key[1])

    def runnable(self) -> list[Key]:
        """Return the samples, and the first step of each scenario."""
        return [key for key, sample in self.samples().items() if sample.runnable]

    def by_label(self) -> dict[Label, Key]:
        return {(name, self.by_name[name].label(at)): (name, at) for name, at in self.runnable()}

    @functools.cached_property
    def scenarios(self) -> Mapping[str, list[tuple[Key, Step]]]:
        """The steps of each scenario in order, by its name."""
        found: dict[str, list[tuple[Key, Step]]] = {}
        for key, sample in self.samples().items():
            if sample.step:
                found.setdefault(sample.name or "", []).append((key, sample.step))
        return {name: sorted(x, key=lambda pair: pair[1].position) for name, x in found.items()}

    def methods_of(self, key: Key) -> set[str]:
        """Return the method of a sample, or those of a scenario's steps."""
        return {key[0], *(method for (method, _), _ in self.steps(key))}

    def steps(self, key: Key) -> list[tuple[Key, Step]]:
        """Return the steps of the scenario that `key` is a step of; none for a sample."""
        method = self.method(key[0])
        is_step = method.count <= key[1] < len(method.samples)
        return self.scenarios[method.samples[key[1]].name or ""] if is_step else []

    @property
    def called_methods(self) -> set[str]:
        """Every method that a sample or a scenario calls."""
        steps = (step for steps in self.scenarios.values() for _, step in steps)
        prefills = (step.decoding.prefill for step in steps if step.decoding)
        return {*self.by_name, *filter(None, prefills)}

    def call_name(self, key: Key, number: int | None = None) -> str:
        """Name a step as messages do, and perhaps one of its calls, by its number from 0."""
        steps = self.steps(key)
        step = dict(steps)[key]
        words = [f"call {step.position} ({key[0]})"] if steps[1:] or step.calls == 1 else []
        if step.chunks:
            words.append("the stream" if number is None else f"chunk {number} of {step.calls}")
        elif step.decoding:
            token = None if number is None else number - step.decoding.prefill_calls + 1
            words.append(
                "the generation"
                if token is None
                else "the prompt"
                if token < 0
                else f"token {token}"
            )
        return ", ".join(words)

    def with_samples(self, changed: Mapping[Key, StoredSample]) -> Manifest:
        methods = (
            replace(m, samples=tuple(changed.get((m.name, i), s) for i, s in enumerate(m.samples)))
            for m in self.methods
        )
        return replace(self, methods=tuple(methods))

    def method(self, name: str) -> Method:
        """Return a method. One that is not listed was found in the model itself, and is opaque."""
        return self.by_name.get(name) or Method(name, opaque=True, stateful=True)

    @functools.cached_property
    def by_name(self) -> Mapping[str, Method]:
        return {method.name: method for method in self.methods}
