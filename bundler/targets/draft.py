"""Builds a manifest from samples. It needs no torch, and knows the runtime only as a `Target`."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from msgspec import structs

from bundler.support import scenarios
from bundler.support.samples import Sample, method_name
from bundler.support.scenarios import Scenario, Stream
from bundler.targets.arguments import Converter, checked_text, unconverted
from bundler.targets.base import Target
from bundler.targets.binding import bind
from bundler.targets.input_specs import check_sample
from bundler.targets.steps import as_written, chunks_of, prepared, with_default_methods
from inflaters.errors import InvalidValueError, NotFoundError
from inflaters.packing import Packer
from mobile_runtime.formats import Signature
from mobile_runtime.manifest import (
    CheckOptions,
    Kind,
    Label,
    Manifest,
    Method,
    Step,
    StoredSample,
    Value,
)
from mobile_runtime.support import Limits, Progress, counted, no_method, sample_place, silent


class Draft:
    def __init__(self, target: Target, packer: Packer, progress: Progress = silent) -> None:
        own = target.model.bundle.manifest.methods  # whose input specs outlast their samples
        self.input_specs = {method.name: method.input_specs for method in own}
        self.target, self._packer, self._progress = target, packer, progress
        self._signatures: Mapping[str, Signature] = target.signatures({})
        self._methods: dict[str, Method] = {}
        self._steps: dict[str, list[StoredSample]] = {}  # of scenarios; they follow the samples
        self._converters: dict[str, Converter] = {}  # for each method's steps
        self._quantized_engine = ""
        self._limits = Limits.current()
        self._kept: dict[
            Label, int
        ] = {}  # the index of each named sample that a new one may replace
        self.replaced: list[Label] = []

    def signature(self, name: str) -> Signature:
        if name not in self._signatures:
            raise NotFoundError(
                no_method("The model", name, self._signatures) + self.target.missing_method_hint
            )
        return self._signatures[name]

    def count(self, name: str) -> int:
        return len(self._methods[name].samples) if name in self._methods else 0

    def manifest(self) -> Manifest:
        helpers = self.target.helpers.defined if self.target.helpers else ()
        methods = tuple(
            replace(method, samples=(*method.samples, *self._steps.get(name, ())))
            for name, method in self._methods.items()
        )
        return Manifest(methods, tuple(helpers), self._quantized_engine, self.target.companion)

    def keep(
        self, earlier: Manifest, *, other_runtime: bool = False, to_replace: Collection[str] = ()
    ) -> None:
        """Start from an earlier bundle's samples and scenarios, with their recorded outputs.

        The seeds of the samples named in `to_replace` stay free, so that a template gets them
        again.
        """
        named = earlier.by_label().items()
        self._kept = {label: key[1] for label, key in named if isinstance(label[1], str)}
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
                place = method.place(index)
                if sample.step and (other_runtime or _is_plain_generation(sample)):
                    sample = self._carried_step(signature, method, index, converter, other_runtime)
                elif other_runtime:
                    self._progress(f"Packing {place}")
                    values, names = self._carried(signature, method, index)
                    carried = bind(signature, [values[name] for name in names], {}, place)
                    sample = replace(
                        sample, arguments=_converted(signature, carried, converter, place)
                    )
                fitted = self.target.fitted(signature, sample.arguments, place, carried=True)
                samples.append(replace(sample, arguments=fitted))
            self._set(signature, samples[: method.count], method.info)
            self._steps[method.name] = samples[method.count :]
            staying = (sample for sample in samples if sample.name not in to_replace)
            self._packer.avoid_seeds(t for sample in staying for t in sample.tensors())

    def add(
        self,
        name: str,
        samples: Sequence[Sample] | None,
        info: Sequence[str] = (),
        check_options: Sequence[CheckOptions] = (),
    ) -> list[Label]:
        """Add samples to a method. With None, the model's own generator makes them.

        A new sample replaces a kept one of the same name.
        """
        signature, earlier = self.signature(name), self._methods.get(name, Method(name))
        self._check_count(len(samples or ()))
        stored, seen, labels = list(earlier.samples), self._labels(name), list[Label]()
        converter = self._converter(len(samples or ()))
        for position, sample in enumerate(samples or ()):
            index = len(stored)
            place, label = sample_place(name, sample.name or index), str(sample.name or index)
            self._progress(f"Packing {place}")
            labels.append((name, sample.name or index))
            if labels[-1] in self._kept and self._kept[labels[-1]] < len(earlier.samples):
                index = self._kept.pop(labels[-1])
                self.replaced.append(labels[-1])
            elif label in seen:
                raise InvalidValueError(
                    f"Two samples are called {place}. Give the later one a name of its own."
                )
            seen.add(label)
            for text, what in ((sample.name, "name"), (sample.note, "note")):
                checked_text("" if text is None else text, f"The {what} of {name}[{index}]")
            values = bind(signature, sample.args, sample.kwargs or {}, place)
            converted = _converted(signature, values, converter, place)
            arguments = self.target.fitted(signature, converted, place, carried=False)
            options = check_options[position] if check_options else CheckOptions()
            made = StoredSample(arguments, sample.name, sample.note, check_options=options)
            stored[index : index + 1] = [made]
            self._check_memory(made, place)
        texts = earlier.info + tuple(checked_text(text, f"Each info of {name}") for text in info)
        self._set(signature, None if samples is None else stored, texts)
        return labels

    def add_scenario(self, scenario: Scenario, options: CheckOptions) -> Label:
        """Store each of a scenario's steps with the samples of its method."""
        scenario = with_default_methods(scenario, self._signatures)
        methods = [method_name(call.method) for call in scenario.calls]
        self._drop_kept_scenario((methods[0], scenario.name or ""))
        name = self._scenario_name(scenario, methods)
        note = None if scenario.note is None else checked_text(scenario.note, f"The note of {name}")
        self._check_count(len(methods))
        for position, (method, call) in enumerate(zip(methods, scenario.calls, strict=True)):
            signature, place = self.signature(method), sample_place(method, name)
            self._progress(f"Packing {place}")
            converter = self._converters.setdefault(method, self._converter(methods.count(method)))
            arguments, step = self._step(signature, call, position, converter, place)
            arguments = self.target.fitted(signature, arguments, place, carried=False)
            stored = StoredSample(arguments, name, step=step)
            self._check_memory(stored, place)
            if method not in self._methods:
                self._set(signature, [], ())
            first = replace(stored, note=note, check_options=options)
            self._steps.setdefault(method, []).append(stored if position else first)
        calls = sum(x.step.calls for steps in self._steps.values() for x in steps if x.step)
        self._limits.check("calls", calls, "The bundle")
        return methods[0], name

    def _drop_kept_scenario(self, label: Label) -> None:
        is_scenario = any(step.name == label[1] for step in self._steps.get(label[0], ()))
        if label not in self._kept or not is_scenario:
            return
        del self._kept[label]
        self.replaced.append(label)
        for method, steps in self._steps.items():
            steps[:] = [step for step in steps if step.name != label[1]]
            if not steps and not self.count(method):
                self._methods.pop(method, None)

    def _scenario_name(self, scenario: Scenario, methods: Sequence[str]) -> str:
        taken = {step.name for steps in self._steps.values() for step in steps}
        taken.update(*map(self._labels, set(methods)))
        if scenario.name is None:
            kind = type(scenario if scenario.calls[1:] else scenario.calls[0]).__name__.lower()
            names = itertools.chain([kind], (f"{kind}-{n}" for n in itertools.count(2)))
            return next(name for name in names if name not in taken)
        name = checked_text(scenario.name, "A scenario's name")
        if name in taken or not name or name.isdecimal():
            raise InvalidValueError(
                f"A scenario cannot be called {name!r}, which is "
                f"{'taken' if name in taken else 'no word'}. Give it a name of its own."
            )
        return name

    def _labels(self, name: str) -> set[str]:
        method = self._methods.get(name, Method(name))
        labels = {str(method.label(index)) for index in range(len(method.samples))}
        return labels | {str(step.name) for step in self._steps.get(name, ())}

    def _check_count(self, more: int) -> None:
        count = sum(map(self.count, self._methods)) + sum(map(len, self._steps.values()))
        self._limits.check("samples", count + more, "The bundle")

    def _check_memory(self, sample: StoredSample, place: str) -> None:
        memory = sum(tensor.memory_bytes for tensor in sample.tensors())
        self._limits.check("sample_bytes", memory, f"Sample {place}")

    def _converter(self, samples: int) -> Converter:
        return Converter(self._packer, self.target.helpers, self.target.costs(samples))

    def _step(
        self,
        signature: Signature,
        call: scenarios.Step,
        position: int,
        converter: Converter,
        place: str,
    ) -> tuple[tuple[Value, ...], Step]:
        values, step = prepared(call, position, signature, self.target.model, place)
        arguments = _converted(signature, values, converter, place)
        if isinstance(call, Stream):
            step = structs.replace(step, chunks=chunks_of(call, signature, arguments, place))
        return arguments, step

    def _carried(
        self, signature: Signature, method: Method, index: int
    ) -> tuple[dict[str, Any], Sequence[str]]:
        """Return a sample's arguments in order, by their names here, and the names that stay.

        An export has only the arguments that it was given, and TorchScript all.
        """
        old, new = list(method.argument_names), list(signature.names)
        if not set(new) <= set(old):  # so they are matched by position
            old = [
                *new[: len(old)],
                *(f"{name} " if name in new else name for name in old[len(new) :]),
            ]
        if dropped := [name.strip() for name in old if name not in new]:
            self.target.notes[
                f"{method.name} now takes {counted(len(new), 'argument')}, so its samples lose "
                f"{', '.join(dropped)}."
            ] = None
        values = {
            name: unconverted(value, f"{method.place(index)}.{name}") if name in new else None
            for name, value in zip(old, method.samples[index].arguments, strict=True)
        }
        return values, [name for name in new if name in values]

    def _carried_step(
        self,
        signature: Signature,
        method: Method,
        index: int,
        converter: Converter,
        other_runtime: bool,
    ) -> StoredSample:
        """Prepare a copied step again, as this model may take its arguments differently."""
        sample, place = method.samples[index], method.place(index)
        old = cast(Step, sample.step)
        cache = old.decoding.cached if old.decoding and not other_runtime else None
        call = as_written(method.name, old, *self._carried(signature, method, index), cache=cache)
        arguments, step = self._step(signature, call, old.position, converter, place)
        decoding = (
            old.decoding and step.decoding and step.decoding.with_generated(old.decoding.generated)
        )
        step = structs.replace(step, decoding=decoding, digests=old.digests)
        return replace(sample, arguments=arguments, step=step)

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


def _converted(
    signature: Signature, values: Sequence[Any], converter: Converter, place: str
) -> tuple[Value, ...]:
    return tuple(
        converter.convert(value, parameter.type, f"{place}.{parameter.name}")
        for parameter, value in zip(signature.parameters, values, strict=True)
    )


def _is_plain_generation(sample: StoredSample) -> bool:
    custom = any(value.kind is Kind.CUSTOM for value in sample.values())
    return bool(sample.step and sample.step.decoding) and not custom
