"""The lite interpreter's flatbuffer format. Slot numbers follow torch's mobile_bytecode.fbs."""

from collections.abc import Iterator
from typing import IO, Any

from inflaters.dtype_codes import NAMES
from mobile_runtime.formats.container import Format, Section, StoredObject, StoredTensor
from mobile_runtime.support.fields import Fields, Pages

# Slots of Module.
_EXTRA_FILES, _METHODS, _STATE, _IVALUES, _STORAGES, _OBJECT_TYPES, _SOURCES = 1, 2, 3, 4, 6, 7, 8
_JIT_CONSTANTS = 9
_TENSOR, _LIST, _TUPLE, _DICT, _OBJECT, _FUNCTION = 5, 7, 8, 9, 10, 16  # members of IValueUnion


class FlatbufferContainer:
    format: Format = "flatbuffer"

    def __init__(self, file: IO[bytes]) -> None:
        self._pages = Pages(file)
        self._module = self._pages.table()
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

    def chunks(self, storage: str) -> Iterator[bytes]:
        return self._pages.chunks(*self._storages[int(storage)].extent(0))

    def storages(self) -> list[str]:
        return [str(index) for index in range(len(self._storages))]

    def sections(self) -> list[Section]:
        found = {}  # by position, as equal strings are stored once
        for slot, name in ((_EXTRA_FILES, "extra/{}"), (_SOURCES, "code")):
            for file in self._module.children(slot):
                start, count = file.extent(1)
                found[start] = Section(name.format(file.text(0)), count)
        for function in self._functions():
            vectors = [("bytecode", function.extent(1), 8), ("bytecode", function.extent(3), 4)]
            for operator in function.children(2):
                vectors += [("bytecode", operator.extent(slot), 1) for slot in (0, 1)]
            if function.has(7):
                vectors.append(("debug/handles", function.child(7).extent(0), 8))
            found |= {at: Section(name, count * size) for name, (at, count), size in vectors}
        return [section for section in found.values() if section.size]

    def planned_memory(self) -> dict[str, int]:
        return {}

    def source_paths(self) -> list[str]:
        return []  # this format keeps no source ranges

    def extra_files(self) -> dict[str, bytes]:
        files = self._module.children(_EXTRA_FILES)
        return {file.text(0): file.data(1) for file in files}

    def constants(self) -> object:
        compiled = [index for function in self._functions() for index in function.numbers(3)]
        return [self._value(index) for index in (*compiled, *self._module.numbers(_JIT_CONSTANTS))]

    def sources(self) -> dict[str, str]:
        """Older files hold no source, so their methods' signatures are written out as such."""
        files = self._module.children(_SOURCES)
        if files:
            return {file.text(0): file.data(1).decode("latin-1") for file in files}
        qualifier, _, name = self.root().type_name.rpartition(".")
        lines = [f"class {name}(Module):"]
        for method in self._methods():
            owner, _, called = method.text(0).rpartition(".")
            if owner == f"{qualifier}.{name}":
                arguments = method.child(6).children(0)
                typed = (f"{x.text(0)}: {x.text(1)}" for x in arguments)
                lines += [f"  def {called}({', '.join(typed)}) -> Any:", "    pass"]
        return {qualifier: "\n".join([*lines, ""])}

    def operators(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for function in self._functions():
            called = (b".".join((op.data(0), op.data(1))).decode() for op in function.children(2))
            name = function.text(0).rpartition(".")[2]
            found.setdefault(name, set()).update(operator.rstrip(".") for operator in called)
        return found

    def check(self) -> None:
        """This format has no checksums, but a file that is cut short shows."""
        for storage in self._storages:
            storage.extent(0)

    def _methods(self) -> list[Fields]:
        return [self._ivalues[index].child(1) for index in self._module.numbers(_METHODS)]

    def _functions(self) -> list[Fields]:
        """The methods, and each class's __setstate__."""
        kinds = ((ivalue.number(0, "B"), ivalue) for ivalue in self._ivalues)
        return [ivalue.child(1) for kind, ivalue in kinds if kind == _FUNCTION]

    def _value(self, index: int) -> Any:
        if index not in self._seen:
            self._seen[index] = None  # ends a cycle
            self._seen[index] = self._decode(self._ivalues[index])
        return self._seen[index]

    def _decode(self, ivalue: Fields) -> Any:
        """Tensors and what can hold them. Everything else reads as None."""
        kind = ivalue.number(0, "B")
        if kind not in (_TENSOR, _LIST, _TUPLE, _DICT, _OBJECT):
            return None
        value = ivalue.child(1)
        if kind == _TENSOR:
            scheme = value.child(6) if value.has(6) else None
            scales = [scheme.child(slot) for slot in (3, 4) if scheme and scheme.has(slot)]
            return _tensor(value, tuple(map(_tensor, scales)))
        if kind == _OBJECT:
            described = self._types[value.number(0)]
            attributes = dict(
                zip(described.texts(2), map(self._value, value.numbers(2)), strict=False)
            )
            return StoredObject(described.text(0), attributes or self._value(value.number(1)))
        return [self._value(index) for index in value.numbers(1 if kind == _DICT else 0)]


def _tensor(table: Fields, scales: tuple[StoredTensor, ...] = ()) -> StoredTensor:
    dtype = NAMES.get(table.number(1, "b"), "other")
    where = table.number(2), table.numbers(3), table.numbers(4)
    return StoredTensor(str(table.number(0)), dtype, *where, scales)
