"""Loads the Python model that a command names: a `MODULE:FACTORY`, or a `.pt2`."""

import contextlib
import importlib
import logging
import operator
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from inflaters.errors import Error, FormatError, InvalidTypeError, InvalidValueError, ModelError
from inflaters.user_code import user_code
from mobile_runtime.support import cause, quiet_torch, reading


def load_source(source: str) -> tuple[Any, dict[str, Any]]:
    """Return the model, and the options for `export` that its factory gives with it.

    A `.pt2` gives an `ExportedProgram`. A factory gives whatever it returns, usually a module.
    """
    if source.lower().endswith(".pt2") or os.path.isfile(source):
        return _saved_program(source), {}
    made = _call_factory(source)
    model, options = made if isinstance(made, tuple) and len(made) == 2 else (made, {})
    if not isinstance(options, Mapping):
        raise InvalidTypeError(f"{source} must return a module, or a module and a dict of options.")
    return model, dict(options)


def _saved_program(path: str) -> torch.export.ExportedProgram:
    def explain(error: Exception) -> Error:
        return FormatError(
            f"{path} is no .pt2 that this torch can load: {cause(error)}. Give a file from "
            "torch.export.save, or name the model's factory, as in package.module:build."
        )

    with reading(path) as file, user_code(explain), quiet_torch():
        return torch.export.load(file)


def _call_factory(factory: str) -> Any:
    path, _, name = factory.rpartition(":")
    if not path or not name:
        raise InvalidValueError(
            f"Name the factory as in package.module:build, or a .pt2 file, not {factory!r}."
        )
    file = Path(path) if path.endswith(".py") else None
    sys.path.insert(0, str(file.parent.absolute()) if file else os.getcwd())

    def explain(error: Exception) -> Error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = f"See {last.filename}, line {last.lineno}"
        if last.filename == __file__ or "importlib" in last.filename:
            where = "Check its name, and that it needs no arguments"
        return ModelError(f"{factory} failed ({type(error).__name__}: {error}). {where}.")

    # transformers imports torchao, which warns of CUDA kernels that no phone needs.
    for logger in ("torchao", "torch.utils._pytree"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    # --json keeps stdout for itself.
    with user_code(explain, keep_ours=True), contextlib.redirect_stdout(sys.stderr):
        made = operator.attrgetter(name)(importlib.import_module(file.stem if file else path))
        return made if isinstance(made, torch.nn.Module) else made()
