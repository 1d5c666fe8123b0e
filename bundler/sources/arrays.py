"""Files that already hold tensors: .npy, .npz, .safetensors and .pt."""

import pickle
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bundler.sources.options import TensorOptions
from inflaters.errors import FormatError
from mobile_runtime.support.torch_errors import cause, quiet_torch
from mobile_runtime.support.wording import choices

_NPY = b"\x93NUMPY"


class ArrayOptions(TensorOptions, kw_only=True):
    key: str | int | None = None  # which of several tensors


class IsAModelError(FormatError):
    """A file holds TorchScript, where tensors were expected."""


def reader_for(path: Path, head: bytes) -> Callable[[Path], Any] | None:
    """By the file's first bytes, whatever its suffix."""
    if head.startswith(_NPY):
        return read_numpy
    if head[5:9] == b"\0\0\0{":
        return read_safetensors
    if head.startswith(b"\x80"):
        return read_torch
    if not head.startswith(b"PK"):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.rpartition("/")[2] for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise FormatError("It is damaged or cut short. Save or download it again.") from error
    if "constants.pkl" in names:
        raise IsAModelError("It is a TorchScript model, not a tensor. Name the model first.")
    if "data.pkl" in names:
        return read_torch
    if all(name.endswith(".npy") for name in names):
        return read_numpy
    raise FormatError("It is a zip archive or a workbook. Unpack it, or save the sheet as CSV.")


def largest_tensor(path: Path, head: bytes) -> int:
    """In bytes, for the formats whose readers would allocate it. It need not be read for this."""
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return max((record.file_size for record in archive.infolist()), default=0)
    return path.stat().st_size if head.startswith(_NPY) else 0


def read_numpy(path: Path) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error, SyntaxError) as error:
        if "allow_pickle" in str(error):
            raise FormatError(
                "It holds Python objects, which are never unpickled. Save plain number arrays."
            ) from error
        raise FormatError(f"It is damaged or cut short ({cause(error)}). Save it again.") from error


def read_safetensors(path: Path) -> Any:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(path)
    except SafetensorError as error:
        raise FormatError(f"It is damaged or cut short ({cause(error)}). Save it again.") from error


def read_torch(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        _check_sums(path)
    try:
        with quiet_torch(), path.open("rb") as file:  # as a file, so that its suffix is ignored
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise FormatError(
            f"It holds other objects than tensors{f' ({named[1]})' if named else ''}, and those "
            "are never unpickled. Save the tensor or the state dict alone, with torch.save."
        ) from error
    except Exception as error:
        raise FormatError(f"It is damaged or cut short ({cause(error)}). Save it again.") from error


def _check_sums(path: Path) -> None:
    """torch would load damaged values without a word."""
    try:
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if info.CRC:  # torch can be told to save without checksums
                    with archive.open(info) as record:
                        while record.read(1 << 18):
                            pass
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise FormatError(f"It is damaged ({error}). Save or download it again.") from error


def pick(content: Any, key: str | int) -> Any:
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping):
        raise FormatError(f"It holds a single value. Leave out key={key}.")
    named = {str(name): value for name, value in content.items()}
    if str(key) not in named:
        raise FormatError(f"It has no key {key!r}. {choices(str(key), named)}")
    return named[str(key)]
