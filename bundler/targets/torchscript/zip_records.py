"""One record of a zip, with its headers as they were written, so that it can be copied exactly."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED

from mobile_runtime.formats.torchscript import MAX_16, MAX_32, ZIP64_VERSION

ALIGNMENT = 64  # as torch aligns tensors, so that they can be mapped into memory
_HEADER_MARK, _LISTING_MARK, _DESCRIPTOR_MARK = b"PK\3\4", b"PK\1\2", b"PK\7\x08"
# Both go on with: version needed, flags, method, time, date, CRC, packed size, size, and the
# lengths of the name and of the extra fields.
_HEADER = struct.Struct("<4s5H3I2H")
_LISTING = struct.Struct("<4s6H3I5H2I")  # ends with the offset of the header
_FIELD = struct.Struct("<2sH")  # an extra field's id and length
_ZIP64_FIELD, _PADDING_FIELD = b"\1\0", b"MB"
_HAS_DESCRIPTOR, _UTF8 = 0x8, 0x800
_DEFLATE_VERSION, _FIRST_DATE = 20, 0x21  # 1 January 1980


@dataclass(frozen=True)
class Content:
    """A record's stored bytes. `packed` is those bytes, or their offset in the source file."""

    method: int
    crc: int
    packed_size: int
    size: int
    packed: bytes | int

    @classmethod
    def of(cls, data: bytes, deflated: bytes | None = None) -> "Content":
        method, packed = (ZIP_STORED, data) if deflated is None else (ZIP_DEFLATED, deflated)
        return cls(method, zlib.crc32(data), len(packed), len(data), packed)

    @property
    def facts(self) -> tuple[int, int, int]:
        return self.crc, self.packed_size, self.size


@dataclass(frozen=True)
class Record:
    path: bytes
    content: Content
    header: bytes  # in front of the content, without padding of ours
    listing: bytes  # its entry in the directory
    trailer: bytes = b""  # all up to the next record, which usually is a data descriptor
    position: int | None = None  # of the header in the source; None for a new record
    phase: int | None = None  # the offset that a tensor keeps, modulo ALIGNMENT

    @classmethod
    def new(cls, path: str, content: Content, *, aligned: bool = False) -> "Record":
        name, large = path.encode(), content.size >= MAX_32
        sizes = (MAX_32, MAX_32) if large else (content.packed_size, content.size)
        extra = _field(_ZIP64_FIELD, [content.size, content.packed_size] if large else [])
        version, flags = (
            ZIP64_VERSION if large else _DEFLATE_VERSION,
            0 if path.isascii() else _UTF8,
        )
        shared = (version, flags, content.method, 0, _FIRST_DATE, content.crc, *sizes)
        header = _HEADER.pack(_HEADER_MARK, *shared, len(name), len(extra)) + name + extra
        listing = _LISTING.pack(_LISTING_MARK, version, *shared, len(name), len(extra), *[0] * 5)
        return cls(name, content, header, listing + name + extra, phase=0 if aligned else None)

    def with_content(self, content: Content) -> "Record":
        """Return the record with new content. Putting the old content back restores every byte."""
        old, trailer = self.content, self.trailer
        mark, version, flags, _, time, date, *facts, name, extra = _HEADER.unpack_from(self.header)
        rest = self.header[_HEADER.size :]
        if MAX_32 in facts[1:]:
            before, after = (struct.pack("<2Q", x.size, x.packed_size) for x in (old, content))
            rest = rest.replace(before, after)
            facts[0] = facts[0] if flags & _HAS_DESCRIPTOR else content.crc
        elif not flags & _HAS_DESCRIPTOR or tuple(facts) == old.facts:
            facts = list(content.facts)
        for layout in ("<I2Q", "<3I") if flags & _HAS_DESCRIPTOR else ():
            before, after = (struct.pack(layout, *x.facts) for x in (old, content))
            if trailer.removeprefix(_DESCRIPTOR_MARK).startswith(before):
                trailer = trailer.replace(before, after, 1)
                break
        header = _HEADER.pack(mark, version, flags, content.method, time, date, *facts, name, extra)
        return replace(self, content=content, header=header + rest, trailer=trailer)

    def header_at(self, position: int) -> bytes:
        """Return the header to write at `position`, padded to keep a tensor's alignment."""
        if self.phase is None or self.phase == (position + len(self.header)) % ALIGNMENT:
            return self.header
        length = (self.phase - position - len(self.header) - _FIELD.size) % ALIGNMENT
        padding = _FIELD.pack(_PADDING_FIELD, length) + bytes(length)
        *start, extra = _HEADER.unpack_from(self.header)
        if extra + len(padding) > MAX_16:
            return self.header
        return _HEADER.pack(*start, extra + len(padding)) + self.header[_HEADER.size :] + padding

    def listing_at(self, position: int) -> bytes:
        old = _Listing(self.listing)
        numbers = self.content.size, self.content.packed_size, position
        wide = [  # some writers use zip64 where they need not
            number >= MAX_32 or narrow == MAX_32 > before
            for number, narrow, before in zip(numbers, old.narrow, old.numbers, strict=True)
        ]
        field = _field(_ZIP64_FIELD, [n for n, w in zip(numbers, wide, strict=True) if w])
        extra = old.extra.replace(old.zip64, field, 1)
        size, packed, offset = (MAX_32 if w else n for n, w in zip(numbers, wide, strict=True))
        fields = list(_LISTING.unpack_from(self.listing))
        fields[4], fields[7:10] = self.content.method, (self.content.crc, packed, size)
        fields[11], fields[-1] = len(extra), offset
        return _LISTING.pack(*fields) + self.path + extra + old.comment


