"""Finds the .ptd files that hold a program's weights. A .pte names its keys, but not their file."""

import contextlib
import enum
import filecmp
import io
import os
import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from inflaters.errors import Error, FormatError, InvalidValueError, MissingFileError
from mobile_runtime.formats.bundles import recorded_digest
from mobile_runtime.formats.executorch.bare import program_digest, sha256
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.schema import FlatTensor, NamedData
from mobile_runtime.manifest.model import WeightsFile
from mobile_runtime.support.fields import Pages
from mobile_runtime.support.files import PathLike, reading

SUFFIX = ".ptd"
# Delegates make keys from a digest of the content, so any file with such a key has the right bytes.
_CONTENT_KEY = re.compile(r"[0-9a-f]{32}")
_SMALL_BLOB = 2**24  # a delegate that keeps its weights outside has little else


class _Claim(enum.IntEnum):
    """What a file's name says about whose it is, the strongest first."""

    SAME_NAME = enum.auto()
    RECORDED_NAME = enum.auto()
    NOBODYS = enum.auto()
    ANOTHERS = enum.auto()  # another .pte has its name


def data_files(
    program: PteContainer, path: PathLike, drafts: Mapping[Path, Path] | None = None
) -> list[Path]:
    """Return the .ptd files beside `path` that hold its weights. Raise if that is ambiguous.

    `drafts` are files that are about to take the places of their keys, and count as if they had.
    """
    model, needed = Path(path), program.external_names()
    # Only XNNPACK's data can be read. Other delegates may or may not name keys in theirs.
    opaque = [extent for extent, name in program.delegates.items() if name != "XnnpackBackend"]
    if not needed and not opaque:
        return []
    content = {**{file: file for file in model.parent.iterdir()}, **(drafts or {})}
    digest, inside = recorded_digest(program), program.named_data().keys()
    recorded = {file.name for file in digest.weights} if digest else set()
    keys = {x: _keys(content[x]) - inside for x in sorted(content) if x.suffix == SUFFIX}

    def claim(file: Path) -> _Claim:
        if file.stem == model.stem:
            return _Claim.SAME_NAME
        if file.name in recorded:
            return _Claim.RECORDED_NAME
        return _Claim.ANOTHERS if file.with_suffix(".pte") in content else _Claim.NOBODYS

    blobs = [program.pages.read(*blob) for blob in opaque if keys and blob[1] < _SMALL_BLOB]
    # A program's only file of weights takes the program's name when it is copied.
    renamed = len(recorded) == 1 and recorded.isdisjoint(file.name for file in keys)
    for file in keys if opaque else ():
        is_namesake = claim(file) is _Claim.SAME_NAME
        if file.name in recorded or (is_namesake and renamed):
            needed |= keys[file]
        else:
            telling = (key for key in keys[file] if is_namesake or _CONTENT_KEY.search(key))
            needed |= {key for key in telling if any(key.encode() in blob for blob in blobs)}

    found, missing = [], set(needed)
    for file in sorted(keys, key=lambda file: (claim(file), -len(keys[file] & needed))):
        taken = keys[file] & missing
        named = {key for key in taken if not _CONTENT_KEY.search(key)}
        for rival in (x for x in keys if x != file and claim(x) is claim(file)):
            if named & keys[rival] and not filecmp.cmp(content[file], content[rival], False):
                raise _in_doubt(model, f"Both {file} and {rival} hold weights that fit {model}.")
        owner = file.with_suffix(".pte")
        if named and claim(file) is _Claim.ANOTHERS and not _is_copy(program, content[owner]):
            raise _in_doubt(model, f"{file} has keys that fit {model}, but belongs to {owner}.")
        found += [content[file]] if taken else []
        missing -= taken
    if missing:
        suspect = next((x for x in keys if claim(x) <= _Claim.RECORDED_NAME and not keys[x]), None)
        remedy = f"{suspect} is damaged. Copy it again." if suspect else "Put that file beside it."
        raise MissingFileError(
            f"{os.fspath(path)} keeps weights, such as {min(missing)}, in a {SUFFIX} file. {remedy}"
        )
    return found


def named_files(program: PteContainer, paths: Sequence[PathLike]) -> list[Path]:
    """Return the files that a user has named as the program's weights, if they can be that."""
    files, missing = list(dict.fromkeys(map(Path, paths))), program.external_names()
    if not missing and program.backends() <= {"XnnpackBackend"}:
        raise InvalidValueError(f"{program.path} holds all of its weights. Leave out --ptd.")
    if len({file.name for file in files}) < len(files):
        raise InvalidValueError("Two files in --ptd have the same name. Rename one.")
    for file in files:
        reading(file).close()
        if not (keys := _keys(file)):
            raise FormatError(f"{file} is not a {SUFFIX} file of weights, or is damaged.")
        missing -= keys
    if missing:
        raise InvalidValueError(
            f"{program.path} needs weights, such as {min(missing)}, that "
            f"{' and '.join(map(str, files))} cannot give. Repeat --ptd for each of its files."
        )
    return files


def weights_file(name: str, content: bytes | Path) -> WeightsFile:
    with io.BytesIO(content) if isinstance(content, bytes) else reading(content) as file:
        # The manifest holds UTF-8, and a file's name need not be that.
        return WeightsFile(name.encode(errors="replace").decode(), sha256(file))


def _in_doubt(model: Path, cause: str) -> InvalidValueError:
    return InvalidValueError(
        f"{cause} Call the right one {model.stem}{SUFFIX}, or name it once with "
        "`model-bundler add --ptd FILE`."
    )


def _is_copy(program: PteContainer, other: Path) -> bool:
    """Return whether `other` is the same program, with or without samples."""
    with contextlib.suppress(Error), reading(other) as file:
        return program_digest(file, str(other)) == program_digest(program.file, program.path)
    return False


def _keys(path: Path) -> set[str]:
    """Return a .ptd's keys. A damaged file has none, as it may be nothing to this model."""
    with contextlib.suppress(ValueError, OSError, struct.error), reading(path) as file:
        pages = Pages(file)
        if pages.read(4, 4) == b"FT01":
            return {x.text(NamedData.KEY) for x in pages.table().children(FlatTensor.NAMED_DATA)}
    return set()
