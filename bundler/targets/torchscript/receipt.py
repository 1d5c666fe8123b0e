"""The receipt: how a file's records were compressed, so that `strip` can restore its bytes.

Removing a bundle restores the records' contents, but not their compression: we deflate some that
torch stores raw, and zlib does not reproduce torch's deflate streams.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from zipfile import ZIP_STORED

from bundler.targets.torchscript.zip_records import Content
from bundler.targets.torchscript.zips import Archive

RECEIPT = ".data/bundle_receipt"
_ENTRY = struct.Struct("<HBII")  # the name's length, the packing, a CRC, the length of `kept`
_LEVELS = (9, 6, 1)  # of zlib, as packings; packing 0 is a stored record
_STORED, _KEPT_STORED, _KEPT_DEFLATED = 0, 10, 11


@dataclass(frozen=True)
class Entry:
    name: str
    packing: int
    crc: int  # of the record in the bundled file, which shows whether it was edited since
    kept: bytes = b""  # the whole of the old record, where nothing shorter gives it back

    def original(self, data: bytes) -> Content:
        """Return the record as it was first stored.

        `data` is its content with the bundle removed.
        """
        if self.packing == _KEPT_DEFLATED:
            return Content.of(zlib.decompress(self.kept, -15), self.kept)
        if self.packing in _LEVELS:
            return Content.of(data, zlib.compress(data, self.packing, -15))
        return Content.of(self.kept if self.packing == _KEPT_STORED else data)


def take_receipt(archive: Archive) -> list[Entry]:
    """Remove the receipt, and return the entries whose records are still as they were written."""
    if RECEIPT not in archive:
        return []
    entries = list(_entries(archive[RECEIPT]))
    del archive[RECEIPT]
    return [
        e for e in entries if e.name in archive and archive.records[e.name].content.crc == e.crc
    ]


def add_receipt(bundled: Archive, original: Archive, undone: Archive, *, always: bool) -> None:
    """Add to `bundled` what is needed to turn `undone` back into `original`.

    `undone` is `bundled` with the bundle removed. An empty receipt is written only with `always`.
    """
    data = b""
    for name, record in original.records.items():
        if undone.records[name] is not record and (
            entry := _entry(name, bundled, original, undone)
        ):
            path = name.encode()
            data += _ENTRY.pack(len(path), entry.packing, entry.crc, len(entry.kept))
            data += path + entry.kept
    if data or always:
        bundled[RECEIPT] = data


def _entry(name: str, bundled: Archive, original: Archive, undone: Archive) -> Entry | None:
    packed, crc = original.packed(name), bundled.records[name].content.crc
    wanted, data = replace(original.records[name].content, packed=packed), undone[name]
    if replace(undone.records[name].content, packed=undone.packed(name)) == wanted:
        return None
    kept = Entry(name, _KEPT_STORED if wanted.method == ZIP_STORED else _KEPT_DEFLATED, crc, packed)
    shorter = (Entry(name, packing, crc) for packing in (_STORED, *_LEVELS))
    return next((entry for entry in shorter if entry.original(data) == wanted), kept)


def _entries(data: bytes) -> Iterator[Entry]:
    at = 0
    while at < len(data):
        name_length, packing, crc, length = _ENTRY.unpack_from(data, at)
        start = at + _ENTRY.size + name_length
        name, at = data[at + _ENTRY.size : start].decode(), start + length
        yield Entry(name, packing, crc, data[start:at])
