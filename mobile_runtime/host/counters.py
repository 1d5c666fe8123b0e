"""Runs a job under a counter of instructions: the processor's own, or else Callgrind."""

import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from inflaters.errors import DeviceError
from mobile_runtime.host.devices.local import Local
from mobile_runtime.host.jobs import Job
from mobile_runtime.host.on_device import CrashError, OnDevice, UncountedError
from mobile_runtime.wire.protocol import Callgrind, PerfEvent, Timing
from mobile_runtime.wire.results import CounterName
from mobile_runtime.worker.meters import NoCounterError, PerfCounter, can_count

T = TypeVar("T")

INSTRUCTIONS = PerfEvent(kind=0, config=1)  # PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS
_PATIENCE, _LONGEST = 1000, 1e6  # how many times --timeout a call may take under Callgrind; seconds
_FAST_FMA = (3, 23)  # the first Valgrind that leaves x86's multiply-adds to the processor
_ALLOCATOR = "malloc", "calloc", "realloc", "memalign", "posix_memalign", "aligned_alloc", "free"
_CALLGRIND = (
    "--command-line-only=yes",  # no .valgrindrc
    "--tool=callgrind",
    "--quiet",
    "--vgdb=no",
    "--instr-atstart=no",  # the worker turns that on, once the models are loaded
    "--skip-plt=no",  # zeroing misses what is skipped, so work between calls would count
    "--trace-children=yes",  # the portable runner starts through a launcher
    # The allocator's work depends on the heap's layout, by 0.4% of a model with small tensors.
    *(f"--toggle-collect={name}" for name in _ALLOCATOR),
    "--collect-atstart=yes",  # so those turn counting off
)


def with_counter(
    executor: OnDevice,
    job: Job,
    timing: Callable[[PerfEvent | Callgrind], Timing],
    run: Callable[[OnDevice, Job], T],
) -> tuple[T, CounterName]:
    """Return what `run` makes of the job under the best counter that works, and which that is."""
    device = executor.device
    here = isinstance(device, Local)
    if here and not can_count():
        raise DeviceError(
            "Instructions can be counted only on 64-bit Linux, on x86 or Arm. Use --measure time."
        )
    try:
        if here:
            PerfCounter(INSTRUCTIONS)  # which fails much sooner than a worker would
        return run(executor, replace(job, timing=timing(INSTRUCTIONS))), "hardware"
    except (NoCounterError, UncountedError) as error:
        lack = f"{device.name} has no usable counter of instructions ({error})"
    if not here:
        raise DeviceError(
            f"{lack}, and Callgrind is used only on this machine. Use --device local or native, "
            "or --measure time."
        )
    valgrind = shutil.which("valgrind")
    if not valgrind:
        raise DeviceError(
            f"{lack}, and Valgrind is not installed. Install it, as with "
            "`sudo apt-get install valgrind`, or use --measure time."
        )
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        prefix = str(Path(folder, "count"))
        output = f"--callgrind-out-file={prefix.replace('%', '%%')}.%p"
        wrapped = replace(executor, wrapper=(valgrind, *_CALLGRIND, output))
        slow = replace(job, timeout=min(job.timeout * _PATIENCE, _LONGEST))
        try:
            return run(wrapped, replace(slow, timing=timing(Callgrind(prefix)))), "callgrind"
        except (CrashError, DeviceError) as error:
            raise type(error)(
                f"{error} This was under Callgrind. If `bench` works, install a newer Valgrind, "
                "or use --measure time."
            ) from error


def valgrind_is_slow() -> bool:
    said = subprocess.run(["valgrind", "--version"], capture_output=True).stdout
    version = tuple(map(int, re.findall(rb"\d+", said)))
    return platform.machine() == "x86_64" and version < _FAST_FMA
