"""Puts a bundle into a private copy of a TorchScript module."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from bundler.targets.base import Target
from bundler.targets.torchscript import archive, copies, private
from bundler.targets.torchscript.accessors import accessor_source
from bundler.targets.torchscript.companion import stand_in
from bundler.targets.torchscript.effects import changes_state
from bundler.targets.torchscript.helpers import ScriptHelpers
from bundler.targets.torchscript.machine import code_bytes
from bundler.targets.torchscript.private import Module
from inflaters.errors import InvalidTypeError, ModelError
from inflaters.recipes import Op
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.signatures import Signature
from mobile_runtime.formats.table import model_in
from mobile_runtime.formats.torchscript.info import ScriptInfo
from mobile_runtime.manifest.model import ATTRIBUTE, Manifest
from mobile_runtime.manifest.writer import Payload, write_bundle
from mobile_runtime.support.files import PathLike, replacing
from mobile_runtime.support.torch_errors import cause, torch_errors


class ScriptTarget(Target):
    deflates = runs_in_process = True
    missing_method_hint = (
        " Other methods than forward need @torch.jit.export, or torch.jit.trace_module."
    )

    def __init__(self, module: Module, *, companion: bool = False) -> None:
        """For a companion file, `module` is a stand-in that has only the signatures."""
        super().__init__()
        self._module, self.companion = module, companion
        self._payload = Payload()
        self.source = ""  # of the accessors, once they are defined

    @classmethod
    def of_file(cls, model: ModelInfo, *, companion: bool) -> "ScriptTarget":
        script = cast(ScriptInfo, model)
        target = cls(stand_in(script) if companion else copies.loaded(script), companion=companion)
        target.model = script
        return target

    @classmethod
    def of_object(cls, model: object) -> "ScriptTarget | None":
        if isinstance(model, torch.nn.Module) and not isinstance(model, Module):
            raise InvalidTypeError(
                f"{type(model).__name__} is not a ScriptModule. "
                "Pass torch.jit.script(model), or torch.jit.trace(model, example)."
            )
        return cls(model) if isinstance(model, Module) else None

    @functools.cached_property
    def model(self) -> ScriptInfo:  # type: ignore[override]
        return cast(ScriptInfo, model_in(private.serialise(self._module), "the model"))

    @functools.cached_property
    def _copy(self) -> Module:
        copies.check_can_carry_bundle(self._module)
        copy = copies.bare_copy(self._module)
        if any(map(_is_training, copy.modules())):
            self.notes[
                "The model is in training mode, so dropout and batch norm behave as in training. "
                "Call model.eval() before scripting or tracing it."
            ] = None
        return copy

    @functools.cached_property
    def helpers(self) -> ScriptHelpers:  # type: ignore[override]
        return ScriptHelpers(self._copy, self.model.definitions)

    def signatures(self, known_names: Mapping[str, Sequence[str]]) -> Mapping[str, Signature]:
        own = private.method_names(self._copy)
        return {name: x for name, x in self.model.signatures.items() if name in own}

    def costs(self, samples: int) -> dict[Op, float]:
        return {op: code_bytes(op) / max(samples, 1) for op in Op}  # the samples share their code

    def changes_state(self, method: str) -> bool:
        return self.companion or changes_state(self._copy, method)

    def in_memory(self, manifest: Manifest | None) -> Module:
        """After the first call, a manifest may differ only in its recorded outputs."""
        if manifest is None:
            return copies.bare_copy(self._module)
        first_time = not self.source
        self.source = self.source or accessor_source(manifest, self._payload)
        blob = torch.tensor(np.frombuffer(write_bundle(manifest, self._payload), np.uint8))
        private.set_attribute(self._copy, ATTRIBUTE + manifest.methods[0].name, blob)
        if first_time:
            for method in manifest.methods[1:]:  # optimize_for_mobile asks for one for each method
                private.set_attribute(self._copy, ATTRIBUTE + method.name, 0)
            try:
                private.define(self._copy, self.source)
            except torch_errors() as error:
                raise ModelError(
                    f"The samples' accessors do not compile: {cause(error)}."
                ) from error
        return self._copy

    def write(self, manifest: Manifest | None, path: PathLike) -> None:
        ScriptTarget(self.in_memory(manifest)).save(path, debug=False, extra_files={})

    def save(self, path: PathLike, *, debug: bool, extra_files: Mapping[str, bytes]) -> None:
        lite = Path(path).suffix.lower() == ".ptl"
        stock = private.serialise(self._module, lite=lite)
        with replacing(path) as file:
            kept = copies.EXTRA_FILES.get(self._module, {})
            archive.rewrite(stock, file, {**kept, **extra_files}, debug)
            if lite:  # torch's exporter writes some files that its interpreter then refuses
                file.flush()
                private.check_loads_in_lite(os.fspath(file.name))


def _is_training(part: Any) -> bool:
    """quantize_dynamic leaves the flag set on its new layers, which ignore it."""
    return getattr(part, "training", False) and ".quantized." not in private.class_name(part)
