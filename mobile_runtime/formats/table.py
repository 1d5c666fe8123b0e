"""The table of formats, and opening a file by its content, whatever its name."""

import contextlib
import io
import os
from typing import IO

from inflaters.errors import Error, FormatError
from mobile_runtime.formats.bundles import Bundle
from mobile_runtime.formats.container import parsing
from mobile_runtime.formats.executorch.info import EXECUTORCH
from mobile_runtime.formats.info import Format, ModelInfo
from mobile_runtime.formats.torchscript.info import FLATBUFFER, LITE, TORCHSCRIPT
from mobile_runtime.support.files import PathLike, reading

MODEL_FORMATS = {format.name: format for format in (FLATBUFFER, EXECUTORCH, LITE, TORCHSCRIPT)}
_HEAD_BYTES = 32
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


def open_model(path: PathLike) -> ModelInfo:
    """Open a model or a companion file. Use the result in a `with` block, which closes it."""
    with contextlib.ExitStack() as on_failure:
        model = _read(on_failure.enter_context(reading(path)), os.fspath(path))
        on_failure.pop_all()
    return model


def model_in(data: bytes, name: str) -> ModelInfo:
    """Read a model that is held in memory. `name` is what messages call it."""
    return _read(io.BytesIO(data), name)


def bundle_of(path: PathLike) -> Bundle:
    with open_model(path) as model:
        return model.bundle


def recognise(head: bytes) -> Format | None:
    """Return the first format that a file which starts with these bytes may have."""
    return next((format for format in MODEL_FORMATS.values() if format.recognises(head)), None)


def is_companion(path: PathLike) -> bool:
    """Return whether `path` is a companion file. A missing or unreadable file is not."""
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(Error), open_model(path) as model:
        return model.is_companion
    return False


def _read(file: IO[bytes], name: str) -> ModelInfo:
    with parsing(name):
        head = file.read(_HEAD_BYTES)
        format = recognise(head)
        if format is None:
            raise FormatError(f"{name} is {_what_else(head)}")
        return format.read(file, name)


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
