"""A bundle being put together on a private copy of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bundler.targets.arguments import Converter
from bundler.targets.draft import Draft
from bundler.targets.schemas import Parameter, Schema
from bundler.targets.torchscript import copies, private
from bundler.targets.torchscript.accessors import accessor_source
from bundler.targets.torchscript.effects import changes_state
from bundler.targets.torchscript.helpers import Helpers
from bundler.targets.torchscript.machine import code_bytes
from bundler.targets.torchscript.private import Module
from inflaters.errors import ModelError, NotFoundError
from inflaters.packing import Packer
from inflaters.recipes import Op
from mobile_runtime.manifest.model import ATTRIBUTE, Helper, Manifest
from mobile_runtime.manifest.writer import Payload
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.torch_errors import cause, torch_errors
from mobile_runtime.support.wording import choices


class ScriptDraft(Draft):
    def __init__(
        self, model: Module, packer: Packer, progress: Progress = silent, *, companion: bool = False
    ) -> None:
        """For a companion file, `model` is a stand-in that has only the signatures."""
        super().__init__(packer, Payload(), progress, companion, copies.manifest_of(model))
        copies.check_can_carry_bundle(model)
        self.module = copies.bare_copy(model)
        self.source = ""
        self._own_methods = private.method_names(self.module)
        self._helpers = Helpers(self.module)
        if any(map(_is_training, self.module.modules())):
            self.notes[
                "The model is in training mode, so dropout and batch norm behave as in training. "
                "Call model.eval() before scripting or tracing it."
            ] = None

    def schema(self, name: str) -> Schema:
        if name not in self._own_methods:
            raise NotFoundError(
                f"The model has no method {name!r}. {choices(name, self._own_methods)} "
                "Other methods than forward need @torch.jit.export, or torch.jit.trace_module."
            )
        parameters = (
            Parameter(p.name, p.type, (p.default_value,) if p.has_default_value() else ())
            for p in private.method(self.module, name).schema.arguments[1:]
        )
        return Schema(name, tuple(parameters))

    def _converter(self, samples: int) -> Converter:
        code = {op: code_bytes(op) / max(samples, 1) for op in Op}  # which they share
        return Converter(self._packer, self._helpers, code)

    def _changes_state(self, name: str) -> bool:
        return self._companion or changes_state(self.module, name)

    def _restore(self, helpers: Sequence[Helper]) -> None:
        for helper in helpers:
            self._helpers.restore(helper)

    def attach(self) -> None:
        manifest = self._manifest(self._helpers.defined)
        self.source = accessor_source(manifest, self._payload)
        self.store(manifest)
        for method in manifest.methods[1:]:  # optimize_for_mobile asks for one for each method
            private.set_attribute(self.module, ATTRIBUTE + method.name, 0)
        try:
            private.define(self.module, self.source)
        except torch_errors() as error:
            raise ModelError(f"The samples' accessors do not compile: {cause(error)}.") from error

    def store(self, manifest: Manifest) -> None:
        tensor = torch.tensor(np.frombuffer(self._blob(manifest), np.uint8))
        private.set_attribute(self.module, ATTRIBUTE + manifest.methods[0].name, tensor)

    def model(self) -> Module:
        return self.module


def _is_training(part: Any) -> bool:
    """quantize_dynamic leaves the flag set on its new layers, which ignore it."""
    return getattr(part, "training", False) and ".quantized." not in private.class_name(part)
