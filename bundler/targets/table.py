"""The table of targets, by runtime, and the choice of one for a model."""

import contextlib
import os
from collections.abc import Iterator

from bundler.targets.base import Target, TargetKind
from bundler.targets.executorch.kind import EXECUTORCH
from bundler.targets.torchscript.kind import TORCH
from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.api import LoadedModel
from mobile_runtime.formats import ModelInfo, is_companion, open_model
from mobile_runtime.support import PathLike, as_path, check_writable

TARGETS = {"executorch": EXECUTORCH, "torch": TORCH}  # the last needs torch to tell its objects


def kind_of(model: ModelInfo) -> TargetKind:
    return TARGETS[model.format.runtime]


@contextlib.contextmanager
def open_target(model: object) -> Iterator[tuple[TargetKind, Target]]:
    """Yield the target for a model: a path, or a module or program in memory."""
    model = model.path if isinstance(model, LoadedModel) else model
    if isinstance(model, str | os.PathLike):
        with open_model(model) as info:
            if not info.is_companion:
                info.check_is_model()
            yield kind_of(info), kind_of(info).for_file(info, False)
        return
    for kind in TARGETS.values():
        if target := kind.for_object(model):
            yield kind, target
            return
    raise InvalidTypeError(
        f"Expected a ScriptModule, a program or a path, but got {type(model).__name__}."
    )


def suffix_of(path: PathLike) -> str:
    suffix = as_path(path).suffix.lower()
    if not any(suffix in kind.suffixes for kind in TARGETS.values()):
        raise InvalidValueError(
            f"Cannot tell which format {os.fspath(path)} should have. End its name in .ptl for "
            "the lite interpreter, .pt for full TorchScript, or .pte for ExecuTorch."
        )
    return suffix


def check_output(path: PathLike, kind: TargetKind) -> None:
    """Raise if `path` has the wrong suffix or cannot be written, before any slow work."""
    if suffix_of(path) not in kind.suffixes:
        raise InvalidValueError(kind.wrong_suffix.format(os.fspath(path)))
    check_writable(path)


def spare_companion(path: PathLike, remedy: str = "Name another file, or delete it first.") -> None:
    """Refuse to write a whole model over a companion."""
    if is_companion(path):
        raise InvalidValueError(
            f"{os.fspath(path)} is a companion file, and would be overwritten with a whole model. "
            f"{remedy}"
        )
