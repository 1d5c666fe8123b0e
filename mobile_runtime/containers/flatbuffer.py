"""The lite interpreter's flatbuffer format. Slot numbers follow torch's mobile_bytecode.fbs."""

import mmap
from typing import IO, Any

from flatbuffers import number_types, table

from inflaters.dtypes import BY_CODE
from mobile_runtime.containers.contents import Format, StoredObject, StoredTensor

# Slots of Module.
_EXTRA_FILES, _METHODS, _STATE, _IVALUES, _STORAGES, _OBJECT_TYPES, _SOURCES = 1, 2, 3, 4, 6, 7, 8
_TENSOR, _LIST, _TUPLE, _DICT, _OBJECT = 5, 7, 8, 9, 10  # members of IValueUnion


class Fields:
    """One table's fields by slot number."""

    def __init__(self, buffer: Any, position: int) -> None:
        self._table = table.Table(buffer, position)

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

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


class FlatbufferContainer:
    format: Format = "flatbuffer"

    def __init__(self, file: IO[bytes]) -> None:
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._module = Fields(buffer, int.from_bytes(buffer[:4], "little"))
        self._ivalues = self._module.children(_IVALUES)
        self._storages = self._module.children(_STORAGES)
        self._types = self._module.children(_OBJECT_TYPES)
        self._seen: dict[int, Any] = {}

    def root(self) -> StoredObject:
        root = self._value(self._module.number(_STATE))
        if not isinstance(root, StoredObject):
            raise ValueError("it holds no module")
        return root

    def size_of(self, storage: str) -> int:
        return self._storages[int(storage)].extent(0)[1]

    def size_in_file(self, storage: str) -> int:
        return self.size_of(storage)

    def read(self, storage: str) -> bytes:
        return self._storages[int(storage)].data(0)

    def extra_files(self) -> dict[str, bytes]:
        files = self._module.children(_EXTRA_FILES)
        return {file.data(0).decode(): file.data(1) for file in files}

    def constants(self) -> object:
        return [self._value(index) for method in self._methods() for index in method.numbers(3)]

    def sources(self) -> dict[str, str]:
        """Older files hold no source, so their methods' signatures are written out as such."""
        files = self._module.children(_SOURCES)
        if files:
            return {file.data(0).decode(): file.data(1).decode("latin-1") for file in files}
        qualifier, _, name = self.root().type_name.rpartition(".")
        lines = [f"class {name}(Module):"]
        for method in self._methods():
            owner, _, called = method.data(0).decode().rpartition(".")
            if owner == f"{qualifier}.{name}":
                arguments = method.child(6).children(0)
                typed = (f"{x.data(0).decode()}: {x.data(1).decode()}" for x in arguments)
                lines += [f"  def {called}({', '.join(typed)}) -> Any:", "    pass"]
        return {qualifier: "\n".join([*lines, ""])}

    def operators(self) -> set[str]:
        return {op.data(0).decode() for method in self._methods() for op in method.children(2)}

    def check(self) -> None:
        """This format has no checksums, but a file that is cut short shows."""
        for storage in self._storages:
            storage.extent(0)

    def _methods(self) -> list[Fields]:
        return [self._ivalues[index].child(1) for index in self._module.numbers(_METHODS)]

    def _value(self, index: int) -> Any:
        if index not in self._seen:
            self._seen[index] = None  # ends a cycle
            self._seen[index] = self._decode(self._ivalues[index])
        return self._seen[index]

    def _decode(self, ivalue: Fields) -> Any:
        """Tensors and what can hold them. Everything else reads as None."""
        kind = ivalue.number(0, number_types.Uint8Flags)
        if kind not in (_TENSOR, _LIST, _TUPLE, _DICT, _OBJECT):
            return None
        value = ivalue.child(1)
        if kind == _TENSOR:
            dtype = BY_CODE.get(value.number(1, number_types.Int8Flags))
            name = dtype.name if dtype else "other"
            return StoredTensor(
                str(value.number(0)), name, value.number(2), value.numbers(3), value.numbers(4)
            )
        if kind == _OBJECT:
            described = self._types[value.number(0)]
            attributes = dict(
                zip(described.texts(2), map(self._value, value.numbers(2)), strict=False)
            )
            return StoredObject(
                described.data(0).decode(), attributes or self._value(value.number(1))
            )
        return [self._value(index) for index in value.numbers(1 if kind == _DICT else 0)]
