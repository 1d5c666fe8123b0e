"""Writes FlatBuffer tables by slot number. `fields` reads them."""

import struct
from collections.abc import Callable, Hashable, Sequence

import flatbuffers

Ref = int  # bytes from the end of the buffer; below zero, a place in what will follow it
# A number comes with its code of the struct module, and with its default unless that is 0.
Field = Ref | tuple[str, int] | tuple[str, int, int] | None
_FLAGS = {
    "b": flatbuffers.number_types.Int8Flags,
    "B": flatbuffers.number_types.Uint8Flags,
    "h": flatbuffers.number_types.Int16Flags,
    "i": flatbuffers.number_types.Int32Flags,
    "I": flatbuffers.number_types.Uint32Flags,
    "q": flatbuffers.number_types.Int64Flags,
    "Q": flatbuffers.number_types.Uint64Flags,
}


def double(value: float, default: float = 0.0) -> Field:
    """Return a float as its bits, so that -0.0 is not taken for 0.0."""
    bits, default_bits = struct.unpack("<2q", struct.pack("<2d", value, default))
    return "q", bits, default_bits


class Tables:
    def __init__(self, *, share: bool = True) -> None:
        """With `share`, equal tables, vectors and strings are written once."""
        self._builder, self._share = flatbuffers.Builder(), share
        self._known: dict[Hashable, Ref] = {}
        self.visits: dict[Ref, int] = {}  # tables that a verifier meets from here, shared or not

    def _once(self, key: Hashable, parts: Sequence[Field], write: Callable[[], Ref]) -> Ref:
        if not self._share:
            return write()
        if key not in self._known:
            ref = self._known[key] = write()
            self.visits[ref] = sum(self.visits.get(x, 0) for x in parts if isinstance(x, int))
        return self._known[key]

    def table(self, *fields: Field) -> Ref:
        def write() -> Ref:
            self._builder.StartObject(len(fields))
            sizes = [struct.calcsize(x[0]) if isinstance(x, tuple) else 4 for x in fields]
            for slot in sorted(range(len(fields)), key=lambda slot: -sizes[slot]):
                field = fields[slot]
                if isinstance(field, tuple):
                    default = field[2] if len(field) == 3 else 0
                    self._builder.PrependSlot(_FLAGS[field[0]], slot, field[1], default)
                elif field is not None:
                    self._builder.PrependUOffsetTRelativeSlot(slot, field, 0)
            return int(self._builder.EndObject())

        new = ("table", fields) not in self._known
        ref = self._once(("table", fields), fields, write)
        self.visits[ref] = self.visits.get(ref, 0) + new
        return ref

    def refs(self, items: Sequence[Ref]) -> Ref:
        def write() -> Ref:
            self._builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                self._builder.PrependUOffsetTRelative(item)
            return int(self._builder.EndVector())

        return self._once(("refs", *items), items, write)

    def numbers(self, code: str, values: Sequence[float]) -> Ref:
        data = struct.pack(f"<{len(values)}{code}", *values)
        return self.data(data, struct.calcsize(code), len(values))

    def data(self, data: bytes, alignment: int, count: int | None = None) -> Ref:
        def write() -> Ref:
            builder = self._builder
            builder.StartVector(1, len(data), alignment)
            builder.head -= len(data)
            builder.Bytes[builder.head : builder.head + len(data)] = data
            builder.vectorNumElems = len(data) if count is None else count
            return int(builder.EndVector())

        return self._once((data, alignment, count), (), write)

    def text(self, text: str) -> Ref:
        return self._once(text, (), lambda: self._builder.CreateString(text))

    def written(self) -> bytes:
        """Return the tables' bytes. They must end at a multiple of the largest alignment."""
        return bytes(self._builder.Bytes[self._builder.Head() :])

    def file(self, root: Ref, identifier: bytes | None = None) -> bytes:
        self._builder.Finish(root, identifier)
        return self.written()
