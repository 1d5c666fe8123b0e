"""This process's use of memory."""

import contextlib
import ctypes
import random
import re
from pathlib import Path

import numpy as np

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # of mallopt
_BLOCKS, _LEAST_BITS, _MOST_BITS = 8, 11, 17  # NumPy has a pool of its own for smaller blocks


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
    _set_malloc(_TRIM_THRESHOLD, 2**31 - 1)
    _set_malloc(_MMAP_THRESHOLD, 2**25)


def keep_threads_heaps() -> None:
    """Like `keep_freed_memory`, for a thread's memory, which glibc frees in heaps of 64 MiB."""
    _set_malloc(_TOP_PAD, 2**26)


def _set_malloc(option: int, value: int) -> None:
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(option, value)


def padding() -> list[object]:
    """Take blocks of random sizes from the heap, untouched. Holding them moves what comes after.

    Where weights and activations lie can change a model's time by 6%, the same in every run.
    """
    bits = (random.SystemRandom().uniform(_LEAST_BITS, _MOST_BITS) for _ in range(_BLOCKS))
    return [np.empty(int(2**count), np.uint8) for count in bits]
