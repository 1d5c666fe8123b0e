"""Files that already hold tensors: .npy, .npz, .safetensors and .pt."""

import contextlib
import json
import pickle
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bundler.sources.options import TensorOptions
from inflaters.dtypes import BY_NAME, Array
from inflaters.errors import FormatError
from inflaters.layout import Layout
from inflaters.tensors import HostTensor
from mobile_runtime.support import cause, choices, quiet_torch, torch_errors

_NPY = np.lib.format.MAGIC_PREFIX
_ZIP = (b"PK\3\4", b"PK\5\6")  # with records, and without
_PICKLE = tuple(pickle.PROTO + bytes([number]) for number in range(2, pickle.HIGHEST_PROTOCOL + 1))
_TORCH_NUMBER = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # starts torch's legacy files
_HEADER_LENGTH = struct.Struct("<Q")  # the first field of a .safetensors file
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}
# torch's unpickler is Python that trusts its input, so a damaged pickle raises these too.
_UNPICKLER_ERRORS = (AssertionError, AttributeError, EOFError, MemoryError, OSError, struct.error)
# NumPy's header is Python source, and the sizes in it are allocated before any value is read.
_NUMPY_ERRORS = (
    *(SyntaxError, tokenize.TokenError, TypeError, ValueError, MemoryError, OverflowError),
    *(EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error),
)


class ArrayOptions(TensorOptions, kw_only=True):
    key: str | int | None = None  # which of several tensors


class IsAModelError(FormatError):
    """A file holds TorchScript, where tensors were expected."""


def has_signature(head: bytes, *, long: bool = False) -> bool:
    """Recognise a tensor file by its first bytes, even if it is damaged.

    With `long`, ignore signatures so short that raw tensor data may start with them by chance.
    """
    if head.startswith((_NPY, *_ZIP)):
        return True
    if long:
        return _TORCH_NUMBER in head[:32] or (_is_safetensors(head) and b'"dtype"' in head)
    return head.startswith(_PICKLE) or _is_safetensors(head)


def _is_safetensors(head: bytes) -> bool:
    """Look for a header's length, which is far below 2**40, and then the start of its JSON."""
    return head[5:9] == b"\0\0\0{"


def reader_for(path: Path, head: bytes) -> Callable[[Path], Any] | None:
    """Choose a reader by the file's first bytes, or return None if it is no tensor file."""
    if head.startswith(_NPY):
        return read_numpy
    if _is_safetensors(head):
        return read_safetensors
    if head.startswith(_PICKLE):
        return read_torch
    if not head.startswith(_ZIP):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.rpartition("/")[2] for name in archive.namelist()]
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise FormatError("It is damaged or cut short. Save or download it again.") from error
    if "constants.pkl" in names:
        raise IsAModelError("It is a TorchScript model, not a tensor. Name the model first.")
    if "data.pkl" in names:
        return read_torch
    if all(name.endswith(".npy") for name in names):
        return read_numpy
    raise FormatError("It is a zip archive or a workbook. Unpack it, or save the sheet as CSV.")


def largest_tensor(path: Path, head: bytes) -> int:
    """Return the bytes that reading the largest tensor would allocate, without reading it."""
    if head.startswith(_ZIP):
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
    except _NUMPY_ERRORS as error:
        if "allow_pickle" in str(error):
            raise FormatError(
                "It holds Python objects, which are never unpickled. Save plain number arrays."
            ) from error
        raise FormatError(f"It is damaged or cut short ({cause(error)}). Save it again.") from error


@contextlib.contextmanager
def safetensors_errors() -> Iterator[None]:
    """Report the library's refusal of a file as our own error."""
    from safetensors import SafetensorError

    try:
        yield
    except SafetensorError as error:
        raise FormatError(f"It is damaged or cut short ({cause(error)}). Save it again.") from error


def read_safetensors(path: Path) -> dict[str, HostTensor]:
    """Map the file's tensors into memory, in the order in which it stores them.

    The library checks the header. It cannot give bfloat16 or float8 without torch, so the tensors
    are cut from the file here.
    """
    from safetensors import safe_open

    with safetensors_errors(), safe_open(path, "numpy") as checked:
        names = checked.keys()
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    data_start = _HEADER_LENGTH.size + _HEADER_LENGTH.unpack_from(content.data)[0]
    header = json.loads(content[_HEADER_LENGTH.size : data_start].tobytes())
    tensors = {}
    for name in sorted(names, key=lambda name: header[name]["data_offsets"]):
        start, end = header[name]["data_offsets"]
        data = content[data_start + start : data_start + end]
        tensors[name] = _stored_tensor(data, header[name]["dtype"], header[name]["shape"])
    return tensors


def _stored_tensor(data: Array, code: str, shape: list[int]) -> HostTensor:
    name = _SAFETENSORS_DTYPES.get(code, code)
    if name not in BY_NAME:  # `as_tensor` refuses it, so that key= can still pick another tensor
        return HostTensor(data, replace(BY_NAME["uint8"], name=name), Layout.of(data.shape))
    dtype, layout = BY_NAME[name], Layout.of(shape)
    return HostTensor(data.view(dtype.holder).reshape(shape), dtype, layout)


def read_torch(path: Path) -> Any:
    import torch

    if zipfile.is_zipfile(path):
        _check_sums(path)
    damage: tuple[type[Exception], ...] = (*torch_errors(), *_UNPICKLER_ERRORS)
    try:
        with quiet_torch(), path.open("rb") as file:  # as a file, so that its suffix is ignored
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise FormatError(
            f"It holds other objects than tensors{f' ({named[1]})' if named else ''}, and those "
            "are never unpickled. Save the tensor or the state dict alone, with torch.save."
        ) from error
    except damage as error:
        raise FormatError(f"It is damaged or cut short ({cause(error)}). Save it again.") from error


def _check_sums(path: Path) -> None:
    """Check the zip's checksums, as torch would silently load damaged values."""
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
