"""What a worker can learn about the machine and the process that it runs in."""

import contextlib
import platform
import re
from pathlib import Path


def _field(file: str, name: str) -> str | None:
    try:
        found = re.search(rf"^{name}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE)
    except OSError:
        return None
    return found and found[1]


def cpu_name() -> str:
    return _field("/proc/cpuinfo", "model name") or platform.processor() or platform.machine()


def _memory(name: str) -> int | None:
    kilobytes = _field("/proc/self/status", name)
    return int(kilobytes.split()[0]) * 1024 if kilobytes else None


def own_memory(*, peak: bool = False) -> int | None:
    """Resident bytes, less the pages of torch's libraries. Only Linux tells."""
    total, libraries = _memory("VmHWM" if peak else "VmRSS"), _memory("RssFile")
    return None if total is None or libraries is None else total - libraries


def reset_peak_memory() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
