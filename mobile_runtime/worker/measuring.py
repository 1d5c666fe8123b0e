"""One process's share of a measurement. `Worker::time` in native/worker.h is its twin."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from mobile_runtime.wire.protocol import Request, Timed, Timing
from mobile_runtime.worker import memory, stopwatch
from mobile_runtime.worker.driver import Driver
from mobile_runtime.worker.engines.base import Meter, timed
from mobile_runtime.worker.engines.table import ENGINES
from mobile_runtime.worker.engines.torchscript import stop_optimising
from mobile_runtime.worker.meters import Counter, QueueClock


def measure_scenario(
    request: Request,
    drivers: Sequence[Driver],
    number: int,
    timing: Timing,
    process: int,
    heartbeat: Callable[[], None],
) -> Timed:
    """Load every model, and time or count the scenario with that number."""
    order = -1 if process % 2 else 1
    threads = request.threads or 1

    @torch.no_grad()  # like the other settings here, it holds for one thread
    def measure() -> Timed:
        for workload in request.workloads:
            ENGINES[workload.model.engine].set_threads(threads)
        if timing.counter:
            stop_optimising()
        contenders, padding = [], memory.padding()
        for driver, workload in list(zip(drivers, request.workloads, strict=True))[::order]:
            contenders.append(driver.contender(workload.scenarios[number], heartbeat))
            padding += memory.padding()
        memory.keep_threads_heaps()
        meter: Meter = timed
        if timing.counter:
            meter = Counter.open(timing.counter)
        # With more threads, a model could be waiting for its own.
        elif len(contenders) > 1 and threads == 1 and QueueClock.exists():
            meter = QueueClock()
        profile = timing.profile and not process
        return Timed(
            number, stopwatch.measure(contenders, timing, heartbeat, profile, meter)[::order]
        )

    memory.keep_freed_memory()
    # glibc gives a new thread a heap of its own, without the holes that importing torch leaves.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(measure).result()
