"""A file that consists of stretches of other files, so that a large program is never in memory."""

import bisect
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, cast


@dataclass(frozen=True)
class Stretch:
    file: IO[bytes]
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start


Part = Stretch | bytes


def patched(stretch: Stretch, changes: Mapping[int, bytes]) -> Iterator[Part]:
    """Yield the stretch, with other bytes at some positions of its file."""
    start = stretch.start
    for position, data in sorted(changes.items()):
        yield Stretch(stretch.file, start, position)
        yield data
        start = position + len(data)
    yield Stretch(stretch.file, start, stretch.end)


def spliced(parts: Iterable[Part]) -> IO[bytes]:
    """Return the parts as one file to read. The files that they lie in must stay open."""
    return cast(IO[bytes], io.BufferedReader(_Spliced(parts)))


class _Spliced(io.RawIOBase):
    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = [
            Stretch(io.BytesIO(part), 0, len(part)) if isinstance(part, bytes) else part
            for part in parts
        ]
        self._starts = [0, *itertools.accumulate(map(len, self._parts))]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._starts[-1]}
        self._position = origins[whence] + offset
        return self._position

    def readall(self) -> bytes:
        return self.read(max(self._starts[-1] - self._position, 0))

    def readinto(self, buffer: Any) -> int:
        room, first = memoryview(buffer), self._position
        while room and self._position < self._starts[-1]:
            index = bisect.bisect_right(self._starts, self._position) - 1
            part, skipped = self._parts[index], self._position - self._starts[index]
            part.file.seek(part.start + skipped)
            count = cast(io.BufferedIOBase, part.file).readinto(room[: len(part) - skipped])
            if not count:
                raise OSError("the model was cut short while it was being read")
            room, self._position = room[count:], self._position + count
        return self._position - first
