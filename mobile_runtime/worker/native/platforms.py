"""The names of the platforms that a runner is built for, and where each one's runner is kept."""

import os
import platform
from pathlib import Path

NAME = "model-bundler-runner"
# The arm64 runner that carries its own libc, and so runs on Android and on any Linux.
PORTABLE = "aarch64-portable"
ANDROID_ABIS = {"aarch64": "arm64-v8a", "armv7l": "armeabi-v7a", "x86_64": "x86_64", "i686": "x86"}
_ELF = b"\x7fELF"
_ELF_MACHINES = {3: "i686", 40: "armv7l", 62: "x86_64", 183: "aarch64"}
_HEAD = 1 << 22  # enough to pass a static library's table of symbols
# A 64-bit kernel says armv8l to a 32-bit shell, and macOS says arm64.
_OTHER_NAMES = {"armv8l": "armv7l", "arm64": "aarch64"}


def platform_name(machine: str, system: str) -> str:
    """Return a name such as aarch64-android. `machine` is what `uname -m` prints."""
    return f"{_OTHER_NAMES.get(machine, machine)}-{system.lower()}"


def this_platform() -> str:
    return platform_name(platform.machine(), platform.system())


def cached_runner(name: str) -> Path:
    """Return the usual place of the runner for a platform."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "model-bundler" / "runners" / name / NAME


def machine_of(binary: Path) -> str | None:
    """Return the processor of an ELF program, shared library or static library, if it is one."""
    with binary.open("rb") as file:
        head = file.read(_HEAD)
    start = head.find(_ELF) if head.startswith((_ELF, b"!<arch>")) else -1
    if start < 0:
        return None
    return _ELF_MACHINES.get(int.from_bytes(head[start + 18 : start + 20], "little"), "unknown")


def platform_of(program: Path) -> str:
    machine = machine_of(program)
    if machine is None:
        return this_platform()
    android = b"/system/bin/linker" in program.read_bytes()[:4096]
    return platform_name(machine, "android" if android else "linux")
