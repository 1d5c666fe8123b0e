"""`save`. torch is imported when it is called with TorchScript, and not before."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from bundler.targets.executorch.program import as_program
from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.support.files import (
    MODEL_SUFFIXES,
    PathLike,
    as_path,
    check_writable,
    replacing,
)


def save(
    model: Any,
    path: PathLike,
    *,
    debug: bool = False,
    extra_files: Mapping[str, str | bytes] | None = None,
) -> None:
    """Write `model` for the lite interpreter (.ptl), full TorchScript (.pt) or ExecuTorch (.pte).

    debug: keep the source records that tracebacks use. They hold paths and comments.
    extra_files: added to those that the model was loaded with, as in `torch.jit.save`.
    """
    added, lite = _as_files(extra_files or {}), suffix_of(path) == ".ptl"
    program = as_program(model)
    if program:
        check_output(path, executorch=True)
        if added:
            raise InvalidValueError("A .pte has no extra files. Export them as constant methods.")
        program.save(path)
        return
    from bundler.targets.torchscript import archive, copies, private

    module = copies.as_module(model)
    check_output(path, executorch=False)
    stock = private.serialise(module, lite=lite)
    with replacing(path) as file:
        archive.rewrite(stock, file, copies.EXTRA_FILES.get(module, {}) | added, debug)
        if lite:  # torch's exporter writes some files that its interpreter then refuses
            file.flush()
            private.check_loads_in_lite(os.fspath(file.name))


def check_output(path: PathLike, *, executorch: bool) -> None:
    """Find a mistake in what `save` will be given before the work is done."""
    if (suffix_of(path) == ".pte") != executorch:
        raise InvalidValueError(
            f"This makes an ExecuTorch program, so end {os.fspath(path)} in .pte."
            if executorch
            else f"This is TorchScript, so it cannot be saved as {os.fspath(path)}. Save it as "
            ".ptl or .pt; `model-bundler convert` makes a .pte of that."
        )
    check_writable(path)


def suffix_of(path: PathLike) -> str:
    suffix = as_path(path).suffix.lower()
    if suffix not in MODEL_SUFFIXES:
        raise InvalidValueError(
            f"Cannot tell which format {os.fspath(path)} should have. End its name in .ptl for "
            "the lite interpreter, .pt for full TorchScript, or .pte for ExecuTorch."
        )
    return suffix


def _as_files(files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    if not isinstance(files, Mapping):
        raise InvalidTypeError("extra_files must be a dict from names to their content.")
    for name, content in files.items():
        if not isinstance(name, str) or not isinstance(content, str | bytes):
            raise InvalidTypeError(f"extra_files[{name!r}] needs a str as name, and str or bytes.")
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
