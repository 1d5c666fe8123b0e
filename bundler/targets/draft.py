"""A bundle being put together, for whichever runtime."""

import abc
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bundler.support.samples import Sample
from bundler.targets.arguments import Converter, checked_text, unconverted
from bundler.targets.input_specs import check_sample
from bundler.targets.schemas import Schema, bind
from inflaters.errors import InvalidValueError
from inflaters.packing import Packer
from mobile_runtime.manifest.model import (
    CheckOptions,
    Helper,
    Key,
    Kind,
    Manifest,
    Method,
    StoredSample,
    Value,
)
from mobile_runtime.manifest.writer import Payload, write_bundle
from mobile_runtime.support.limits import Limits
from mobile_runtime.support.progress import Progress
from mobile_runtime.support.wording import counted, sample_place


class Draft(abc.ABC):
    def __init__(
        self,
        packer: Packer,
        payload: Payload,
        progress: Progress,
        companion: bool,
        own: Manifest | None,
    ) -> None:
        """`own` is the bundle that the model has. Its specs outlast its samples."""
        self.input_specs = (
            {method.name: method.input_specs for method in own.methods} if own else {}
        )
        self.manifest = Manifest(())  # as it was last stored
        self.notes: dict[str, None] = {}  # what the user should know, once each
        self._packer, self._payload, self._progress = packer, payload, progress
        self._methods: dict[str, Method] = {}
        self._engine, self._companion = "", companion
        self._limits = Limits.current()

    @abc.abstractmethod
    def schema(self, name: str) -> Schema: ...

    @abc.abstractmethod
    def attach(self) -> None:
        """Give the model its accessors and its manifest."""

    @abc.abstractmethod
    def store(self, manifest: Manifest) -> None:
        """Write the manifest, which may since have gained expected outputs."""

    @abc.abstractmethod
    def model(self) -> Any:
        """What `bundler.save` takes."""

    @abc.abstractmethod
    def _converter(self, samples: int) -> Converter: ...

    @abc.abstractmethod
    def _changes_state(self, name: str) -> bool: ...

    @abc.abstractmethod
    def _restore(self, helpers: Sequence[Helper]) -> None:
        """The code of an earlier bundle's custom values."""

    def _fitted(
        self, schema: Schema, arguments: tuple[Value, ...], place: str
    ) -> tuple[Value, ...]:
        """As the runtime needs them, where their types do not say all."""
        return arguments

    def count(self, name: str) -> int:
        return len(self._methods[name].samples) if name in self._methods else 0

    def sample(self, key: Key) -> StoredSample:
        return self._methods[key[0]].samples[key[1]]

    def keep(self, earlier: Manifest, *, other_runtime: bool = False) -> None:
        """Start from the samples of an earlier bundle, as they were recorded."""
        self._restore(earlier.helpers)
        self._engine = "" if other_runtime else earlier.quantized_engine
        for method in earlier.methods:
            schema, samples = self.schema(method.name), []
            converter = self._converter(len(method.samples))
            if not other_runtime and schema.types != method.argument_types:
                raise InvalidValueError(
                    f"The samples to keep take ({', '.join(method.argument_types)}), but the "
                    f"method is {schema}. Make new ones for this model."
                )
            for index, sample in enumerate(method.samples):
                arguments, place = sample.arguments, method.place(index)
                if other_runtime:
                    self._progress(f"Packing {place}")
                    arguments = self._converted(
                        schema, self._carried(schema, method, index), converter, place
                    )
                # What one quantized engine answered says little about another.
                expectation = (
                    None if earlier.quantized_engine != self._engine else sample.expectation
                )
                fitted = self._fitted(schema, arguments, place)
                samples.append(replace(sample, arguments=fitted, expectation=expectation))
            self._set(schema, samples, method.info)
            self._packer.avoid_seeds(t for sample in samples for t in sample.tensors())

    def _carried(self, schema: Schema, method: Method, index: int) -> Sample:
        """An export has only the arguments that it was given, and TorchScript stores defaults."""
        given = dict(zip(method.argument_names, method.samples[index].arguments, strict=True))
        names = [parameter.name for parameter in schema.parameters]
        if not set(names) <= set(given):
            names = list(given)[: len(names)]
        if dropped := [name for name in given if name not in names]:
            self.notes[
                f"{method.name} now takes {counted(len(names), 'argument')}, so its samples lose "
                f"{', '.join(dropped)}."
            ] = None
        return Sample([unconverted(given[name], f"{method.place(index)}.{name}") for name in names])

    def add(
        self,
        name: str,
        samples: Sequence[Sample] | None,
        info: Sequence[str] = (),
        check_options: Sequence[CheckOptions] = (),
    ) -> None:
        """Add to a method's samples. With None, the model's own generator makes them."""
        schema, earlier = self.schema(name), self._methods.get(name, Method(name))
        count = sum(map(self.count, self._methods)) + len(samples or ())
        self._limits.check("samples", count, "The bundle")
        stored = list(earlier.samples)
        seen = {str(earlier.label(index)) for index in range(len(stored))}
        converter = self._converter(len(samples or ()))
        for index, sample in enumerate(samples or (), len(stored)):
            place = sample_place(name, sample.name or index)
            self._progress(f"Packing {place}")
            label = str(sample.name or index)
            if label in seen:
                raise InvalidValueError(
                    f"Two samples are called {place}. Give the later one a name of its own."
                )
            seen.add(label)
            for text, what in ((sample.name, "name"), (sample.note, "note")):
                checked_text("" if text is None else text, f"The {what} of {name}[{index}]")
            arguments = self._fitted(
                schema, self._converted(schema, sample, converter, place), place
            )
            options = (
                check_options[index - len(earlier.samples)] if check_options else CheckOptions()
            )
            stored.append(StoredSample(arguments, sample.name, sample.note, check_options=options))
            memory = sum(tensor.memory_bytes for tensor in stored[-1].tensors())
            self._limits.check("sample_bytes", memory, f"Sample {place}")
        texts = earlier.info + tuple(checked_text(text, f"Each info of {name}") for text in info)
        self._set(schema, None if samples is None else stored, texts)

    def _converted(
        self, schema: Schema, sample: Sample, converter: Converter, place: str
    ) -> tuple[Value, ...]:
        values = bind(schema, sample.args, sample.kwargs or {}, place)
        return tuple(
            converter.convert(value, parameter.type, f"{place}.{parameter.name}")
            for parameter, value in zip(schema.parameters, values, strict=True)
        )

    def _set(
        self, schema: Schema, samples: list[StoredSample] | None, info: tuple[str, ...]
    ) -> None:
        names, specs = [p.name for p in schema.parameters], self.input_specs.get(schema.name, ())
        for index, sample in enumerate(samples or () if specs else ()):
            tensors = {
                path: (x.dtype.name, x.layout.shape) if (x := value.tensor) else None
                for name, argument in zip(names, sample.arguments, strict=True)
                for path, value in argument.leaves(name)
                if value.kind in (Kind.TENSOR, Kind.CUSTOM)
            }
            check_sample(specs, tensors, sample_place(schema.name, sample.name or index))
        self._methods[schema.name] = Method(
            schema.name,
            tuple(names),
            schema.types,
            tuple(samples or ()),
            info,
            opaque=samples is None,
            stateful=self._changes_state(schema.name),
            input_specs=specs,
        )

    def _manifest(self, helpers: Sequence[Helper] = ()) -> Manifest:
        return Manifest(
            tuple(self._methods.values()), tuple(helpers), self._engine, self._companion
        )

    def _blob(self, manifest: Manifest) -> bytes:
        self.manifest = manifest
        blob = write_bundle(manifest, self._payload)
        self._limits.check("bundle_bytes", len(blob), "The bundle")
        return blob
