"""Makes the zip that torch saves smaller, and the same on every run."""

import re
from zipfile import ZIP_STORED

from bundler.targets.torchscript.debug import debug_records
from bundler.targets.torchscript.names import renumber
from bundler.targets.torchscript.receipt import RECEIPT
from bundler.targets.torchscript.zips import STORAGES, Archive

_CODE = re.compile(r"code/.*\.py|(data|constants|bytecode)\.pkl")
_RANDOM = ".data/serialization_id"
_TORCHS_OWN = (*STORAGES, "code/", "extra/", ".data/", "/")


def compact_code(archive: Archive) -> None:
    """Deflate the source and the pickles that are stored raw."""
    for name, record in list(archive.records.items()):
        if _CODE.fullmatch(name) and record.content.method == ZIP_STORED:
            archive[name] = archive[name]


def foreign_records(archive: Archive) -> list[str]:
    """Return the records that other tools have added."""
    known = {"", "version", "byteorder", *debug_records(archive)}
    others = (name for name in archive.records if name not in known and not _CODE.fullmatch(name))
    return [name for name in others if not name.startswith(_TORCHS_OWN)]


def tidied(archive: Archive) -> Archive:
    """Return the records in a fixed order, with short headers, and with weights aligned."""
    storages = [name for name in archive.records if name.startswith(STORAGES)]
    left_out = {*storages, _RANDOM, RECEIPT}
    others = {name: archive[name] for name in archive.records if name not in left_out}
    if not debug_records(archive):  # they point into the code by offset
        others |= renumber({name: others.pop(name) for name in filter(_CODE.fullmatch, [*others])})
    tidy = archive.emptied()
    for name in sorted(storages, key=lambda name: (len(name), name)):
        content = archive.records[name].content
        is_weight = isinstance(content.packed, int) and content.method == ZIP_STORED
        tidy.put(name, content, aligned=is_weight)
    for name, data in sorted(others.items()):
        tidy[name] = data
    return tidy
