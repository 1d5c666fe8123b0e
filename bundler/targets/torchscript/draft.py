"""A bundle being put together on a private copy of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bundler.samples import Sample
from bundler.targets.torchscript import copies, private
from bundler.targets.torchscript.accessors import accessor_source
from bundler.targets.torchscript.arguments import Converter, bind, checked_text, signature
from bundler.targets.torchscript.effects import changes_state
from bundler.targets.torchscript.helpers import Helpers
from bundler.targets.torchscript.private import Module
from inflaters.errors import InvalidValueError, ModelError, NotFoundError
from inflaters.packing import Packer
from mobile_runtime.limits import Limits
from mobile_runtime.manifest.model import ATTRIBUTE, Manifest, Method, StoredSample, Wish
from mobile_runtime.manifest.writer import Payload, write_bundle
from mobile_runtime.steps import Step, silent
from mobile_runtime.torch_errors import TorchFailure, cause
from mobile_runtime.wording import choices


class Draft:
    def __init__(
        self, model: Module, packer: Packer, step: Step = silent, *, companion: bool = False
    ) -> None:
        """For a companion file, `model` is a stand-in that has only the signatures."""
        copies.check_can_carry_bundle(model)
        self.module = copies.bare_copy(model)
        self.source = ""
        self._own_methods = private.method_names(self.module)
        self._helpers = Helpers(self.module)
        self._packer, self._step = packer, step
        self._methods: dict[str, Method] = {}
        self._engine, self._companion = "", companion
        self._payload = Payload()
        self._limits = Limits.current()

    def keep(self, earlier: Manifest) -> None:
        """Start from the samples of an earlier bundle, as they were recorded."""
        for helper in earlier.helpers:
            self._helpers.restore(helper)
        for method in earlier.methods:
            schema = self.schema(method.name)
            if tuple(p.type.annotation_str for p in schema.arguments[1:]) != method.argument_types:
                raise InvalidValueError(
                    f"The samples to keep take ({', '.join(method.argument_types)}), but the "
                    f"method is {signature(method.name, schema)}. Make new ones for this model."
                )
            self._methods[method.name] = method
            self._packer.avoid_seeds(t for sample in method.samples for t in sample.tensors())
        self._engine = earlier.quantized_engine

    def schema(self, name: str) -> Any:
        if name not in self._own_methods:
            raise NotFoundError(
                f"The model has no method {name!r}. {choices(name, self._own_methods)} "
                "Other methods than forward need @torch.jit.export, or torch.jit.trace_module."
            )
        return private.method(self.module, name).schema

    def count(self, name: str) -> int:
        return len(self._methods[name].samples) if name in self._methods else 0

    def add(
        self,
        name: str,
        samples: Sequence[Sample] | None,
        info: Sequence[str] = (),
        wishes: Sequence[Wish] = (),
    ) -> None:
        """Add to a method's samples. With None, the model's own generator makes them."""
        schema, earlier = self.schema(name), self._methods.get(name, Method(name))
        count = sum(map(self.count, self._methods)) + len(samples or ())
        self._limits.check("samples", count, "The bundle")
        parameters, stored = schema.arguments[1:], list(earlier.samples)
        seen = {str(earlier.label(index)) for index in range(len(stored))}
        converter = Converter(self._packer, self._helpers, len(samples or ()))
        for index, sample in enumerate(samples or (), len(stored)):
            place = f"{name}[{index if sample.name is None else sample.name!r}]"
            self._step(f"Packing {place}")
            label = str(index if sample.name is None else sample.name)
            if label in seen:
                raise InvalidValueError(f"Two samples are called {place}. Rename one.")
            seen.add(label)
            for text, what in ((sample.name, "name"), (sample.note, "note")):
                checked_text("" if text is None else text, f"The {what} of {name}[{index}]")
            values = bind(schema, sample.args, sample.kwargs or {}, place)
            arguments = tuple(
                converter.convert(value, parameter.type, f"{place}.{parameter.name}")
                for parameter, value in zip(parameters, values, strict=True)
            )
            wish = wishes[index - len(earlier.samples)] if wishes else Wish()
            stored.append(StoredSample(arguments, sample.name, sample.note, wish=wish))
            memory = sum(tensor.memory_bytes for tensor in stored[-1].tensors())
            self._limits.check("sample_bytes", memory, f"Sample {place}")
        self._methods[name] = Method(
            name,
            tuple(parameter.name for parameter in parameters),
            tuple(parameter.type.annotation_str for parameter in parameters),
            tuple(stored),
            earlier.info + tuple(checked_text(text, f"Each info of {name}") for text in info),
            opaque=samples is None,
            stateful=self._companion or changes_state(self.module, name),
        )

    def notices(self) -> list[str]:
        if not any(getattr(part, "training", False) for part in self.module.modules()):
            return []
        return [
            "The model is in training mode, so dropout and batch norm behave as in training. "
            "Call model.eval() before scripting or tracing it."
        ]

    def attach(self) -> Manifest:
        """Give the module its accessors and its attribute."""
        methods, helpers = tuple(self._methods.values()), tuple(self._helpers.defined)
        manifest = Manifest(methods, helpers, self._engine, self._companion)
        self.source = accessor_source(manifest, self._payload)
        self.store(manifest)
        for method in manifest.methods[1:]:  # optimize_for_mobile asks for one for each method
            private.set_attribute(self.module, ATTRIBUTE + method.name, 0)
        try:
            private.define(self.module, self.source)
        except TorchFailure as error:
            raise ModelError(f"The samples' accessors do not compile: {cause(error)}.") from error
        return manifest

    def store(self, manifest: Manifest) -> None:
        """Write the manifest, which may since have gained expected outputs."""
        blob = write_bundle(manifest, self._payload)
        self._limits.check("bundle_bytes", len(blob), "The bundle")
        tensor = torch.tensor(np.frombuffer(blob, np.uint8))
        private.set_attribute(self.module, ATTRIBUTE + manifest.methods[0].name, tensor)
