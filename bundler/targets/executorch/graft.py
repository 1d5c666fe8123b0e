"""Puts methods into a finished .pte. `without_bundle` takes them out again.

A FlatBuffer points only forwards, so a new root goes in front of the old bytes and points into
them. Nothing of the program is decoded and written again, so nothing of it can get lost.
"""

import functools
import io
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import IO

from bundler.targets.executorch.method import ALIGNMENT
from inflaters.errors import FormatError, InvalidValueError
from mobile_runtime.formats import parsing
from mobile_runtime.formats.executorch import (
    HEADER,
    IDENTIFIER,
    RECEIPT,
    RECEIPT_AT,
    RECEIPT_MAGIC,
    Buffer,
    Extent,
    Graft,
    Part,
    Program,
    PteContainer,
    Stretch,
    Subsegments,
    moved_head,
    spliced,
)
from mobile_runtime.support import Field, Ref, Tables

_USUAL_ALIGNMENT, _MOST_ALIGNMENT = 128, 1 << 16
_MOST_TABLES = 900_000  # ExecuTorch's verifier gives up at a million, the model's own included


def empty_program() -> IO[bytes]:
    """Return a program without methods, which a companion file starts from."""
    tables = Tables()
    none = tables.refs([])
    return io.BytesIO(tables.file(tables.table(None, none, none, none, none), IDENTIFIER))


def _alignment(starts: Sequence[int], usual: int) -> int:
    """Infer a file's alignment from its segments' offsets. Without any, return `usual`."""
    common = functools.reduce(math.gcd, starts, 0)
    return min(max(common & -common, ALIGNMENT), _MOST_ALIGNMENT) if common else usual


def _up(size: int, alignment: int) -> int:
    return size + -size % alignment


@dataclass(frozen=True)
class _Insertion:
    """Bytes that go among the segments, and the root's fields that change with them."""

    cut: int
    filling: bytes
    fields: dict[int, Field]


class Host:
    """A program without a bundle, to which methods can be added."""

    def __init__(self, bare: IO[bytes], name: str) -> None:
        self._file, self._name = bare, name
        with parsing(name):
            old = self._old = self.container = PteContainer(bare, name)
            if any(old.program.slots[Program.SLOTS :]):
                raise FormatError(
                    f"{name} comes from a newer ExecuTorch than model-bundler can add to. "
                    "Upgrade model-bundler, or pass --companion to leave the file as it is."
                )
            self._head = old.base or old.pages.size
            self._body_size = old.pages.size - self._head
            self._alignment = _alignment(
                [at for at, size in old.segments if size], _USUAL_ALIGNMENT
            )
            self._offsets = list(old.constant_offsets) or [0]  # the first stands for no constant
            self.first_constant = len(old.inline_constants or self._offsets)

    def with_methods(
        self,
        tables: Tables,
        plans: list[Ref],
        blob: bytes,
        constants: list[Extent],
        *,
        alone: bool = False,
    ) -> IO[bytes]:
        """Return the program with the methods `plans` added, and `blob` among its constants.

        `constants` are the ranges of `blob` that get the indices from `first_constant` on. With
        `alone`, the program no longer lists its own methods.
        """
        with parsing(self._name):
            if not alone:
                plans = [-at for at in self._old.program.targets(Program.PLANS)] + plans
            place = self._inline if self._old.inline_constants else self._in_segment
            insertion = place(tables, blob, constants)
            return spliced(self._parts(tables, self._root(tables, plans, insertion), insertion))

    def _inline(self, tables: Tables, blob: bytes, constants: list[Extent]) -> _Insertion:
        """Add the constants inside the FlatBuffer, where an early program keeps its own."""
        buffers = [-at for at in self._old.inline_constants] + [
            tables.table(tables.data(blob[start : start + size], ALIGNMENT))
            for start, size in constants
        ]
        return _Insertion(self._body_size, b"", {Program.INLINE_CONSTANTS: tables.refs(buffers)})

    def _in_segment(self, tables: Tables, blob: bytes, constants: list[Extent]) -> _Insertion:
        """Append the constants to the constant segment, the only one that the runtime reads."""
        program, end = self._old.program, self._body_size
        segments = [-at for at in program.targets(Program.SEGMENTS)]
        index, start, size = len(segments), 0, 0
        if len(self._offsets) > 1:
            index = program.child(Program.CONSTANTS).number(Subsegments.SEGMENT)
            start, size = self._old.segments[index]
        if size:
            start -= self._head
            cut, inside = start + size, _up(size, ALIGNMENT)
            if not 0 <= start <= cut <= end:
                raise ValueError("its constants lie outside its segments")
            filling = bytes(inside - size) + blob
            filling += bytes(-len(filling) % self._alignment if cut < end else 0)
        else:
            index, cut, start, inside = len(segments), end, _up(end, self._alignment), 0
            filling = bytes(start - cut) + blob
        segments[index : index + 1] = [tables.table(("Q", start), ("Q", inside + len(blob)))]
        offsets = self._offsets + [inside + at for at, _ in constants]
        fields: dict[int, Field] = {
            Program.SEGMENTS: tables.refs(segments),
            Program.CONSTANTS: tables.table(("I", index), tables.numbers("Q", offsets)),
        }
        return _Insertion(cut, filling, fields)

    def _root(self, tables: Tables, plans: list[Ref], insertion: _Insertion) -> Ref:
        program = self._old.program
        fields: list[Field] = [("I", program.number(Program.VERSION))]
        fields += [-program.target(s) if program.has(s) else None for s in range(1, Program.SLOTS)]
        fields[Program.PLANS] = tables.refs(plans)
        root = tables.table(*(insertion.fields.get(slot, x) for slot, x in enumerate(fields)))
        if tables.visits[root] > _MOST_TABLES:
            raise InvalidValueError(
                "These are more samples than ExecuTorch will check in one file. "
                "Use fewer, or spread them over companion files."
            )
        return root

    def _parts(self, tables: Tables, root: Ref, insertion: _Insertion) -> Iterator[Part]:
        old, file, head = self._old, self._file, self._head
        cut, inserted, ours = insertion.cut, len(insertion.filling), tables.written()
        inline = [
            buffer.extent(Buffer.BYTES)[0]
            for slot in (Program.INLINE_DELEGATES, Program.INLINE_CONSTANTS)
            for buffer in old.program.children(slot)
            if buffer.extent(Buffer.BYTES)[1]
        ]
        front = RECEIPT_AT + RECEIPT.size
        graft = Graft(_up(front + len(ours), _alignment(inline, ALIGNMENT)), head, cut, inserted)
        program_size = graft.start + old.program_size
        base = _up(program_size, self._alignment)
        yield struct.pack("<I4s", graft.start - root, IDENTIFIER)
        yield HEADER.pack(b"eh00", HEADER.size, program_size, base, self._body_size + inserted)
        yield RECEIPT.pack(RECEIPT_MAGIC, *astuple(graft))
        yield ours.rjust(graft.start - front, b"\0")
        yield from moved_head(Stretch(file, 0, old.program_size), old, cut, inserted)
        yield bytes(base - program_size)
        yield Stretch(file, head, head + cut)
        yield insertion.filling
        yield Stretch(file, head + cut, old.pages.size)


def read_whole(program: IO[bytes]) -> bytes:
    program.seek(0)
    return program.read()
