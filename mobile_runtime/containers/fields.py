"""FlatBuffer tables of torch's and ExecuTorch's schemas, read by slot number."""

from collections.abc import Iterator
from typing import IO, Any

from flatbuffers import number_types, table

from mobile_runtime.containers.contents import CHUNK


class Fields:
    """One table's fields by slot number."""

    def __init__(self, buffer: Any, position: int) -> None:
        self._table = table.Table(buffer, position)

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def has(self, slot: int) -> bool:
        return bool(self._offset(slot))

    def number(self, slot: int, flags: Any = number_types.Uint32Flags) -> int:
        return int(self._table.GetSlot(4 + 2 * slot, 0, flags))

    def extent(self, slot: int) -> tuple[int, int]:
        """Where a vector or string starts, and how many elements it has."""
        offset = self._offset(slot)
        if not offset:
            return 0, 0
        start, count = self._table.Vector(offset), self._table.VectorLen(offset)
        if start + count > len(self._table.Bytes):
            raise ValueError("a vector runs past the end of the file")
        return start, count

    def data(self, slot: int) -> bytes:
        start, count = self.extent(slot)
        return bytes(self._table.Bytes[start : start + count])

    def _positions(self, slot: int) -> range:
        start, count = self.extent(slot)
        return range(start, start + 4 * count, 4)

    def numbers(self, slot: int) -> tuple[int, ...]:
        return tuple(self._table.Get(number_types.Int32Flags, at) for at in self._positions(slot))

    def texts(self, slot: int) -> list[str]:
        return [self._table.String(at).decode() for at in self._positions(slot)]

    def child(self, slot: int) -> "Fields":
        return Fields(self._table.Bytes, self._table.Indirect(self._table.Pos + self._offset(slot)))

    def children(self, slot: int) -> list["Fields"]:
        return [Fields(self._table.Bytes, self._table.Indirect(at)) for at in self._positions(slot)]


def stretch(file: IO[bytes], start: int, count: int) -> Iterator[bytes]:
    """Read rather than mapped, so that a large model never counts as our memory."""
    for at in range(start, start + count, CHUNK):
        file.seek(at)
        yield file.read(min(CHUNK, start + count - at))
