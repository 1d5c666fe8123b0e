"""Tensors as device tools dump them: little-endian values in row-major order, with no header."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bundler.sources.options import TensorOptions, sizes
from inflaters.dtypes import as_dtype
from inflaters.errors import FormatError, InvalidValueError
from inflaters.layout import Layout
from inflaters.tensors import HostTensor
from mobile_runtime.support import Limits, read_bytes

_SUFFIXES = (".bin", ".raw")


def has_raw_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_asked_for(path: Path, given: Mapping[str, Any]) -> bool:
    """Return whether the suffix and options ask for a raw tensor, which has no signature."""
    named = {key for key, value in given.items() if value is not None}
    complete = {"dtype", "shape"} <= named <= set(TensorOptions.__struct_fields__)
    return complete and has_raw_suffix(path)


def fills_shape(path: Path, options: TensorOptions) -> bool:
    """Return whether the file has just the bytes that a shape without -1 needs."""
    return math.prod(_shape(options)) * as_dtype(options.dtype).size == path.stat().st_size


def read_raw(path: Path, options: TensorOptions) -> HostTensor:
    """Return the values in one row."""
    dtype, shape, size = as_dtype(options.dtype), _shape(options), path.stat().st_size
    if dtype.quantized:
        raise InvalidValueError(f"A raw file has no scale. Read it as dtype={dtype.plain.name}.")
    Limits.current().check("sample_bytes", size, "It")
    if min(shape, default=0) >= 0 and not fills_shape(path, options):
        raise FormatError(
            f"It has {size:,} bytes, but {dtype.name} of shape {list(shape)} takes "
            f"{math.prod(shape) * dtype.size:,}. Check dtype= and shape=, and that the file "
            "is complete."
        )
    if size % dtype.size:
        raise FormatError(
            f"Its {size:,} bytes are no whole number of {dtype.name} values. "
            "Check dtype=, and that the file is complete."
        )
    values = np.frombuffer(read_bytes(path), dtype.holder)
    if dtype.name == "bool" and values.view(np.uint8).max() > 1:
        raise FormatError("It has bytes other than 0 and 1, so it is not bool. Try dtype=uint8.")
    return HostTensor(values, dtype, Layout.of(values.shape))


def _shape(options: TensorOptions) -> tuple[int, ...]:
    return () if options.shape is None else sizes(options.shape, "shape")
