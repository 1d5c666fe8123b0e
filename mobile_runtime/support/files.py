"""Opening and replacing users' files, with errors that say what to do."""

import contextlib
import errno
import json
import os
import secrets
import shutil
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from inflaters.errors import (
    Error,
    FileAccessError,
    FormatError,
    InvalidTypeError,
    InvalidValueError,
    MissingFileError,
)

PathLike = str | os.PathLike[str]
MODEL_SUFFIXES = (".ptl", ".pt", ".pth", ".jit", ".torchscript", ".pte")
_NAME_CHARACTERS = 40
_READERS: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()
_REMEDIES = {
    errno.ENOSPC: "Free some space, or write elsewhere.",
    errno.EDQUOT: "Free some space, or write elsewhere.",
    errno.EISDIR: "Name a file in it.",
}


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"Expected the path of a file, but got {type(path).__name__}.")
    if "\0" in str(path):
        raise InvalidValueError(f"The path {str(path)!r} has a NUL character. Remove it.")
    return Path(path)


def access_error(verb: str, path: PathLike, error: OSError) -> Error:
    message = f"Cannot {verb} {os.fspath(path)}"
    if isinstance(error, FileNotFoundError):
        if verb == "read":
            return MissingFileError(f"{message}: there is no such file. Check the path.")
        return MissingFileError(f"{message}: its folder does not exist. Create that first.")
    remedy = _REMEDIES.get(error.errno or 0, "Check the path and its permissions.")
    if getattr(error, "winerror", None) and isinstance(error, PermissionError):
        remedy += " Close any program that has it open."
    return FileAccessError(f"{message}: {error.strerror or error}. {remedy}")


def reading(path: PathLike) -> IO[bytes]:
    try:
        file = as_path(path).open("rb")
    except OSError as error:
        raise access_error("read", path, error) from error
    _READERS.add(file)
    return file


def read_bytes(path: PathLike) -> bytes:
    with reading(path) as file:
        return file.read()


def relative_path(path: PathLike, start: PathLike = os.curdir) -> Path:
    """Return the way from `start` to `path`, or the whole path if it is on another drive."""
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:
        return Path(path).absolute()


def decode(data: bytes, errors: str = "strict") -> str:
    """Return UTF-8, UTF-16 or UTF-32 as text with plain line ends. `errors` is as for `str`."""
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError:
        raise FormatError("It is not UTF-8. Save it with that encoding.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Return whether two paths lead to one file, through links too, even one yet to be written."""
    with contextlib.suppress(OSError):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise access_error("create", path, error) from error


def check_writable(path: PathLike) -> None:
    """Find a mistake in an output's path before the work is done."""
    try:
        _check_target(Path(os.path.realpath(as_path(path))))
    except OSError as error:
        raise access_error("write", path, error) from error


def _check_target(target: Path) -> None:
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "no such folder")
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    if os.path.lexists(target) and not target.is_file():
        raise OSError(errno.EINVAL, "it is not an ordinary file")


def hidden_beside(target: Path, suffix: str) -> Path:
    """Name a hidden file for `target`, which is short enough however long that one's name is."""
    return target.parent / f".{target.name[:_NAME_CHARACTERS]}.{suffix}"


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Write beside `path`, then rename: whatever happens, it is the old file or the new one."""
    target = Path(os.path.realpath(as_path(path)))  # write through a link rather than replace it
    draft = hidden_beside(target, f"{secrets.token_hex(4)}.part")
    try:
        _check_target(target)
        with draft.open("xb+") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        _rename(draft, target)
    except Error:
        raise
    except OSError as error:
        raise access_error("write", path, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _rename(draft: Path, target: Path) -> None:
    """Windows will not replace an open file, and a command that writes in place has it open."""
    try:
        draft.replace(target)
    except PermissionError:
        for file in list(_READERS) if target.exists() else ():
            if not file.closed and os.path.samestat(os.fstat(file.fileno()), target.stat()):
                file.close()
        draft.replace(target)
