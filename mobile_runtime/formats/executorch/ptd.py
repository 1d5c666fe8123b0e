"""Finds the .ptd files that hold a program's weights. A .pte names its keys, but not their file."""

import contextlib
import filecmp
import os
import struct
from collections.abc import Mapping
from pathlib import Path

from inflaters.errors import InvalidValueError, MissingFileError
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.schema import FlatTensor, NamedData
from mobile_runtime.support.fields import Pages
from mobile_runtime.support.files import PathLike, reading

SUFFIX = ".ptd"


def data_files(
    program: PteContainer, path: PathLike, drafts: Mapping[Path, Path] | None = None
) -> list[Path]:
    """Return the files beside `path` that hold its weights, preferring one of its own name.

    `drafts` are files that are about to take the places of their keys, and count as if they had.
    """
    model, external = Path(path), program.external_names()
    inside = program.named_data().keys()
    content = {**{file: file for file in model.parent.iterdir()}, **(drafts or {})}
    beside = sorted(file for file in content if file.suffix == SUFFIX)
    # A delegate that keeps its weights outside has their keys in its own small blob.
    blobs = [program.pages.read(*blob) for blob in program.delegates if beside and blob[1] < 2**24]
    found: dict[str, Path] = {}

    def distance(file: Path) -> int:
        return 0 if file.stem == model.stem else 2 if file.with_suffix(".pte") in content else 1

    for file in sorted(beside, key=distance):
        for key in _keys(content[file]) - inside:
            if key in external or any(key.encode() in blob for blob in blobs):
                first = found.setdefault(key, file)
                if distance(first) == distance(file) and not filecmp.cmp(
                    content[first], content[file], False
                ):
                    raise InvalidValueError(
                        f"Both {first} and {file} hold weights that fit {os.fspath(path)}. "
                        f"Call the right one {model.stem}{SUFFIX}."
                    )
    missing = sorted(external - found.keys())
    if missing:
        raise MissingFileError(
            f"{os.fspath(path)} keeps weights, such as {missing[0]}, in a {SUFFIX} file. "
            "Put that file beside it."
        )
    return [content[file] for file in dict.fromkeys(found.values())]


def _keys(path: Path) -> set[str]:
    """Return a .ptd's keys. A damaged file has none, as it may be nothing to this model."""
    with contextlib.suppress(ValueError, OSError, struct.error), reading(path) as file:
        pages = Pages(file)
        if pages.read(4, 4) == b"FT01":
            return {x.text(NamedData.KEY) for x in pages.table().children(FlatTensor.NAMED_DATA)}
    return set()
