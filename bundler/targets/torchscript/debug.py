"""Drops TorchScript's debug records, which only tracebacks use, or updates them after an edit."""

from collections.abc import Sequence

from bundler.targets.torchscript.pickle_trees import Node, dump, node_of, parse
from bundler.targets.torchscript.zips import Archive
from mobile_runtime.formats.torchscript import DEBUG_RECORD

Edit = tuple[int, int, str]  # the start and the end of a stretch of source, and what replaces it
HANDLES = "mobile_debug_handles.pkl"  # the loader wants an entry there for every function
_NO_HANDLE = -1


def debug_records(archive: Archive) -> list[str]:
    own = (name for name in archive.records if not name.startswith("extra/"))
    return [name for name in own if DEBUG_RECORD.fullmatch(name)]


def drop_debug(archive: Archive) -> bool:
    """Delete the debug records, and return whether there were any."""
    names = debug_records(archive)
    for name in names:
        del archive[name]
    return bool(names)


def handles_entry(function: Node) -> Node:
    name, code, *_ = function.items
    _, instructions = code.items[0].items
    handles = [_NO_HANDLE] * len(instructions.items)
    return node_of((name.value, (("function_debug_handles", (handles,)),)))


def shift_ranges(archive: Archive, path: str, edits: Sequence[Edit]) -> None:
    """Update the offsets in a source file's debug record, to follow `edits` to that file."""
    record = f"{path}.debug_pkl"
    if not edits or record not in archive:
        return
    table = parse(archive[record])
    has_strings = bool(table.items) and not table.items[0].is_tuple  # as from torch 1.12 on
    for entry in (table.items[-1] if has_strings else table).items:
        offset, *rest = entry.items
        moved = offset.value
        for start, end, new in edits:
            if offset.value >= start:
                moved += len(new) - (min(end, offset.value) - start)
        entry.items = [node_of(moved), *rest]
    archive[record] = dump(table)
