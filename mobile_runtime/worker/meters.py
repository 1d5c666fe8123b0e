"""What a call is measured with, beside the plain clock. native/meters.h is its twin."""

import abc
import ctypes
import mmap
import os
import platform
import re
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mobile_runtime.wire.protocol import Callgrind, PerfEvent

T = TypeVar("T")

_SCHEDULER = "/proc/thread-self/schedstat"

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}  # the system call's number
_ATTRIBUTES = struct.Struct("IIQ16xQQ16x")  # the first version of perf_event_attr
_READING = struct.Struct("QQQ")  # the count, and how long the event was enabled and running
_WITH_TIMES = 3
_DISABLED, _INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1, 2, 32, 64
_ENABLE, _DISABLE = 0x2400, 0x2401

# A function that hands its argument to Valgrind as a client request. Valgrind watches for these
# rotations, which undo one another. It is machine code so that users need no compiler.
_CLIENT_REQUEST = {
    # mov rax, rdi; rol rdi by 3, 13, 61, 51; xchg rbx, rbx; ret
    "x86_64": "4889f8 48c1c703 48c1c70d 48c1c73d 48c1c733 4887db c3",
    # mov x4, x0; ror x12 by 3, 13, 51, 61; orr x10, x10, x10; ret
    "aarch64": "e40300aa 8c0dcc93 8c35cc93 8ccdcc93 8cf5cc93 4a010aaa c0035fd6",
}
_DUMP, _ZERO, _INSTRUMENT = (struct.pack("Q40x", 0x43540000 + code) for code in (0, 1, 4))


class QueueClock:
    """Times calls, and adds up how long this thread stood waiting for a CPU during them."""

    def __init__(self) -> None:
        self._file, self.waited = os.open(_SCHEDULER, os.O_RDONLY), 0

    @staticmethod
    def exists() -> bool:
        return os.access(_SCHEDULER, os.R_OK)

    def __call__(self, call: Callable[[], T]) -> tuple[T, int]:
        before = os.pread(self._file, 80, 0)
        start = time.perf_counter_ns()
        result = call()
        elapsed = time.perf_counter_ns() - start
        waited = int(os.pread(self._file, 80, 0).split()[1]) - int(before.split()[1])
        if waited < elapsed:  # or else it fell just outside the call
            self.waited += waited
        return result, elapsed


class NoCounterError(Exception):
    """This counter does not work here, though another may."""


def can_count() -> bool:
    """Return whether we know how to reach the counters on this kind of machine."""
    return sys.platform == "linux" and platform.machine() in _CLIENT_REQUEST and sys.maxsize > 2**32


class Counter(abc.ABC):
    """Counts the instructions of calls, and of any thread that they start, outside the kernel."""

    def __init__(self) -> None:
        self._overhead = 0
        self._overhead = min(self(tuple)[1] for _ in range(2))

    @staticmethod
    def open(wanted: PerfEvent | Callgrind) -> "Counter":
        return PerfCounter(wanted) if isinstance(wanted, PerfEvent) else CallgrindCounter(wanted)

    def __call__(self, call: Callable[[], T]) -> tuple[T, int]:
        self._start()
        try:
            result = call()
        finally:
            count = self._stop()
        return result, max(count - self._overhead, 1)

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def _stop(self) -> int: ...


class PerfCounter(Counter):
    def __init__(self, event: PerfEvent) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        flags = _DISABLED | _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        attributes = _ATTRIBUTES.pack(
            event.kind, _ATTRIBUTES.size, event.config, _WITH_TIMES, flags
        )
        this_thread, any_cpu, no_group, no_flags = map(ctypes.c_long, (0, -1, -1, 0))
        number = ctypes.c_long(_PERF_EVENT_OPEN[platform.machine()])
        self._file = libc.syscall(number, attributes, this_thread, any_cpu, no_group, no_flags)
        if self._file < 0:
            raise NoCounterError(f"perf_event_open: {os.strerror(ctypes.get_errno())}")
        self._ioctl, self._total = libc.ioctl, 0
        super().__init__()

    def __del__(self) -> None:
        if self._file >= 0:
            os.close(self._file)

    def _start(self) -> None:
        self._ioctl(self._file, _ENABLE, 0)

    def _stop(self) -> int:
        self._ioctl(self._file, _DISABLE, 0)
        before = self._total
        self._total, enabled, running = _READING.unpack(os.read(self._file, _READING.size))
        if running < enabled or self._total == before:
            raise NoCounterError("the counter missed part of a call")
        return int(self._total - before)


class CallgrindCounter(Counter):
    """Steers the Callgrind that this process runs under, and reads what it writes."""

    def __init__(self, callgrind: Callgrind) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        self._code = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, access)
        self._code.write(bytes.fromhex(_CLIENT_REQUEST[platform.machine()]))
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._code))
        self._send = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(address)
        self._prefix, self._dumps = f"{callgrind.prefix}.{os.getpid()}", 0
        self._send(_INSTRUMENT)
        super().__init__()

    def _start(self) -> None:
        self._send(_ZERO)

    def _stop(self) -> int:
        self._send(_DUMP)
        self._dumps += 1
        path = Path(f"{self._prefix}.{self._dumps}")
        found = path.exists() and re.search(rb"^totals: (\d+)", path.read_bytes(), re.MULTILINE)
        if not found:
            raise NoCounterError(f"Callgrind wrote no count to {path}")
        path.unlink()
        return int(found[1])