class _Listing:
    """An entry of the directory, which starts at `at` in `data`."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        fields = _LISTING.unpack_from(data, at)
        if fields[0] != _LISTING_MARK:
            raise ValueError("its directory is malformed")
        self.method, self.crc, packed, size, name, extra, comment = fields[4], *fields[7:13]
        self.whole = data[at : at + _LISTING.size + name + extra + comment]
        rest = self.whole[_LISTING.size :]
        self.path, self.extra, self.comment = rest[:name], rest[name:][:extra], rest[name + extra :]
        self.zip64 = next((x for x in _fields(self.extra) if x.startswith(_ZIP64_FIELD)), b"")
        self.narrow = size, packed, fields[-1]
        wide = struct.unpack_from(f"<{self.narrow.count(MAX_32)}Q", self.zip64[_FIELD.size :])
        remaining = iter(wide)
        self.numbers = [next(remaining) if n == MAX_32 else n for n in self.narrow]


def read_records(file: IO[bytes], directory: bytes, end: int) -> Iterator[Record]:
    """Yield the records in the order of the zip's central directory, which starts at `end`."""
    listings, at = [], 0
    while at < len(directory):
        listings.append(_Listing(directory, at))
        at += len(listings[-1].whole)
    positions = sorted(listing.numbers[-1] for listing in listings)
    following = dict(zip(positions, [*positions[1:], end], strict=True))
    for listing in listings:
        size, packed_size, position = listing.numbers
        file.seek(position)
        *start, name, extra = _HEADER.unpack(file.read(_HEADER.size))
        path, fields = file.read(name), list(_fields(file.read(extra)))
        content = Content(listing.method, listing.crc, packed_size, size, file.tell())
        phase = file.tell() % ALIGNMENT
        gap = following[position] - file.seek(file.tell() + packed_size)
        if start[0] != _HEADER_MARK or path != listing.path or gap < 0:
            raise ValueError(f"its directory does not fit the record {listing.path!r}")
        kept = b"".join(field for field in fields if not field.startswith(_PADDING_FIELD))
        header = _HEADER.pack(*start, name, len(kept)) + path + kept
        yield Record(path, content, header, listing.whole, file.read(gap), position, phase)


def _fields(extra: bytes) -> Iterator[bytes]:
    """Each extra field with its id and length. Bytes that are too few for one come last."""
    at = 0
    while at < len(extra):
        length = _FIELD.size + int.from_bytes(extra[at + 2 : at + _FIELD.size], "little")
        yield extra[at : at + length]
        at += length


def _field(name: bytes, numbers: list[int]) -> bytes:
    data = struct.pack(f"<{len(numbers)}Q", *numbers)
    return _FIELD.pack(name, len(data)) + data if numbers else b""
