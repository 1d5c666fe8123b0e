"""Gives this process's torch the operators and the quantized engine that a model needs."""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch

from inflaters.errors import ModelError
from mobile_runtime.support.files import reading

T = TypeVar("T")


def with_operators(load: Callable[[], T]) -> T:
    """Call `load` with a quantized engine set, and again with torchvision if it needs that."""
    _ensure_quantized_engine()
    try:
        return load()
    except RuntimeError as error:
        if "torchvision::" not in str(error):
            raise
    # One that was built for another torch fails in these ways. The model's error then says more.
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        importlib.import_module("torchvision")
    return load()


def load_libraries(paths: Iterable[str]) -> None:
    """Load shared libraries that register custom operators."""
    for path in paths:
        reading(path).close()
        try:
            torch.ops.load_library(path)
        except OSError as error:
            raise ModelError(
                f"Cannot load the library {path}: {error.__cause__ or error}. "
                f"Build it for this machine and for torch {torch.__version__}."
            ) from error


def _ensure_quantized_engine() -> None:
    """Choose an engine where torch starts with none, as on Apple silicon.

    No quantized weights load without one. It stays, as torch refuses to go back to none.
    """
    backend: Any = torch.backends.quantized
    if backend.engine == "none" and "qnnpack" in backend.supported_engines:
        backend.engine = "qnnpack"


@contextlib.contextmanager
def quantized_engine(name: str) -> Iterator[str]:
    """Select `name` if this torch has it, and yield the quantized engine in force."""
    _ensure_quantized_engine()
    backend: Any = torch.backends.quantized
    previous = backend.engine
    if name not in backend.supported_engines:
        yield previous
        return
    backend.engine = name
    try:
        yield name
    finally:
        backend.engine = previous
