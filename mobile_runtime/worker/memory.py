"""This process's use of memory."""

import contextlib
import ctypes
import re
from pathlib import Path


def _memory(name: str) -> int | None:
    try:
        found = re.search(rf"^{name}:\s*(\d+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) * 1024 if found else None


def own_memory(*, peak: bool = False) -> int | None:
    """Return the resident bytes, less the pages of torch's libraries. Only Linux tells."""
    total, libraries = _memory("VmHWM" if peak else "VmRSS"), _memory("RssFile")
    return None if total is None or libraries is None else total - libraries


def reset_peak_memory() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def keep_freed_memory() -> None:
    """Stop glibc from giving memory back between calls, only to fault it in again.

    Whether it does depends on the heap's layout, and made one model's time vary fivefold.
    """
    trim_threshold, mmap_threshold = -1, -3
    with contextlib.suppress(AttributeError, OSError, TypeError):
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**25)
