"""Makes writers of one file take turns, so that none overwrites what another has just added."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from mobile_runtime.support.files import PathLike, as_path, hidden_beside


@contextlib.contextmanager
def locked(path: PathLike, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Lock `path` against other writers. Take it before reading the file. It is not reentrant.

    The lock is a file beside it, so that other users and containers find it too. The system frees
    the lock of a process that is killed, and the next writer removes its file.
    """
    place = hidden_beside(Path(os.path.realpath(as_path(path))), "lock")
    lock = FileLock(place, mode=0o666)
    # Without a folder or the right to write there, the write will say so in better words.
    # A file system without locks can still be written.
    with contextlib.suppress(OSError):
        if place.parent.is_dir():  # which filelock would otherwise create
            try:
                lock.acquire(blocking=False)
            except Timeout:
                on_wait()
                lock.acquire()
    try:
        yield
    finally:
        if lock.is_locked:
            # While it is held: filelock starts again if the file that it has locked is gone.
            # Windows refuses this, and there filelock removes the file itself.
            with contextlib.suppress(OSError):
                place.unlink()
            lock.release()
