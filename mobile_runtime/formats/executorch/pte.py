"""ExecuTorch's .pte: a FlatBuffer, and then segments of data. See docs/format.md."""

import functools
import io
import itertools
import math
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import IO

from inflaters.dtype_codes import element_size
from mobile_runtime.formats.container import (
    PagedContainer,
    Requirements,
    Section,
    StoredObject,
    StoredTensor,
    parser,
)
from mobile_runtime.formats.executorch.plans import FlatValue, Plan, operators_of, tensor_in
from mobile_runtime.formats.executorch.schema import (
    Buffer,
    Delegate,
    DelegateData,
    EValue,
    ExecutionPlan,
    ExtraTensorInfo,
    NamedData,
    Program,
    Segment,
    Subsegments,
    Tensor,
    XnnConstant,
    XnnGraph,
    XnnNode,
)
from mobile_runtime.formats.executorch.versions import oldest_release
from mobile_runtime.manifest.model import (
    ACCESSORS,
    ATTRIBUTE,
    COMPANION_CLASS,
    GET_COUNT,
    SELF_TEST,
    sample_method,
)
from mobile_runtime.support.fields import Fields, Pages

IDENTIFIER = b"ET12"
HEADER = struct.Struct("<4sIQQQ")  # eh00, its length, program size, segments' start and size
RECEIPT = struct.Struct("<4s4xQQQQ")  # RECEIPT_MAGIC, and the fields of `Graft`
RECEIPT_MAGIC, RECEIPT_AT = b"MBgr", 8 + HEADER.size
_XNNPACK_HEADER = struct.Struct("<4x4s2xII")  # XH00, and the graph's offset and size
_BUNDLE = "bundle"
Extent = tuple[int, int]  # a start in the file, and a length


@dataclass(frozen=True)
class Graft:
    """How a bundle was put into a program, so that it can be taken out again."""

    start: int  # of the original FlatBuffer, which follows ours
    head: int  # the original's length up to its segments
    cut: int  # where among the segments the payload went in
    inserted: int


