"""Model files read as data: no torch, and nothing from the file is run."""

import contextlib
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pickle import UnpicklingError

from inflaters.errors import Error, FormatError
from mobile_runtime.formats.container import Container
from mobile_runtime.formats.executorch.pte import IDENTIFIER, PteContainer
from mobile_runtime.formats.torchscript.flatbuffer import FlatbufferContainer
from mobile_runtime.formats.torchscript.zipped import ZipContainer
from mobile_runtime.support.files import PathLike, reading

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    UnpicklingError,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)
_NOT_A_MODEL = (
    (b"version https://git-lfs", "a Git LFS pointer, not the model itself. Run `git lfs pull`."),
    (
        b"\x80",
        "a pickle, such as a state dict from torch.save. Load it into its module, then use "
        "torch.jit.script or torch.jit.trace.",
    ),
    (b"\x08", "probably an ONNX model. Export the original with torch.jit.script or .trace."),
    (b"<", "a web page, so the download probably failed. Download the model again."),
)
_NEAR_EXECUTORCH = {
    b"ET": "an ExecuTorch program of another version than ET12. Upgrade model-bundler.",
    b"BP": "one of ExecuTorch's own bundled programs. Name the .pte that it was made from.",
    b"FT": "a file of weights for an ExecuTorch program. Name the .pte beside it.",
}


@contextlib.contextmanager
def open_container(path: PathLike) -> Iterator[Container]:
    """Open a model by its content, whatever its suffix. Damage becomes a `FormatError`."""
    with reading(path) as file:
        name, head = os.fspath(path), file.read(32)
        try:
            if head[4:8] == b"PTMF":
                yield FlatbufferContainer(file)
            elif head[4:8] == IDENTIFIER:
                yield PteContainer(file)
            elif head.startswith(b"PK"):
                yield ZipContainer(file, name)
            else:
                raise FormatError(f"{name} is {_what_else(head)}")
        except Error:
            raise
        except _DAMAGE as error:
            raise FormatError(
                f"{name} is damaged or cut short ({error}). Copy or download it again."
            ) from error


def is_executorch(path: PathLike) -> bool:
    with reading(path) as file:
        return file.read(8)[4:] == IDENTIFIER


def _what_else(head: bytes) -> str:
    if not head:
        return "empty. Save or download the model again."
    if head[8:10] == b'{"':
        return "a safetensors file: weights without a model. Load them, then script or trace."
    if head[4:6] in _NEAR_EXECUTORCH and head[6:8].isdigit():
        return _NEAR_EXECUTORCH[head[4:6]]
    other = (
        "not a TorchScript, lite or ExecuTorch model. Save one with bundler.save or torch.jit.save."
    )
    return next((words for start, words in _NOT_A_MODEL if head.startswith(start)), other)
