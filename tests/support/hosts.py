"""Marks for tests that some hosts cannot run, and stand-ins for what other hosts do."""

import contextlib
import os
import platform
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch


def linux_only(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"Only on Linux: {reason}.")


def not_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Not on Windows: {reason}.")


needs_qnnpack = not_on_windows("its torch has no QNNPACK")
divides_by_trap = pytest.mark.skipif(
    platform.machine() != "x86_64",
    reason="The crash is a division that only x86 turns into SIGFPE.",
)


@contextlib.contextmanager
def apple_silicon():
    """torch has only QNNPACK there, starts with no quantized engine, and cannot return to none."""
    none, qnnpack = 0, 2
    choose, before = torch._C._set_qengine, torch._C._get_qengine()
    chosen = []

    def set_engine(engine):
        if engine != qnnpack:
            raise RuntimeError("quantized engine NoQEngine is not supported")
        chosen.append(engine)
        choose(engine)

    with mock.patch.multiple(
        torch._C,
        _get_qengine=lambda: qnnpack if chosen else none,
        _set_qengine=set_engine,
        _supported_qengines=lambda: [qnnpack],
    ):
        try:
            yield chosen
        finally:
            if before != none:
                choose(before)


def windows_renames():
    """Like Windows, refuse to replace a file that this process has open."""
    if sys.platform != "linux":  # which alone lists them
        return contextlib.nullcontext()
    rename = os.replace

    def replace(source, target):
        held = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        if held & {os.path.realpath(source), os.path.realpath(target)}:
            raise PermissionError(13, "Access is denied")
        rename(source, target)

    return mock.patch.object(os, "replace", replace)


def descendants(pid):
    """The processes that `pid` started, and those that they started."""
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
