"""ExecuTorch's .pte: a FlatBuffer, and then segments of data. See docs/format.md."""

import functools
import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from inflaters.dtype_codes import element_size
from mobile_runtime.formats.container import Format, Section, StoredObject, StoredTensor
from mobile_runtime.formats.executorch.plans import TENSOR, Plan, Slot, operators_of
from mobile_runtime.manifest.model import ACCESSORS, ATTRIBUTE, COMPANION_CLASS
from mobile_runtime.support.fields import Fields, Pages

IDENTIFIER = b"ET12"
HEADER = struct.Struct("<4sIQQQ")  # eh00, its length, program size, segments' start and size
RECEIPT = struct.Struct("<4s4xQQQQ")  # RECEIPT_MAGIC, and the fields of `Graft`
RECEIPT_MAGIC, RECEIPT_AT = b"MBgr", 8 + HEADER.size
# Slots of Program.
PLANS, INLINE_CONSTANTS, INLINE_DELEGATES, SEGMENTS, CONSTANTS, MUTABLE, NAMED_DATA = range(1, 8)
_BUNDLE = "bundle"
_XNNPACK_DTYPES = {1: "float32", 2: "float16", 12: "int32", 13: "float32", 14: "bfloat16"}
Extent = tuple[int, int]  # a start in the file, and a length


@dataclass(frozen=True)
class Graft:
    """How a bundle was put into a program, so that it can be taken out again."""

    start: int  # of the original FlatBuffer, which follows ours
    head: int  # the original's length up to its segments
    cut: int  # where among the segments the payload went in
    inserted: int


