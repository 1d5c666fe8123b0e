"""The records at the end of a zip, which say where its directory lies."""

import os
import struct
from dataclasses import dataclass
from typing import IO

MAX_16, MAX_32 = 0xFFFF, 0xFFFF_FFFF  # a field with such a value has its real one in zip64
_END = struct.Struct("<4s4x2H2IH")  # the count twice, size, start, the comment's length
_END_64 = struct.Struct("<4sQ2H8x4Q")  # its length, two versions, the count twice, size, start
_LOCATOR = struct.Struct("<4sIQI")
_END_MARK, _END_64_MARK, _LOCATOR_MARK = b"PK\5\6", b"PK\6\6", b"PK\6\7"
ZIP64_VERSION = 45


@dataclass(frozen=True)
class ZipEnd:
    count: int = 0  # of records
    size: int = 0  # of the directory
    start: int = 0
    versions: tuple[int, int] | None = None  # that the zip64 record states, if there is one
    comment: bytes = b""

    @classmethod
    def read(cls, file: IO[bytes]) -> "ZipEnd":
        most = _END_64.size + _LOCATOR.size + _END.size + MAX_16
        file.seek(max(file.seek(0, os.SEEK_END) - most, 0))
        tail = file.read()
        at = tail.rindex(_END_MARK, 0, len(tail) - _END.size + len(_END_MARK))
        _, _, count, size, start, length = _END.unpack_from(tail, at)
        comment = tail[at + _END.size :][:length]
        if not tail[:at][-_LOCATOR.size :].startswith(_LOCATOR_MARK):
            return cls(count, size, start, None, comment)
        wide = tail[: at - _LOCATOR.size][-_END_64.size :]
        mark, _, made_by, needed, _, count, size, start = _END_64.unpack(wide)
        if mark != _END_64_MARK:
            raise ValueError("its zip64 directory is missing")
        return cls(count, size, start, (made_by, needed), comment)

    def __bytes__(self) -> bytes:
        count, size, start = (
            min(self.count, MAX_16),
            min(self.size, MAX_32),
            min(self.start, MAX_32),
        )
        end = _END.pack(_END_MARK, count, count, size, start, len(self.comment)) + self.comment
        if self.versions is None and count < MAX_16 and max(size, start) < MAX_32:
            return end
        length = _END_64.size - struct.calcsize("<4sQ")
        versions = self.versions or (ZIP64_VERSION, ZIP64_VERSION)
        numbers = self.count, self.count, self.size, self.start
        locator = _LOCATOR.pack(_LOCATOR_MARK, 0, self.start + self.size, 1)
        return _END_64.pack(_END_64_MARK, length, *versions, *numbers) + locator + end
