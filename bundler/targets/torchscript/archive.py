"""Rewrites the zip that torch saves into a smaller one that is the same on every run."""

import io
import shutil
import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

from bundler.targets.torchscript.names import renumber
from inflaters.deflate import deflate_in_parts
from mobile_runtime.formats.bundles import bundle_attributes
from mobile_runtime.formats.container import StoredTensor
from mobile_runtime.formats.torchscript.zipped import ZipContainer
from mobile_runtime.manifest.blob import is_bundle, payload_spans

_FOLDER = "model"
_ALIGNMENT = 64  # as torch aligns tensors, so that they can be mapped into memory
_PADDING_FIELD = b"FB"  # the id of the zip "extra field" that torch pads with
_HEADER_BYTES, _ZIP64_BYTES = 30, 20


def rewrite(archive: bytes, file: IO[bytes], extra_files: Mapping[str, bytes], debug: bool) -> None:
    old = ZipContainer(io.BytesIO(archive), "the model")
    values = bundle_attributes(old.root).values()
    bundles = {value.storage for value in values if isinstance(value, StoredTensor)}
    weights = [n for n in old.records if n.startswith(("data/", "constants/")) and n not in bundles]
    dropped = {*weights, ".data/serialization_id"}
    records = {
        name: old.read(name)
        for name in old.records
        if name not in dropped and (debug or not name.endswith(".debug_pkl"))
    }
    if not debug:  # debug records point into the code by offset, so with them it stays as it is
        named = [name for name in records if name.endswith((".py", ".pkl"))]
        records |= renumber({name: records.pop(name) for name in named})
    records |= {f"extra/{name}": data for name, data in extra_files.items()}

    with zipfile.ZipFile(file, "w") as new:
        for name in sorted(weights, key=lambda name: (len(name), name)):
            info = _entry(name, old.size_of(name))
            _align(info, file.tell())
            with old.open(name) as source, new.open(info, "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)
            info.extra = b""  # the directory at the end needs no padding
        for name, data in sorted(records.items()):
            if name in bundles and is_bundle(data):
                packed = deflate_in_parts(data, payload_spans(data, "the model"))
            else:
                packed = zlib.compress(data, 9, -15)
            _write(new, _entry(name, len(data)), data, packed)


def _entry(name: str, size: int) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(f"{_FOLDER}/{name}")
    info.create_system, info.file_size = 3, size
    return info


def _align(info: zipfile.ZipInfo, position: int) -> None:
    large = info.file_size * 1.05 > zipfile.ZIP64_LIMIT
    start = position + _HEADER_BYTES + len(info.filename) + _ZIP64_BYTES * large
    if start % _ALIGNMENT:
        padding = -(start + 4) % _ALIGNMENT
        info.extra = _PADDING_FIELD + struct.pack("<H", padding) + bytes(padding)


class _Ready:
    """Takes the place of zipfile's compressor, which has no way to accept deflated bytes."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def compress(self, data: bytes) -> bytes:
        return b""

    def flush(self) -> bytes:
        return self._packed


def _write(archive: zipfile.ZipFile, info: zipfile.ZipInfo, data: bytes, packed: bytes) -> None:
    if len(packed) >= len(data):
        archive.writestr(info, data)
        return
    info.compress_type = zipfile.ZIP_DEFLATED
    record: Any = archive.open(info, "w")
    with record:
        record._compressor = _Ready(packed)
        record.write(data)
