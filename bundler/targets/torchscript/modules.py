"""Adds samples to a ScriptModule, by saving it to memory, editing that, and loading it."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import torch

from bundler.targets.base import Target
from bundler.targets.torchscript import private
from bundler.targets.torchscript.copies import EXTRA_FILES
from bundler.targets.torchscript.private import Module
from bundler.targets.torchscript.target import ScriptTarget
from inflaters.errors import InvalidTypeError
from mobile_runtime.formats import model_in
from mobile_runtime.formats.torchscript import ScriptInfo
from mobile_runtime.support import PathLike


class ModuleTarget(ScriptTarget):
    def __init__(self, module: Module, *, lite: bool = False) -> None:
        Target.__init__(self)
        self._module, self._lite = module, lite

    @classmethod
    def of(cls, model: object) -> "ModuleTarget | None":
        if isinstance(model, torch.nn.Module) and not isinstance(model, Module):
            raise InvalidTypeError(
                f"{type(model).__name__} is not a ScriptModule. "
                "Pass torch.jit.script(model), or torch.jit.trace(model, example)."
            )
        return cls(model) if isinstance(model, Module) else None

    @functools.cached_property
    def model(self) -> ScriptInfo:  # type: ignore[override]
        archive = private.serialise(self._module, lite=self._lite)
        return cast(ScriptInfo, model_in(archive, "the model"))

    def save(self, path: PathLike, *, debug: bool, extra_files: Mapping[str, bytes]) -> None:
        saved = ModuleTarget(self._module, lite=Path(path).suffix.lower() == ".ptl")
        files = {**self._extra_files(), **extra_files}
        saved._save(saved._archive(), path, debug, files, from_torch=True)

    def _extra_files(self) -> dict[str, bytes]:
        return EXTRA_FILES.get(self._module, {})
