"""Builds a manifest from samples. It needs no torch, and knows the runtime only as a `Target`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bundler.support.samples import Sample
from bundler.targets.arguments import Converter, checked_text, unconverted
from bundler.targets.base import Target
from bundler.targets.binding import bind
from bundler.targets.input_specs import check_sample
from inflaters.errors import InvalidValueError, NotFoundError
from inflaters.packing import Packer
from mobile_runtime.formats.signatures import Signature
from mobile_runtime.manifest.model import (
    CheckOptions,
    Key,
    Kind,
    Manifest,
    Method,
    StoredSample,
    Value,
)
from mobile_runtime.support.limits import Limits
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.wording import choices, counted, sample_place


class Draft:
    def __init__(self, target: Target, packer: Packer, progress: Progress = silent) -> None:
        own = target.model.bundle.manifest.methods  # whose input specs outlast their samples
        self.input_specs = {method.name: method.input_specs for method in own}
        self.target, self._packer, self._progress = target, packer, progress
        self._signatures: Mapping[str, Signature] = target.signatures({})
        self._methods: dict[str, Method] = {}
        self._quantized_engine = ""
        self._limits = Limits.current()

    def signature(self, name: str) -> Signature:
        if name not in self._signatures:
            raise NotFoundError(
                f"The model has no method {name!r}. {choices(name, self._signatures)}"
                f"{self.target.missing_method_hint}"
            )
        return self._signatures[name]

    def count(self, name: str) -> int:
        return len(self._methods[name].samples) if name in self._methods else 0

    def sample(self, key: Key) -> StoredSample:
        return self._methods[key[0]].samples[key[1]]

    def manifest(self) -> Manifest:
        helpers = self.target.helpers.defined if self.target.helpers else ()
        methods = tuple(self._methods.values())
        return Manifest(methods, tuple(helpers), self._quantized_engine, self.target.companion)

    def keep(self, earlier: Manifest, *, other_runtime: bool = False) -> None:
        """Start from the samples of an earlier bundle, as they were recorded."""
        if self.target.helpers:  # without them, the samples that use one are refused by name
            for helper in earlier.helpers:
                self.target.helpers.restore(helper)
        self._quantized_engine = "" if other_runtime else earlier.quantized_engine
        self._signatures = self.target.signatures(
            {m.name: m.argument_names for m in earlier.methods}
        )
        for method in earlier.methods:
            signature, samples = self.signature(method.name), []
            converter = self._converter(len(method.samples))
            if not other_runtime and signature.types != method.argument_types:
                raise InvalidValueError(
                    f"The samples to keep take ({', '.join(method.argument_types)}), but the "
                    f"method is {signature}. Make new ones for this model."
                )
            for index, sample in enumerate(method.samples):
                arguments, place = sample.arguments, method.place(index)
                if other_runtime:
                    self._progress(f"Packing {place}")
                    carried = self._carried(signature, method, index)
                    arguments = self._converted(signature, carried, converter, place)
                # What one quantized engine answered says little about another.
                comparable = earlier.quantized_engine == self._quantized_engine
                expectation = sample.expectation if comparable else None
                fitted = self.target.fitted(signature, arguments, place, carried=True)
                samples.append(replace(sample, arguments=fitted, expectation=expectation))
            self._set(signature, samples, method.info)
            self._packer.avoid_seeds(t for sample in samples for t in sample.tensors())

    def add(
        self,
        name: str,
        samples: Sequence[Sample] | None,
        info: Sequence[str] = (),
        check_options: Sequence[CheckOptions] = (),
    ) -> None:
        """Add to a method's samples. With None, the model's own generator makes them."""
        signature, earlier = self.signature(name), self._methods.get(name, Method(name))
        count = sum(map(self.count, self._methods)) + len(samples or ())
        self._limits.check("samples", count, "The bundle")
        stored = list(earlier.samples)
        seen = {str(earlier.label(index)) for index in range(len(stored))}
        converter = self._converter(len(samples or ()))
        for position, sample in enumerate(samples or ()):
            index = len(stored)
            place, label = sample_place(name, sample.name or index), str(sample.name or index)
            self._progress(f"Packing {place}")
            if label in seen:
                raise InvalidValueError(
                    f"Two samples are called {place}. Give the later one a name of its own."
                )
            seen.add(label)
            for text, what in ((sample.name, "name"), (sample.note, "note")):
                checked_text("" if text is None else text, f"The {what} of {name}[{index}]")
            converted = self._converted(signature, sample, converter, place)
            arguments = self.target.fitted(signature, converted, place, carried=False)
            options = check_options[position] if check_options else CheckOptions()
            stored.append(StoredSample(arguments, sample.name, sample.note, check_options=options))
            memory = sum(tensor.memory_bytes for tensor in stored[-1].tensors())
            self._limits.check("sample_bytes", memory, f"Sample {place}")
        texts = earlier.info + tuple(checked_text(text, f"Each info of {name}") for text in info)
        self._set(signature, None if samples is None else stored, texts)

    def _converter(self, samples: int) -> Converter:
        return Converter(self._packer, self.target.helpers, self.target.costs(samples))

    def _carried(self, signature: Signature, method: Method, index: int) -> Sample:
        """Match arguments by name: an export has only those it was given, TorchScript all."""
        given = dict(zip(method.argument_names, method.samples[index].arguments, strict=True))
        names = list(signature.names)
        if not set(names) <= set(given):
            names = list(given)[: len(names)]
        if dropped := [name for name in given if name not in names]:
            self.target.notes[
                f"{method.name} now takes {counted(len(names), 'argument')}, so its samples lose "
                f"{', '.join(dropped)}."
            ] = None
        return Sample([unconverted(given[name], f"{method.place(index)}.{name}") for name in names])

    def _converted(
        self, signature: Signature, sample: Sample, converter: Converter, place: str
    ) -> tuple[Value, ...]:
        values = bind(signature, sample.args, sample.kwargs or {}, place)
        return tuple(
            converter.convert(value, parameter.type, f"{place}.{parameter.name}")
            for parameter, value in zip(signature.parameters, values, strict=True)
        )

    def _set(
        self, signature: Signature, samples: list[StoredSample] | None, info: tuple[str, ...]
    ) -> None:
        input_specs = self.input_specs.get(signature.name, ())
        for index, sample in enumerate(samples if samples and input_specs else ()):
            tensors = {
                path: (x.dtype.name, x.layout.shape) if (x := value.tensor) else None
                for name, argument in zip(signature.names, sample.arguments, strict=True)
                for path, value in argument.leaves(name)
                if value.kind in (Kind.TENSOR, Kind.CUSTOM)
            }
            check_sample(input_specs, tensors, sample_place(signature.name, sample.name or index))
        self._methods[signature.name] = Method(
            signature.name,
            signature.names,
            signature.types,
            tuple(samples or ()),
            info,
            opaque=samples is None,
            stateful=self.target.changes_state(signature.name),
            input_specs=input_specs,
        )
