"""`ModelInfo` for TorchScript's three formats: full zip, lite zip and lite flatbuffer."""

import functools
import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import IO, Any

from msgspec import UNSET

from inflaters.errors import Error, InvalidValueError, ModelError
from mobile_runtime.formats.bundles import Bundle, bundle_attributes, bundle_in
from mobile_runtime.formats.container import (
    StoredObject,
    StoredTensor,
    named_tensors,
    named_values,
    parser,
)
from mobile_runtime.formats.info import Format, ModelInfo
from mobile_runtime.formats.interface import ExtraFile, Interface, MethodInterface
from mobile_runtime.formats.precision import Precision
from mobile_runtime.formats.signatures import Signature
from mobile_runtime.formats.torchscript.digest import zip_digest
from mobile_runtime.formats.torchscript.flatbuffer import FlatbufferContainer
from mobile_runtime.formats.torchscript.interface import constant_value, input_slots, output_slots
from mobile_runtime.formats.torchscript.load_errors import load_error
from mobile_runtime.formats.torchscript.plain_operators import PLAIN_ENGINE
from mobile_runtime.formats.torchscript.precision import precision_of
from mobile_runtime.formats.torchscript.source import (
    METHOD,
    Unstorable,
    definitions_in,
    method_spans,
    result_types,
    signatures_of,
)
from mobile_runtime.formats.torchscript.state_changes import changes_state
from mobile_runtime.formats.torchscript.zipped import ZipContainer
from mobile_runtime.manifest.model import (
    ATTRIBUTE,
    GENERATOR,
    GET_INDEX,
    GET_INFO,
    JUDGE,
    RUN_SELF_TEST,
    ModelDigest,
    bundle_methods,
)
from mobile_runtime.support.fields import Pages
from mobile_runtime.wire.protocol import ModelFile

_UNCALLABLE = r"Union\[|__torch__"
_LOOSE = r"(List|Dict)\[.*\b(Optional|Any|number)\b"


