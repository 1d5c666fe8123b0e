"""Reads FlatBuffers tables by slot, with every offset checked.

The flatbuffers package checks no bounds, imports NumPy, and needs the whole file mapped, which
counts a tenth of a large model as our memory.
"""

import functools
import os
import struct
from collections.abc import Iterator
from typing import IO, Any

CHUNK = 1 << 16  # bytes to read at a time from a large stretch
_PAGE = 4096


class Pages:
    """A file's bytes, read as they are asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.size = file, file.seek(0, os.SEEK_END)
        # Tables can be shared, so a small file could have us walk billions of them.
        self._allowance = 32 * self.size + 2**17
        self._page = functools.lru_cache(1024)(lambda n: self._fetch(n * _PAGE, _PAGE))

    def _fetch(self, start: int, count: int) -> bytes:
        self._file.seek(start)
        return self._file.read(count)

    def check(self, start: int, count: int) -> None:
        if not 0 <= start <= start + count <= self.size:
            raise ValueError("it points past its own end")

    def read(self, start: int, count: int) -> bytes:
        self.check(start, count)
        self._allowance -= count
        if self._allowance < 0:
            raise ValueError("its tables refer to each other without end")
        page, at = divmod(start, _PAGE)
        if at + count > _PAGE:
            return self._fetch(start, count)
        return self._page(page)[at : at + count]

    def chunks(self, start: int, count: int) -> Iterator[bytes]:
        for at in range(start, start + count, CHUNK):
            yield self.read(at, min(CHUNK, start + count - at))

    def number(self, start: int, code: str = "I") -> Any:
        """Read one number. `code` is its format character in the struct module."""
        return struct.unpack(f"<{code}", self.read(start, struct.calcsize(code)))[0]

    def table(self, pointer: int = 0) -> "Fields":
        return Fields(self, pointer + self.number(pointer))


class Fields:
    """One table, whose fields are read by slot."""

    def __init__(self, pages: Pages, position: int) -> None:
        self.position, self._pages = position, pages
        layout = position - pages.number(position, "i")
        count = max(pages.number(layout, "H") // 2 - 2, 0)
        self.slots: tuple[int, ...] = struct.unpack(f"<{count}H", pages.read(layout + 4, 2 * count))

    def has(self, slot: int) -> bool:
        return slot < len(self.slots) and self.slots[slot] != 0

    def at(self, slot: int) -> int:
        if not self.has(slot):
            raise ValueError("a table lacks a field")
        return self.position + self.slots[slot]

    def target(self, slot: int) -> int:
        """Return where the table, vector or string lies that the field points to."""
        return self.at(slot) + int(self._pages.number(self.at(slot)))

    def number(self, slot: int, code: str = "I", default: float = 0) -> Any:
        return self._pages.number(self.at(slot), code) if self.has(slot) else default

    def flag(self, slot: int) -> bool:
        return bool(self.number(slot, "?"))

    def extent(self, slot: int, width: int = 1) -> tuple[int, int]:
        """Return where a vector or string starts, and how many elements of `width` bytes it has."""
        if not self.has(slot):
            return 0, 0
        start = self.target(slot) + 4
        count = self._pages.number(start - 4)
        self._pages.check(start, count * width)
        return start, count

    def data(self, slot: int) -> bytes:
        return self._pages.read(*self.extent(slot))

    def text(self, slot: int) -> str:
        return self.data(slot).decode()

    def numbers(self, slot: int, code: str = "i") -> tuple[Any, ...]:
        width = struct.calcsize(code)
        start, count = self.extent(slot, width)
        return struct.unpack(f"<{count}{code}", self._pages.read(start, count * width))

    def targets(self, slot: int) -> list[int]:
        start = self.extent(slot, 4)[0]
        return [start + 4 * i + step for i, step in enumerate(self.numbers(slot, "I"))]

    def texts(self, slot: int) -> list[str]:
        pages = self._pages
        return [pages.read(at + 4, pages.number(at)).decode() for at in self.targets(slot)]

    def beside(self, position: int) -> "Fields":
        """Return the table at one of the `targets`."""
        return Fields(self._pages, position)

    def child(self, slot: int) -> "Fields":
        return self.beside(self.target(slot))

    def optional_child(self, slot: int) -> "Fields | None":
        return self.child(slot) if self.has(slot) else None

    def children(self, slot: int) -> list["Fields"]:
        return list(map(self.beside, self.targets(slot)))
