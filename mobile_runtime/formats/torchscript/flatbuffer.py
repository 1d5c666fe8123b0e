"""The lite interpreter's flatbuffer format."""

import functools
from collections.abc import Sequence
from typing import IO, Any

from inflaters.dtype_codes import NAMES
from mobile_runtime.formats.container import (
    PagedContainer,
    Requirements,
    Section,
    StoredObject,
    StoredTensor,
    parser,
)
from mobile_runtime.formats.torchscript import schema, versions
from mobile_runtime.formats.torchscript.schema import (
    Argument,
    File,
    Function,
    IValue,
    Module,
    Operator,
    Schema,
    Storage,
    Tensor,
    ValueKind,
)
from mobile_runtime.formats.torchscript.source import outline
from mobile_runtime.support.fields import Fields, Pages

_OPERATOR_NAME = Operator.NAME, Operator.OVERLOAD


class FlatbufferContainer(PagedContainer):
    def __init__(self, file: IO[bytes], path: str) -> None:
        self.path, self.pages = path, Pages(file)
        self._module = self.pages.table()
        self._ivalues = self._module.children(Module.IVALUES)
        self._storages = self._module.children(Module.STORAGES)
        self._types = self._module.children(Module.OBJECT_TYPES)
        self._seen: dict[int, Any] = {}

    @functools.cached_property
    @parser
    def root(self) -> StoredObject:
        root = self._value(self._module.number(Module.STATE))
        if not isinstance(root, StoredObject):
            raise ValueError("it holds no module")
        return root

    def _extent(self, storage: str) -> tuple[int, int]:
        return self._storages[int(storage)].extent(Storage.BYTES)

    def storages(self) -> list[str]:
        return [str(index) for index in range(len(self._storages))]

    @parser
    def sections(self) -> list[Section]:
        found = {}  # by position, as equal strings are stored once
        for slot, name in ((Module.EXTRA_FILES, "extra/{}"), (Module.SOURCES, "code")):
            for file in self._module.children(slot):
                start, count = file.extent(File.CONTENT)
                found[start] = Section(name.format(file.text(File.NAME)), count)
        for function in self._functions():
            vectors = [  # each with the bytes of one element
                ("bytecode", function.extent(Function.INSTRUCTIONS), 8),
                ("bytecode", function.extent(Function.CONSTANTS), 4),
            ]
            for operator in function.children(Function.OPERATORS):
                vectors += [("bytecode", operator.extent(slot), 1) for slot in _OPERATOR_NAME]
            if function.has(Function.DEBUG_INFO):
                handles = function.child(Function.DEBUG_INFO).extent(schema.DebugInfo.HANDLES)
                vectors.append(("debug/handles", handles, 8))
            found |= {at: Section(name, count * size) for name, (at, count), size in vectors}
        return [section for section in found.values() if section.size]

    @parser
    def extra_files(self) -> dict[str, bytes]:
        files = self._module.children(Module.EXTRA_FILES)
        return {file.text(File.NAME): file.data(File.CONTENT) for file in files}

    @functools.cached_property
    @parser
    def constants(self) -> object:
        compiled = (i for code in self._functions() for i in code.numbers(Function.CONSTANTS))
        return [*map(self._value, compiled), *self.source_constants]

    @functools.cached_property
    @parser
    def source_constants(self) -> Sequence[Any]:
        """The values that the source calls CONSTANTS.c0, CONSTANTS.c1 and so on."""
        return list(map(self._value, self._module.numbers(Module.JIT_CONSTANTS)))

    @functools.cached_property
    @parser
    def sources(self) -> dict[str, str]:
        """The TorchScript source by qualifier.

        A file without source gets stubs of its signatures.
        """
        files = self._module.children(Module.SOURCES)
        if files:
            return {x.text(File.NAME): x.data(File.CONTENT).decode("latin-1") for x in files}
        methods = (
            self._ivalues[i].child(IValue.VALUE) for i in self._module.numbers(Module.METHODS)
        )
        schemas = {x.text(Function.NAME): x.child(Function.SCHEMA) for x in methods}
        declarations = {
            name: (
                [
                    (x.text(Argument.NAME), x.text(Argument.TYPE))
                    for x in one.children(Schema.ARGUMENTS)
                ],
                [x.text(Argument.TYPE) for x in one.children(Schema.RETURNS)],
            )
            for name, one in schemas.items()
        }
        return outline(self.root.type_name, declarations)

    @parser
    def requirements(self) -> Requirements:
        version = self._module.number(Module.BYTECODE_VERSION)
        return Requirements(version, versions.release_text(versions.FLATBUFFERS))

    @functools.cached_property
    @parser
    def operators(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for function in self._functions():
            name = function.text(Function.NAME).rpartition(".")[2]
            found.setdefault(name, set()).update(
                ".".join(map(operator.text, _OPERATOR_NAME)).rstrip(".")
                for operator in function.children(Function.OPERATORS)
            )
        return found

    @parser
    def check(self) -> None:
        """Raise if the file is cut short. This format has no checksums."""
        for storage in self.storages():
            self._extent(storage)

    def _functions(self) -> list[Fields]:
        """Return the methods, and each class's __setstate__."""
        return [
            ivalue.child(IValue.VALUE)
            for ivalue in self._ivalues
            if ivalue.number(IValue.KIND, "B") == ValueKind.FUNCTION
        ]

    def _value(self, index: int) -> Any:
        if index not in self._seen:
            self._seen[index] = None  # ends a cycle
            self._seen[index] = self._decode(self._ivalues[index])
        return self._seen[index]

    def _decode(self, ivalue: Fields) -> Any:
        """Decode tensors and what can hold them. Everything else reads as None."""
        match ivalue.number(IValue.KIND, "B"):
            case ValueKind.TENSOR:
                value = ivalue.child(IValue.VALUE)
                return _tensor(value, tuple(map(_tensor, _scales(value))))
            case ValueKind.OBJECT:
                return self._object(ivalue.child(IValue.VALUE))
            case ValueKind.DICT:
                slot = schema.Dict.VALUES
            case ValueKind.LIST | ValueKind.TUPLE:
                slot = schema.Sequence.ITEMS
            case _:
                return None
        return [self._value(index) for index in ivalue.child(IValue.VALUE).numbers(slot)]

    def _object(self, table: Fields) -> StoredObject:
        kind = self._types[table.number(schema.Object.TYPE)]
        names = kind.texts(schema.ObjectType.ATTRIBUTE_NAMES)
        values = map(self._value, table.numbers(schema.Object.ATTRIBUTES))
        attributes = dict(zip(names, values, strict=False))
        state = attributes or self._value(table.number(schema.Object.STATE))
        return StoredObject(kind.text(schema.ObjectType.NAME), state)


def _scales(tensor: Fields) -> list[Fields]:
    """Return the tensors of scales and zero points, if it is quantized by channel."""
    if not tensor.has(Tensor.QUANTIZATION):
        return []
    scheme = tensor.child(Tensor.QUANTIZATION)
    slots = schema.Quantization.SCALES, schema.Quantization.ZERO_POINTS
    return [scheme.child(slot) for slot in slots if scheme.has(slot)]


def _tensor(table: Fields, scales: tuple[StoredTensor, ...] = ()) -> StoredTensor:
    return StoredTensor(
        str(table.number(Tensor.STORAGE)),
        NAMES.get(table.number(Tensor.DTYPE, "b"), "other"),
        table.number(Tensor.OFFSET),
        table.numbers(Tensor.SIZES),
        table.numbers(Tensor.STRIDES),
        scales,
    )