class PteContainer(PagedContainer):
    def __init__(self, file: IO[bytes], path: str) -> None:
        self.path, self.file, self.pages = path, file, Pages(file)
        pages = self.pages
        self.program_size, self.base, self.graft = pages.size, 0, None
        if pages.read(8, 4) == b"eh00":
            _, length, self.program_size, self.base, size = HEADER.unpack(
                pages.read(8, HEADER.size)
            )
            size = size if length >= HEADER.size else 0  # an older header ends before it
            pages.check(0, max(self.program_size, self.base + size))
            if pages.read(RECEIPT_AT, 4) == RECEIPT_MAGIC:
                self.graft = Graft(*RECEIPT.unpack(pages.read(RECEIPT_AT, RECEIPT.size))[1:])
        self.program = pages.table()
        self.segments = [
            (self.base + segment.number(Segment.OFFSET, "Q"), segment.number(Segment.SIZE, "Q"))
            for segment in self.program.children(Program.SEGMENTS)
        ]
        self._tables = {x.text(ExecutionPlan.NAME): x for x in self.program.children(Program.PLANS)}
        self.added_methods = _added_methods(self._tables)
        self._own = {name: t for name, t in self._tables.items() if name not in self.added_methods}
        self.bundled = len(self._own) < len(self._tables)

    @functools.cached_property
    @parser
    def plans(self) -> dict[str, Plan]:
        """The model's own methods."""
        return {name: Plan.of(table) for name, table in self._own.items()}

    def table_of(self, method: str) -> Fields:
        return self._own[method]

    def stored_constant(self, value: Fields) -> StoredTensor | None:
        """Return the tensor that a value holds, if it is a constant in this file."""
        return self._constant(value)[0] if _is_constant(value.child(EValue.VALUE)) else None

    def _tensors(self) -> Iterator[tuple[Fields, Fields]]:
        """Yield each value of the model's own methods that is a tensor, and that tensor."""
        for table in self._own.values():
            for value in table.children(ExecutionPlan.VALUES):
                if tensor := tensor_in(value):
                    yield value, tensor

    def _constant(self, value: Fields) -> tuple[StoredTensor, Extent]:
        index, flat = value.child(EValue.VALUE).number(Tensor.CONSTANT), FlatValue.of(value)
        size = math.prod(flat.shape) * element_size(flat.dtype)
        if not self.inline_constants:
            segment = self.program.child(Program.CONSTANTS).number(Subsegments.SEGMENT)
            start = self.segments[segment][0] + self.constant_offsets[index]
        else:
            start = self.program.beside(self.inline_constants[index]).extent(Buffer.BYTES)[0]
        self.pages.check(start, size)
        tensor = StoredTensor(str(index), flat.dtype, 0, flat.shape, flat.strides(flat.shape))
        return tensor, (start, size)

    @functools.cached_property
    def inline_constants(self) -> list[int]:
        """Where the constants' tables lie, in a program that holds them as early releases did."""
        in_segment = len(self.constant_offsets) > 1  # the first stands for no constant
        return [] if in_segment else self.program.targets(Program.INLINE_CONSTANTS)

    @functools.cached_property
    def constant_offsets(self) -> tuple[int, ...]:
        if not self.program.has(Program.CONSTANTS):
            return ()
        return self.program.child(Program.CONSTANTS).numbers(Subsegments.OFFSETS, "Q")

    @functools.cached_property
    @parser
    def _constants(self) -> dict[StoredTensor, Extent]:
        return dict(
            self._constant(value) for value, tensor in self._tensors() if _is_constant(tensor)
        )

    @functools.cached_property
    @parser
    def _bundle(self) -> tuple[str, Extent] | None:
        name = next((name for name in self._tables if name.startswith(ATTRIBUTE)), None)
        if name is None:
            return None
        return name, self._constant(self._tables[name].children(ExecutionPlan.VALUES)[0])[1]

    @functools.cached_property
    def _storages(self) -> dict[str, Extent]:
        return {tensor.storage: extent for tensor, extent in self._constants.items()}

    def _extent(self, storage: str) -> Extent:
        if storage in self._delegate_storages:
            return self._delegate_storages[storage]
        return self._bundle[1] if storage == _BUNDLE and self._bundle else self._storages[storage]

    @functools.cached_property
    def root(self) -> StoredObject:
        if self._bundle is None:
            return StoredObject("Program", {})
        name, (_, size) = self._bundle
        state = {name: StoredTensor(_BUNDLE, "uint8", 0, (size,), (1,))}
        return StoredObject("Program" if self._own else COMPANION_CLASS, state)

    def storages(self) -> list[str]:
        return list(self._storages)

    @property
    def constants(self) -> object:
        return list(self._constants)

    @functools.cached_property
    @parser
    def delegates(self) -> dict[Extent, str]:
        """The name of the backend that each stretch of data is for."""
        return self._delegates_of(*self._own.values())

    def _delegates_of(self, *plans: Fields) -> dict[Extent, str]:
        inline = [x.extent(Buffer.BYTES) for x in self.program.children(Program.INLINE_DELEGATES)]
        found = {}
        for table in plans:
            for delegate in table.children(ExecutionPlan.DELEGATES):
                data = delegate.child(Delegate.DATA)
                places = self.segments if data.number(DelegateData.IN_SEGMENT, "b") else inline
                found[places[data.number(DelegateData.INDEX)]] = delegate.text(Delegate.BACKEND)
        return found

    @parser
    def named_data(self) -> dict[str, Extent]:
        """Return the delegates' weights that lie in this file, by key."""
        return {
            entry.text(NamedData.KEY): self.segments[entry.number(NamedData.SEGMENT)]
            for entry in self.program.children(Program.NAMED_DATA)
        }

    @functools.cached_property
    def _delegate_storages(self) -> dict[str, Extent]:
        return {f"delegates/{at}": (at, size) for at, size in self.named_data().values() if size}

    def delegate_storages(self) -> list[str]:
        return list(self._delegate_storages)

    @parser
    def backends(self) -> set[str]:
        delegates = (x for t in self._own.values() for x in t.children(ExecutionPlan.DELEGATES))
        return {delegate.text(Delegate.BACKEND) for delegate in delegates}

    @parser
    def sections(self) -> list[Section]:
        found = {extent: f"delegates/{name}" for extent, name in self.delegates.items()}
        for extent in self.named_data().values():
            found.setdefault(extent, "delegates/(weights)")
        for state in self.program.children(Program.MUTABLE_DATA):
            extent = self.segments[state.number(Subsegments.SEGMENT)]
            found.setdefault(extent, "constants/(initial state)")
        inside = sum(
            size for at, size in {*found, *self._storages.values()} if at < self.program_size
        )
        added = self.graft.start if self.graft else 0
        sections = [Section(name, size) for (_, size), name in found.items()]
        sections += [Section("program", self.program_size - added - inside)]
        if self._bundle and self._bundle[1][0] < added:  # it is an inline constant
            added -= self._bundle[1][1]
        sections += [Section("samples/(methods)", added)]
        return [section for section in sections if section.size]

    @parser
    def planned_memory(self) -> dict[str, int]:
        return {name: _planned_bytes(table) for name, table in self._own.items()}

    @parser
    def sample_memory(self, method: str, index: int) -> int | None:
        table = self._tables.get(sample_method(method, index))
        return _planned_bytes(table) if table else None

    def sample_operators(self, method: str, index: int) -> set[str] | None:
        return self.operators.get(sample_method(method, index))

    @parser
    def requirements(self) -> Requirements:
        nodes = {
            node.number(XnnNode.KIND, "B")
            for graph in self.xnnpack_graphs()
            for node in graph.children(XnnGraph.NODES)
        }
        return Requirements(oldest_runtime=oldest_release(self.all_operators(), nodes))

    @functools.cached_property
    @parser
    def operators(self) -> dict[str, set[str]]:
        return {name: operators_of(table) for name, table in self._tables.items()}

    @parser
    def external_names(self) -> set[str]:
        """Return the keys of the tensors in a .ptd. Backends other than XNNPACK do not say."""
        delegated = {
            constant.text(XnnConstant.KEY)
            for graph in self.xnnpack_graphs()
            for constant in graph.children(XnnGraph.CONSTANT_DATA)
        }
        own = (_external_name(tensor) for _, tensor in self._tensors())
        return (delegated - {"", *self.named_data()}) | {name for name in own if name is not None}

    def xnnpack_graphs(self, plan: Fields | None = None) -> Iterator[Fields]:
        """Yield the graphs of one method, or else of all."""
        delegates = self.delegates if plan is None else self._delegates_of(plan)
        for (start, length), backend in delegates.items():
            if backend == "XnnpackBackend" and length >= _XNNPACK_HEADER.size:
                header = self.pages.read(start, _XNNPACK_HEADER.size)
                magic, offset, size = _XNNPACK_HEADER.unpack(header)
                if magic == b"XH00":
                    yield Pages(io.BytesIO(self.pages.read(start + offset, size))).table()

    @parser
    def check(self) -> None:
        """Raise if the file is cut short. This format has no checksums."""
        for segment in self.segments:
            self.pages.check(*segment)


def _added_methods(names: Collection[str]) -> set[str]:
    """Return a bundle's methods. They follow the model's own, which may have names like theirs."""
    holders = {name for name in names if name.startswith(ATTRIBUTE)}
    methods = [name.removeprefix(ATTRIBUTE) for name in holders]
    first = {name for x in methods for name in (sample_method(x, 0), GET_COUNT + x)}
    rest = itertools.dropwhile(lambda name: name not in first, names)
    return holders | {name for name in rest if name.startswith(ACCESSORS + SELF_TEST)}


def _planned_bytes(plan: Fields) -> int:
    return sum(plan.numbers(ExecutionPlan.MEMORY_SIZES, "q")[1:])  # the runtime ignores the first


def _is_constant(tensor: Fields) -> bool:
    stored = tensor.number(Tensor.CONSTANT) and not tensor.has(Tensor.ALLOCATION)
    return bool(stored) and _external_name(tensor) is None


def _external_name(tensor: Fields) -> str | None:
    if not tensor.has(Tensor.EXTRA):
        return None
    extra = tensor.child(Tensor.EXTRA)
    return extra.text(ExtraTensorInfo.NAME) if extra.number(ExtraTensorInfo.LOCATION, "b") else None
