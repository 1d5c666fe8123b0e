"""A program as it was before it got its bundle, and the digest of that."""

import hashlib
import io
import struct
from collections.abc import Iterator
from typing import IO, cast

from inflaters.errors import FormatError
from mobile_runtime.formats.container import parsing
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.schema import Program, Segment
from mobile_runtime.formats.executorch.splicing import Part, Stretch, patched, spliced


def moved_head(head: Stretch, program: PteContainer, beyond: int, by: int) -> Iterator[Part]:
    """Yield a program's head, with the offsets of the segments from `beyond` on changed."""
    changes = {
        segment.at(Segment.OFFSET): struct.pack("<Q", offset + by)
        for segment in program.program.children(Program.SEGMENTS)
        if by and segment.has(Segment.OFFSET)
        if (offset := segment.number(Segment.OFFSET, "Q")) >= beyond
    }
    if max(changes, default=0) >= head.end:
        raise ValueError("its table of segments lies among them")
    return patched(head, changes)


def without_bundle(file: IO[bytes], name: str) -> IO[bytes]:
    """Return the very bytes that the bundle was put into. They are read from `file` on demand."""
    with parsing(name):
        new = PteContainer(file, name)
        if not new.bundled:
            return file
        graft = new.graft
        if graft is None:
            raise FormatError(
                f"Another tool has rewritten {name} since it got its samples, so they cannot be "
                "taken out. Start from the model as it was exported, and carry them over with "
                "--from."
            )
        own, resume, end = (
            new.program_size - graft.start,
            graft.cut + graft.inserted,
            new.pages.size,
        )
        if not 0 <= own <= graft.head <= end or new.base + resume > end:
            raise ValueError("its receipt does not fit it")
        head: list[Part] = [Stretch(file, graft.start, new.program_size), bytes(graft.head - own)]
        unmoved = spliced([*head, Stretch(file, new.base, end)])
        old = PteContainer(unmoved, name)
        bare = spliced(
            [
                *moved_head(Stretch(unmoved, 0, graft.head), old, resume, -graft.inserted),
                Stretch(file, new.base, new.base + graft.cut),
                Stretch(file, new.base + resume, end),
            ]
        )
        PteContainer(bare, name).check()
    return bare


def program_digest(file: IO[bytes], name: str) -> bytes:
    """Return the SHA-256 of the program without its bundle, or with one that cannot be removed."""
    with parsing(name):
        bare = without_bundle(file, name) if PteContainer(file, name).graft else file
        program = PteContainer(bare, name)
        # A bundle does not keep the padding before the segments, so that counts as zeros.
        head = min(program.base or program.pages.size, program.pages.size)
        end = min(program.program_size, head)
        parts: list[Part] = [Stretch(bare, 0, end), bytes(head - end)]
        return sha256(spliced([*parts, Stretch(bare, head, program.pages.size)]))


def sha256(file: IO[bytes]) -> bytes:
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()
