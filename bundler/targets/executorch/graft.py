"""Puts methods into a finished .pte, and takes them out again. See docs/format.md.

A FlatBuffer points only forwards, so a new root goes in front of the old bytes and points into
them. Nothing of the program is decoded and written again, so nothing of it can get lost.
"""

import functools
import io
import math
import struct
from collections.abc import Sequence
from dataclasses import astuple

from bundler.targets.executorch.method import ALIGNMENT
from bundler.targets.executorch.tables import Field, Ref, Tables
from inflaters.errors import FormatError, InvalidValueError
from mobile_runtime.formats.executorch import pte
from mobile_runtime.formats.executorch.pte import HEADER, RECEIPT, Graft, PteContainer
from mobile_runtime.formats.executorch.schema import Buffer, Program, Segment, Subsegments

_USUAL_ALIGNMENT, _MOST_ALIGNMENT = 128, 1 << 16
_MOST_TABLES = 900_000  # ExecuTorch's verifier gives up at a million, the model's own included


def opened(data: bytes) -> PteContainer:
    return PteContainer(io.BytesIO(data), "the program")


def empty_program() -> bytes:
    """Return a program without methods, which a companion file starts from."""
    tables = Tables()
    none = tables.refs([])
    return tables.file(tables.table(None, none, none, none, none), pte.IDENTIFIER)


def _alignment(starts: Sequence[int], usual: int) -> int:
    """A file does not say how it was aligned, so take the most that its offsets bear out."""
    common = functools.reduce(math.gcd, starts, 0)
    return min(max(common & -common, ALIGNMENT), _MOST_ALIGNMENT) if common else usual


def _up(size: int, alignment: int) -> int:
    return size + -size % alignment


def _moved(head: bytes, old: PteContainer, beyond: int, by: int) -> bytearray:
    """Return `head` with the offsets of the segments from `beyond` on changed in place."""
    result = bytearray(head)
    for segment in old.program.children(Program.SEGMENTS) if by else ():
        if segment.has(Segment.OFFSET) and segment.number(Segment.OFFSET, "Q") >= beyond:
            struct.pack_into(
                "<Q", result, segment.at(Segment.OFFSET), segment.number(Segment.OFFSET, "Q") + by
            )
    return result


class Host:
    """A program without a bundle, which takes further methods."""

    def __init__(self, bare: bytes, name: str) -> None:
        self._bare, self._old = bare, opened(bare)
        program = self._old.program
        constants = program.optional_child(Program.CONSTANTS)
        self._offsets = list(constants.numbers(Subsegments.OFFSETS, "Q") if constants else ()) or [
            0
        ]
        self._segment = (
            constants.number(Subsegments.SEGMENT) if constants and len(self._offsets) > 1 else None
        )
        if program.extent(Program.INLINE_CONSTANTS)[1] > 1 or any(program.slots[Program.SLOTS :]):
            raise FormatError(
                f"{name} comes from a version of ExecuTorch that model-bundler cannot add to. "
                "Export it with ExecuTorch 1.5, or pass --companion to leave it as it is."
            )
        self.first_constant = len(self._offsets)

    def with_methods(
        self, tables: Tables, plans: list[Ref], blob: bytes, starts: list[int]
    ) -> bytes:
        """`starts` are the offsets in `blob` of the constants from `first_constant` on."""
        old, program = self._old, self._old.program
        head = old.base or len(self._bare)
        body = memoryview(self._bare)[head:]
        alignment = _alignment([at for at, size in old.segments if size], _USUAL_ALIGNMENT)
        segments = [-at for at in program.targets(Program.SEGMENTS)]
        index = self._segment
        start, size = old.segments[index] if index is not None else (0, 0)
        if index is not None and size:  # the runtime looks for constants in one segment only
            start -= head
            cut, inside = start + size, _up(size, ALIGNMENT)
            filling = bytes(inside - size) + blob
            filling += bytes(-len(filling) % alignment if cut < len(body) else 0)
        else:
            index, cut, start, inside = len(segments), len(body), _up(len(body), alignment), 0
            filling = bytes(start - cut) + blob
        inserted = len(filling)
        segments[index : index + 1] = [tables.table(("Q", start), ("Q", inside + len(blob)))]
        offsets = self._offsets + [inside + at for at in starts]

        fields: list[Field] = [("I", program.number(Program.VERSION))]
        fields += [-program.target(s) if program.has(s) else None for s in range(1, Program.SLOTS)]
        fields[Program.PLANS] = tables.refs([-at for at in program.targets(Program.PLANS)] + plans)
        fields[Program.SEGMENTS] = tables.refs(segments)
        fields[Program.CONSTANTS] = tables.table(("I", index), tables.numbers("Q", offsets))
        root = tables.table(*fields)
        if tables.visits[root] > _MOST_TABLES:
            raise InvalidValueError(
                "These are more samples than ExecuTorch will check in one file. "
                "Use fewer, or spread them over companion files."
            )

        ours = tables.written()
        inline = [
            blob.extent(Buffer.BYTES)[0] for blob in program.children(Program.INLINE_DELEGATES)
        ]
        front = pte.RECEIPT_AT + RECEIPT.size
        graft = Graft(_up(front + len(ours), _alignment(inline, ALIGNMENT)), head, cut, inserted)
        program_size = graft.start + old.program_size
        base = _up(program_size, alignment)
        return b"".join(
            [
                struct.pack("<I4s", graft.start - root, pte.IDENTIFIER),
                HEADER.pack(b"eh00", HEADER.size, program_size, base, len(body) + inserted),
                RECEIPT.pack(pte.RECEIPT_MAGIC, *astuple(graft)),
                ours.rjust(graft.start - front, b"\0"),
                _moved(self._bare[: old.program_size], old, cut, inserted),
                bytes(base - program_size),
                body[:cut],
                filling,
                body[cut:],
            ]
        )


def without_bundle(data: bytes, name: str) -> bytes:
    """Return the very bytes that the bundle was put into."""
    new = opened(data)
    if not new.bundled:
        return data
    graft = new.graft
    if graft is None:
        raise FormatError(
            f"Another tool has rewritten {name} since it got its samples, so they cannot be taken "
            "out. Start from the model as it was exported, and carry them over with --from."
        )
    try:
        new.pages.check(0, graft.head)
        head = data[graft.start : new.program_size].ljust(graft.head, b"\0")
        body = memoryview(data)[new.base :]
        old = opened(head + bytes(body))
        resume = graft.cut + graft.inserted
        bare = b"".join(
            [_moved(head, old, resume, -graft.inserted), body[: graft.cut], body[resume:]]
        )
        opened(bare).check()
    except (ValueError, LookupError, struct.error) as error:
        raise FormatError(f"{name} is damaged ({error}). Copy or download it again.") from error
    return bare
