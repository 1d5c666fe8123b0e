"""Other work for a benchmark to share the machine with, and an account of what a trial cost."""

import contextlib
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

# Copies memory in bursts of about 0.3 s, with rests of about 0.1 s, while its parent lives.
_NEIGHBOUR = """
import os, random, time
data, parent = bytearray(2**24), os.getppid()
while os.getppid() == parent:
    end = time.monotonic() + random.expovariate(1 / 0.3)
    while time.monotonic() < end:
        bytes(data)
    time.sleep(random.expovariate(1 / 0.1))
"""


@contextlib.contextmanager
def neighbours() -> Iterator[None]:
    """Keep one such process running for each core."""
    command = [sys.executable, "-c", _NEIGHBOUR]
    with contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        yield


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0  # of this process and its workers
    load: float = 0  # the machine's load average at the end


@contextlib.contextmanager
def costing() -> Iterator[Cost]:
    def cpu_seconds() -> float:
        workers = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + workers.ru_utime + workers.ru_stime

    cost, start, cpu = Cost(), time.monotonic(), cpu_seconds()
    yield cost
    cost.seconds, cost.cpu_seconds = time.monotonic() - start, cpu_seconds() - cpu
    cost.load = os.getloadavg()[0]