class PteContainer:
    format: Format = "executorch"

    def __init__(self, file: IO[bytes]) -> None:
        self.pages = pages = Pages(file)
        self.program_size, self.base, self.graft = pages.size, 0, None
        if pages.read(8, 4) == b"eh00":
            _, length, self.program_size, self.base, size = HEADER.unpack(
                pages.read(8, HEADER.size)
            )
            pages.check(0, max(self.program_size, self.base + size * (length >= HEADER.size)))
            if pages.read(RECEIPT_AT, 4) == RECEIPT_MAGIC:
                self.graft = Graft(*RECEIPT.unpack(pages.read(RECEIPT_AT, RECEIPT.size))[1:])
        self.program = pages.table()
        self.segments = [
            (self.base + segment.number(0, "Q"), segment.number(1, "Q"))
            for segment in self.program.children(SEGMENTS)
        ]
        self._tables = {table.text(0): table for table in self.program.children(PLANS)}
        ours = (*ACCESSORS, ATTRIBUTE)
        self._own = {name: t for name, t in self._tables.items() if not name.startswith(ours)}
        self.bundled = len(self._own) < len(self._tables)

    @functools.cached_property
    def plans(self) -> dict[str, Plan]:
        """The model's own methods."""
        return {name: Plan.of(table) for name, table in self._own.items()}

    def _tensors(self, table: Fields) -> Iterator[tuple[Fields, Fields]]:
        """Each value that is a tensor, and that tensor."""
        return ((v, v.child(1)) for v in table.children(2) if v.number(0, "B") == TENSOR)

    def _constant(self, value: Fields) -> tuple[StoredTensor, Extent]:
        index, slot = value.child(1).number(5), Slot.of(value)
        size = math.prod(slot.shape) * element_size(slot.dtype)
        if self._offsets:
            segment = self.segments[self.program.child(CONSTANTS).number(0)]
            start = segment[0] + self._offsets[index]
        else:
            start = self.program.beside(self._inline[index]).extent(0)[0]
        self.pages.check(start, size)
        tensor = StoredTensor(str(index), slot.dtype, 0, slot.shape, slot.strides(slot.shape))
        return tensor, (start, size)

    @functools.cached_property
    def _inline(self) -> list[int]:
        return self.program.targets(INLINE_CONSTANTS)

    @functools.cached_property
    def _offsets(self) -> tuple[int, ...]:
        return self.program.child(CONSTANTS).numbers(1, "Q") if self.program.has(CONSTANTS) else ()

    @functools.cached_property
    def _constants(self) -> dict[StoredTensor, Extent]:
        return dict(
            self._constant(value)
            for table in self._own.values()
            for value, tensor in self._tensors(table)
            if tensor.number(5) and not tensor.has(6) and not _is_external(tensor)
        )

    @functools.cached_property
    def _bundle(self) -> tuple[str, Extent] | None:
        name = next((name for name in self._tables if name.startswith(ATTRIBUTE)), None)
        return (name, self._constant(self._tables[name].children(2)[0])[1]) if name else None

    @functools.cached_property
    def _storages(self) -> dict[str, Extent]:
        return {tensor.storage: extent for tensor, extent in self._constants.items()}

    def _extent(self, storage: str) -> Extent:
        return self._bundle[1] if storage == _BUNDLE and self._bundle else self._storages[storage]

    def root(self) -> StoredObject:
        if self._bundle is None:
            return StoredObject("Program", {})
        name, (_, size) = self._bundle
        state = {name: StoredTensor(_BUNDLE, "uint8", 0, (size,), (1,))}
        return StoredObject("Program" if self._own else COMPANION_CLASS, state)

    def size_of(self, storage: str) -> int:
        return self._extent(storage)[1]

    def size_in_file(self, storage: str) -> int:
        return self.size_of(storage)

    def read(self, storage: str) -> bytes:
        return self.pages.read(*self._extent(storage))

    def chunks(self, storage: str) -> Iterator[bytes]:
        return self.pages.chunks(*self._extent(storage))

    def storages(self) -> list[str]:
        return list(self._storages)

    def constants(self) -> object:
        return list(self._constants)

    @functools.cached_property
    def delegates(self) -> dict[Extent, str]:
        """What each backend was given, with its name."""
        inline = [blob.extent(0) for blob in self.program.children(INLINE_DELEGATES)]
        return {
            (self.segments if where.number(0, "b") else inline)[where.number(1)]: delegate.text(0)
            for table in self._own.values()
            for delegate in table.children(7)
            for where in [delegate.child(1)]
        }

    def sections(self) -> list[Section]:
        found = {extent: f"delegates/{name}" for extent, name in self.delegates.items()}
        for entry in self.program.children(NAMED_DATA):
            found.setdefault(self.segments[entry.number(1)], "delegates/(weights)")
        for state in self.program.children(MUTABLE):
            found.setdefault(self.segments[state.number(0)], "constants/(initial state)")
        inside = sum(
            size for at, size in {*found, *self._storages.values()} if at < self.program_size
        )
        added = self.graft.start if self.graft else 0
        sections = [Section(name, size) for (_, size), name in found.items()]
        sections += [Section("program", self.program_size - added - inside)]
        return [
            section for section in (*sections, Section("samples/(methods)", added)) if section.size
        ]

    def planned_memory(self) -> dict[str, int]:
        return {name: sum(table.numbers(8, "q")[1:]) for name, table in self._own.items()}

    def operators(self) -> dict[str, set[str]]:
        return {name: operators_of(table) for name, table in self._tables.items()}

    def external_names(self) -> set[str]:
        """Of the tensors that lie in a .ptd. Backends other than XNNPACK do not say."""
        tensors = (tensor for table in self._own.values() for _, tensor in self._tensors(table))
        delegated = {data.text(2) for graph in self._xnnpack() for data in graph.children(8)}
        delegated -= {"", *(entry.text(0) for entry in self.program.children(NAMED_DATA))}
        return delegated | {tensor.child(9).text(1) for tensor in tensors if _is_external(tensor)}

    def delegated_dtypes(self) -> set[str]:
        """What XNNPACK computes in, with qint8 for any quantized type."""
        values = (value for graph in self._xnnpack() for value in graph.children(2))
        codes = (x.child(1).number(0, "h") if x.number(0, "B") == 1 else 0 for x in values)
        return {_XNNPACK_DTYPES.get(code, "qint8") for code in codes}

    def _xnnpack(self) -> Iterator[Fields]:
        for (start, _), backend in self.delegates.items():
            if backend == "XnnpackBackend" and self.pages.read(start + 4, 4) == b"XH00":
                offset, size = struct.unpack("<II", self.pages.read(start + 10, 8))
                yield Pages(io.BytesIO(self.pages.read(start + offset, size))).table()

    def source_paths(self) -> list[str]:
        return []

    def extra_files(self) -> dict[str, bytes]:
        return {}

    def sources(self) -> dict[str, str]:
        return {}

    def check(self) -> None:
        """This format has no checksums, but a file that is cut short shows."""
        for segment in self.segments:
            self.pages.check(*segment)


def _is_external(tensor: Any) -> bool:
    return bool(tensor.has(9) and tensor.child(9).number(2, "b"))