class ScriptInfo(ModelInfo):
    container: ZipContainer | FlatbufferContainer
    may_have_accessors = True  # freezing upstream's bundle leaves only those

    @functools.cached_property
    def definitions(self) -> dict[str, str]:
        """The source of each class and function, by its qualified name."""
        return definitions_in(self.container.sources)

    @functools.cached_property
    @parser
    def signatures(self) -> Mapping[str, Signature]:
        accessors = {name for name in self.added_methods if not name.startswith(GENERATOR)}
        root = self.container.root.type_name
        return signatures_of(root, self.definitions, self._constant, accessors)

    @functools.cached_property
    def added_methods(self) -> Collection[str]:
        return self._added_to(self.container.root)

    @functools.cached_property
    def has_self_test(self) -> bool:
        return not {GET_INDEX, RUN_SELF_TEST}.isdisjoint(self.added_methods)

    @functools.cached_property
    def nested_methods(self) -> Mapping[str, Collection[str]]:
        """The methods that bundles have added to submodules, by class.

        A file that has been through torch's flatbuffer also has classes which no module uses.
        """
        modules = {
            name: StoredObject(name)
            for name, source in self.definitions.items()
            if f"\n  {ATTRIBUTE}" in source and name != self.container.root.type_name
        }
        modules |= {x.type_name: x for x in self._bundled_submodules.values()}
        return {name: self._added_to(module) for name, module in modules.items()}

    @parser
    def nested_bundles(self) -> Mapping[str, Bundle]:
        runtime, modules = self.format.runtime, self._bundled_submodules
        return {path: bundle_in(self.container, runtime, x) for path, x in modules.items()}

    @functools.cached_property
    @parser
    def _bundled_submodules(self) -> dict[str, StoredObject]:
        """The submodules that have a bundle, or just its methods after freezing, by path."""
        return {
            path: value
            for path, value in named_values(self.container.root.state)
            if isinstance(value, StoredObject)
            and (bundle_attributes(value) or GET_INFO in self._methods(value))
        }

    @parser
    def _added_to(self, module: StoredObject) -> set[str]:
        """Return the methods that a bundle added to `module`.

        A method named like a self-test counts only if the bundle has one.
        """
        methods = self._methods(module)
        self_test = not methods.isdisjoint((GET_INDEX, RUN_SELF_TEST))
        try:
            if self_test and module.state is not None:
                is_root, runtime = module is self.container.root, self.format.runtime
                bundle = self.bundle if is_root else bundle_in(self.container, runtime, module)
                self_test = bundle.manifest.self_test
        except Error:  # a damaged bundle can still be stripped
            self_test = False
        return set(bundle_methods(methods, self_test=self_test or JUDGE in methods))

    def _methods(self, module: StoredObject) -> set[str]:
        return set(METHOD.findall(self.definitions.get(module.type_name, "")))

    @functools.cached_property
    @parser
    def digest(self) -> ModelDigest:
        if isinstance(self.container, FlatbufferContainer):  # whose code we do not read
            whole = hashlib.sha256()
            for chunk in Pages(self.file).chunks(0, self.size):
                whole.update(chunk)
            return ModelDigest(whole.digest())
        added = {**self.nested_methods, self.container.root.type_name: self.added_methods}
        return ModelDigest(zip_digest(self.container, self.definitions, added))

    def changes_state(self, method: str) -> bool:
        """Return whether a call may change the model, erring towards yes."""
        return changes_state(self.definitions, self.container.root, method)

    @functools.cached_property
    @parser
    def interface(self) -> Interface:
        source, methods = self.definitions[self.container.root.type_name], []
        results, spans = result_types(source, self.definitions), method_spans(source)
        for name, signature in self.signatures.items():
            value: object = UNSET
            if not signature.parameters:
                body, constants = source[slice(*spans[name])], self.container.source_constants
                value = constant_value(body, self.container, constants)
            method = MethodInterface(
                name=name,
                inputs=list(input_slots(signature, self.bundle.manifest.method(name).input_specs)),
                outputs=output_slots(results.get(name)),
                returns=str(results[name]) if name in results else None,
                value=value,
                stateful=self.changes_state(name),
            )
            methods.append(method)
        files = (
            ExtraFile(name=name, bytes=size, crc32=f"{checksum:08x}")
            for name, (size, checksum) in sorted(self.container.extra_checksums().items())
        )
        return Interface.of(methods, list(files))

    @functools.cached_property
    def precision(self) -> Precision:
        return precision_of(self.container, self.container.sources)

    @functools.cached_property
    def prepacked(self) -> bool:
        """Whether the model needs XNNPACK, and has the source that a plain copy is made from."""
        return isinstance(self.container, ZipContainer) and any(
            "ops.prepacked." in source for source in self.container.sources.values()
        )

    @functools.cached_property
    def for_worker(self) -> ModelFile:
        self.check_intact()
        uncallable, loose = self._methods_taking(_UNCALLABLE), self._methods_taking(_LOOSE)
        return ModelFile(self.path, self.format.engine, (), uncallable, loose, self.prepacked)

    def load_error(self, name: str, reason: str) -> ModelError:
        return load_error(name, reason, self.container.sources, self.container.operators)

    def check_callable(self, methods: Sequence[str], device: str, *, native: bool) -> None:
        if self.format is LITE:
            self._check_devices()
        if not native:  # the Python worker falls back on the full engine
            return
        if self.format is TORCHSCRIPT:
            raise InvalidValueError(
                f"{device} runs the lite interpreter, and {self.path} is full TorchScript. "
                "Write it as a .ptl, with `model-bundler add` or bundler.save."
            )
        for method in self._methods_taking(_UNCALLABLE):
            if method in methods:
                raise InvalidValueError(
                    f"The lite interpreter on {device} cannot call {method}, which takes "
                    "a NamedTuple or a Union. Give it plain types, or choose another with --method."
                )

    def engine_notes(self, engines: Iterable[tuple[str, str]]) -> list[str]:
        engines = list(engines)
        never = "the lite interpreter cannot take a NamedTuple or a Union, even on a phone"
        here = "Python cannot pass the lite interpreter an empty or loosely typed list or dict"
        moved = (name for name, engine in engines if engine == "jit" != self.format.engine)
        return self.stand_in_notes(engine for _, engine in engines) + [
            f"{name} ran on the full TorchScript engine, as "
            f"{never if name in self._methods_taking(_UNCALLABLE) else here}."
            for name in dict.fromkeys(moved)
        ]

    def stand_in_notes(self, engines: Iterable[str]) -> list[str]:
        if PLAIN_ENGINE not in engines:
            return []
        return [
            "The model needs XNNPACK, which this torch lacks, so a temporary copy with plain "
            "operators ran in its place, on the full TorchScript engine."
        ]

    def _check_devices(self) -> None:
        """Raise if a tensor was saved off the CPU. Python can move it there, but an app cannot."""
        tensors = named_tensors([self.container.root, self.container.constants])
        if device := next((x.device for _, x in tensors if x.device != "cpu"), None):
            raise ModelError(
                f"{self.path} has tensors that were saved on {device}, so an app cannot load it.\n"
                "Move the model to the CPU and save it again: "
                "bundler.save(torch.jit.load(path, map_location='cpu'), path)."
            )

    def _methods_taking(self, pattern: str) -> tuple[str, ...]:
        return tuple(
            name
            for name, signature in self.signatures.items()
            if any(re.search(pattern, annotation) for annotation in signature.types)
        )

    @parser
    def _constant(self, index: int) -> Any:
        return self._loaded(self.container.source_constants[index])

    def _loaded(self, value: Any) -> Any:
        """Return a stored value with its tensors read from the file."""
        if isinstance(value, StoredTensor):
            from mobile_runtime.formats.tensors import read_tensor  # which needs NumPy

            quantized = value.dtype.startswith("q")
            return Unstorable() if quantized else read_tensor(self.container, value)
        if isinstance(value, dict):
            return {key: self._loaded(item) for key, item in value.items()}
        return type(value)(map(self._loaded, value)) if isinstance(value, list | tuple) else value


def _is_zip(head: bytes) -> bool:
    return head.startswith(b"PK")


def _read_zip(file: IO[bytes], path: str) -> ScriptInfo:
    container = ZipContainer(file, path)
    return ScriptInfo(file, LITE if container.has_bytecode else TORCHSCRIPT, container)


def _read_flatbuffer(file: IO[bytes], path: str) -> ScriptInfo:
    return ScriptInfo(file, FLATBUFFER, FlatbufferContainer(file, path))


TORCHSCRIPT = Format(
    "torchscript", "TorchScript", ".pt", "torch", "jit", _is_zip, _read_zip, for_phones=False
)
LITE = Format("lite", "lite zip", ".ptl", "torch", "lite", _is_zip, _read_zip)
FLATBUFFER = Format(
    "flatbuffer",
    "lite flatbuffer",
    ".ptl",
    "torch",
    "lite",
    lambda head: head[4:8] == b"PTMF",
    _read_flatbuffer,
    read_only=True,
)
