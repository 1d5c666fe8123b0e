"""`bundler.read_input`: reads an input file from Python, as the command line does."""

import os
from pathlib import Path
from typing import Any

from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from bundler.support.notices import warn
from bundler.support.tensors import tensor_like
from inflaters.errors import InvalidTypeError
from mobile_runtime.formats import ValueType
from mobile_runtime.support import PathLike


def read_input(path: PathLike, **options: Any) -> Any:
    """Read an image, audio or tensor file, for use as a tensor argument of a sample.

    It takes the options of `add --input`, as in `read_input("speech.wav", features="whisper")`.
    Floats are float32 unless `dtype` is given, and `bundle`'s size limit does not apply. You can
    also pass the value to a Python model, which sees the same tensor as the device will.
    """
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"read_input needs a path, but got {type(path).__name__}.")
    given = {key: _as_in_a_spec(value) for key, value in options.items()}
    context = Context()
    value = Reader(Path(), context).argument(
        {**given, "file": os.fspath(path)}, ValueType("Tensor"), "The input"
    )
    for note in context.notes:
        warn(note)
    return tensor_like(value)


def _as_in_a_spec(value: Any) -> Any:
    if isinstance(value, os.PathLike) or type(value).__name__ in ("dtype", "memory_format"):
        return str(value).removeprefix("torch.")
    return list(value) if isinstance(value, tuple) else value
