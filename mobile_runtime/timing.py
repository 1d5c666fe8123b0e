"""Times each method of a bundled model on its samples."""

import numpy as np

from inflaters.errors import InvalidValueError, ModelError
from mobile_runtime import protocol
from mobile_runtime.bundles import find_bundle
from mobile_runtime.files import PathLike
from mobile_runtime.jobs import DEFAULT_TIMEOUT, method_of, run_job, select
from mobile_runtime.manifest.model import Method
from mobile_runtime.results import Benchmark, SampleTiming
from mobile_runtime.verification import engine_notes, machine_of


def benchmark(
    path: PathLike,
    *,
    method: str | None = None,
    sample: int | str | None = None,
    threads: int = 1,
    warmup: int = 5,
    runs: int | None = None,
    seconds: float = 1.0,
    timeout: float = DEFAULT_TIMEOUT,
) -> Benchmark:
    """Time each sample for `seconds`, or exactly `runs` times, on a freshly loaded model."""
    for name, value, least in (("threads", threads, 1), ("warmup", warmup, 0), ("runs", runs, 1)):
        if value is not None and (not isinstance(value, int) or value < least):
            raise InvalidValueError(f"{name} must be a whole number from {least} up, not {value}.")
    bundle = find_bundle(path)
    job = protocol.Job(
        "time",
        bundle.path,
        bundle.format != "torchscript",
        select(bundle, method, sample),
        bundle.manifest.quantized_engine,
        threads,
        protocol.Timing(warmup, runs, seconds),
    )
    results = []
    with run_job(bundle, job, timeout) as reply:
        for event in reply.events:
            if isinstance(event, protocol.Raised):
                place = method_of(bundle, event.method).place(event.index)
                raise ModelError(f"{bundle.path} failed in {place}: {event.message}.")
            if isinstance(event, protocol.Timed):
                results.append(_summary(method_of(bundle, event.method), event))
    return Benchmark(
        model=bundle.path,
        machine=machine_of(reply),
        results=results,
        notes=engine_notes(job, reply),
    )


def _summary(method: Method, event: protocol.Timed) -> SampleTiming:
    times = np.array(event.times_ns) / 1000
    return SampleTiming(
        method=method.name,
        sample=method.label(event.index),
        index=event.index,
        engine=event.engine,
        load_us=event.load_ns / 1000,
        regenerate_us=float(np.median(event.regenerate_ns)) / 1000,
        first_us=event.first_ns / 1000,
        median_us=float(np.median(times)),
        p90_us=float(np.percentile(times, 90)),
        peak_memory_bytes=event.peak_memory_bytes,
        times_us=times.tolist(),
    )
