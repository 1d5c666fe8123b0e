"""This process's use of memory."""

import contextlib
import re
from pathlib import Path


def _memory(name: str) -> int | None:
    try:
        found = re.search(rf"^{name}:\s*(\d+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) * 1024 if found else None


def own_memory(*, peak: bool = False) -> int | None:
    """Resident bytes, less the pages of torch's libraries. Only Linux tells."""
    total, libraries = _memory("VmHWM" if peak else "VmRSS"), _memory("RssFile")
    return None if total is None or libraries is None else total - libraries


def reset_peak_memory() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
