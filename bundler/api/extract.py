"""Writes samples out as files. It needs no torch, and runs nothing from the model."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import safetensors.numpy
from PIL import Image

from bundler.support.previews import previews
from inflaters.dtypes import Array, numbers
from inflaters.errors import InvalidValueError
from inflaters.tensors import HostTensor
from mobile_runtime.formats import Bundle, regenerated
from mobile_runtime.manifest import Kind, Method, Role, Value
from mobile_runtime.support import make_folder, permissions, replacing
from mobile_runtime.wire import saved_kind

FileFormat = Literal["npy", "safetensors", "raw"]
INDEX = "samples.json"
_HEADING = {"kind": "samples", "version": 1}
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)  # on Windows


def extract(
    bundle: Bundle, folder: Path, kind: FileFormat, method: str | None, sample: str | None
) -> list[Path]:
    """Write the chosen samples into `folder`, and return the files."""
    selection = bundle.select(method, sample)
    for name, indices in list(selection.items()):
        for index in list(indices or ()):
            for (other, at), _ in bundle.manifest.steps((name, index))[1:]:
                selection[other] = [*(selection.get(other) or ()), at]
    chosen = [(bundle.method(name), indices or []) for name, indices in selection.items()]
    for owner, indices in chosen:
        _check_has_recipes(owner, indices)
    _check_is_ours(folder / INDEX)
    writer, entries, methods = _Writer(folder, kind, permissions(bundle.path)), [], _Names()
    for owner, indices in chosen:
        method_folder, samples = methods.take(owner.name), _Names()
        names = [samples.take(str(owner.label(i))) for i in range(len(owner.samples))]
        entries += [writer.sample(owner, i, Path(method_folder, names[i])) for i in indices]
    text = json.dumps({**_HEADING, "samples": entries}, indent=2, ensure_ascii=False)
    writer.write(Path(INDEX), text.encode())
    return writer.written


def _check_is_ours(index: Path) -> None:
    if index.is_file() and saved_kind(index) != _HEADING["kind"]:
        raise InvalidValueError(
            f"{index} was not written by extract, and would be lost. Name another folder."
        )


def _check_has_recipes(method: Method, indices: list[int]) -> None:
    remedy = "Choose others with --method and --sample, or use mobile_runtime.load(...).inputs."
    if method.opaque:
        raise InvalidValueError(
            f"The samples of {method.name} were made by torch.utils.bundled_inputs or by the "
            f"model's own code, so only torch can regenerate them.\n{remedy}"
        )
    for index in indices:
        if any(value.kind is Kind.CUSTOM for value in method.samples[index].values()):
            raise InvalidValueError(
                f"{method.place(index)} has custom TorchScript, which only torch can run.\n{remedy}"
            )


class _Names:
    """Turns users' text into safe file names, which are distinct even if case is ignored."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))

    def take(self, text: str) -> str:
        stem = re.sub(r"[^\w\- ]+", "_", text).strip("_ -").encode()[:120].decode(errors="ignore")
        name = stem = f"{stem}_" if not stem or _RESERVED.fullmatch(stem) else stem
        while name.casefold() in self._taken:
            name = f"{stem}_{next(self._numbers[stem.casefold()])}"
        self._taken.add(name.casefold())
        return name


class _Writer:
    def __init__(self, folder: Path, kind: FileFormat, mode: int) -> None:
        self.written: list[Path] = []
        self._folder, self._kind, self._mode = folder, kind, mode

    def write(self, name: Path, content: bytes | Array | Image.Image) -> str:
        path = self._folder / name
        make_folder(path.parent)
        with replacing(path, self._mode) as file:
            if isinstance(content, bytes):
                file.write(content)
            elif isinstance(content, np.ndarray):
                np.save(file, content)
            else:
                content.save(file, "PNG")
        self.written.append(path)
        return name.as_posix()

    def sample(self, method: Method, index: int, folder: Path) -> dict[str, Any]:
        stored, names, together = method.samples[index], _Names(), dict[str, Array]()
        arguments = []
        for name, argument in zip(method.argument_names, stored.arguments, strict=True):
            for path, value in argument.leaves(name):
                entry: dict[str, Any] = {"path": path, **_described(value)}
                arguments.append(entry)
                if value.tensor is None or value.role is Role.PLACEHOLDER:
                    continue
                tensor, stem = (
                    regenerated(value.tensor, value.checksum, f"{method.place(index)}.{path}"),
                    names.take(path),
                )
                if self._kind == "raw":
                    entry["file"] = self.write(folder / f"{stem}.bin", tensor.array.tobytes())
                elif self._kind == "npy":
                    entry["file"] = self.write(folder / f"{stem}.npy", _portable(tensor, "npy"))
                else:
                    entry["file"] = (folder / "inputs.safetensors").as_posix()
                    together[path] = _portable(tensor, self._kind)
                for suffix, preview in previews(tensor):
                    self.write(folder / f"{stem}{suffix}.png", preview)
        if together:
            self.write(folder / "inputs.safetensors", safetensors.numpy.save(together))
        about = {"method": method.name, "index": index, "name": stored.name, "note": stored.note}
        if stored.step:
            about["step"] = msgspec.to_builtins(msgspec.structs.replace(stored.step, digests=b""))
        return {**about, "arguments": arguments}


def _described(value: Value) -> dict[str, Any]:
    tensor, scalar = value.tensor, value.scalar
    if value.role is Role.PLACEHOLDER:
        return {"type": value.declared, "fed": True}
    if tensor is None:
        empty: dict[Kind, object] = {Kind.DICT: {}, Kind.LIST: [], Kind.TUPLE: []}
        odd = isinstance(scalar, float) and not math.isfinite(scalar)  # JSON has no such numbers
        return {
            "type": value.declared,
            "value": empty.get(value.kind, str(scalar) if odd else scalar),
        }
    entry = {
        "type": tensor.dtype.name,
        "shape": tensor.layout.shape,
        "strides": tensor.layout.strides,
    }
    return entry | (vars(tensor.quantization) if tensor.quantization else {})


def _portable(tensor: HostTensor, kind: FileFormat) -> Array:
    array = np.array(numbers(tensor.array, tensor.dtype), order="C")
    if kind == "safetensors" and array.dtype == np.complex128:  # which that format lacks
        return np.stack([array.real, array.imag], -1)
    return array
