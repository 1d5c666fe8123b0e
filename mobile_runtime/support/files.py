"""Opening and replacing users' files, with errors that say what to do."""

import contextlib
import errno
import json
import os
import re
import secrets
import shutil
import stat
import sys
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
_CONTENT_NAME = re.compile(r"[0-9a-f]{30,}")  # as caches call a file, after its digest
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
    """Return `path` relative to `start`, or absolute if it is on another drive."""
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
        _check_target(as_path(path))
    except Error:
        raise
    except OSError as error:
        raise access_error("write", path, error) from error


def _check_target(path: Path) -> None:
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "no such folder")
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    if os.path.lexists(target) and not target.is_file():
        raise OSError(errno.EINVAL, "it is not an ordinary file")
    if path.is_symlink() and target.exists():
        cached = _CONTENT_NAME.fullmatch(target.name)
        if cached or not target.stat().st_mode & stat.S_IWUSR:
            raise FileAccessError(
                f"Cannot write {path}: it is a link to {target}, which is "
                f"{'in a cache' if cached else 'read-only'}, and other links may share it. "
                "Write to another name, or replace the link with a copy (in DVC, `dvc unprotect`)."
            )


def permissions(path: PathLike) -> int:
    """Return the mode for a file made from `path`, so that it is no more readable than that."""
    with contextlib.suppress(OSError):
        return os.stat(path).st_mode & 0o666 | 0o600
    return 0o666


def hidden_beside(target: Path, suffix: str) -> Path:
    """Return the path of a hidden file beside `target`, with a name of bounded length."""
    return target.parent / f".{target.name[:_NAME_CHARACTERS]}.{suffix}"


@contextlib.contextmanager
def replacing(path: PathLike, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` atomically if the block succeeds.

    An old file keeps its owner and permissions. A new one gets `mode`, less the umask.
    """
    target = Path(os.path.realpath(as_path(path)))  # write through a link rather than replace it
    draft = hidden_beside(target, f"{secrets.token_hex(4)}.part")
    try:
        _check_target(Path(path))
        mode = 0o600 if target.exists() else mode
        with open(draft, "xb+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_access(target, draft)
        _rename(draft, target)
    except Error:
        raise
    except OSError as error:
        raise access_error("write", path, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_access(old: Path, new: Path) -> None:
    """Copy owner, group, mode and ACL, as far as this user may."""
    was = old.stat()
    if sys.platform != "win32":
        for owner, group in ((-1, was.st_gid), (was.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(new, owner, group)
    shutil.copystat(old, new)
    os.utime(new)
    if new.stat().st_gid != was.st_gid:  # our own group gets no more than everyone had
        new.chmod(stat.S_IMODE(was.st_mode) & ~0o070 | (was.st_mode & 0o007) << 3)


def _rename(draft: Path, target: Path) -> None:
    """Rename `draft` over `target`. On Windows, first close our own handles on `target`."""
    try:
        draft.replace(target)
    except PermissionError:
        for file in list(_READERS) if target.exists() else ():
            if not file.closed and os.path.samestat(os.fstat(file.fileno()), target.stat()):
                file.close()
        draft.replace(target)
