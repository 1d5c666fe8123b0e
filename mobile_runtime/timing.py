"""Times each method of a bundled model on its samples."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from inflaters.errors import InvalidValueError, ModelError
from mobile_runtime import protocol
from mobile_runtime.files import PathLike
from mobile_runtime.jobs import plan, run_job
from mobile_runtime.limits import DEFAULT_TIMEOUT
from mobile_runtime.manifest.model import Method
from mobile_runtime.results import Benchmark, SampleTiming
from mobile_runtime.verification import engine_notes, machine_of


def benchmark(
    path: PathLike,
    *,
    samples: PathLike | None = None,
    method: str | None = None,
    sample: int | str | None = None,
    threads: int = 1,
    warmup: int = 5,
    runs: int | None = None,
    seconds: float = 1.0,
    load_library: Sequence[PathLike] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Benchmark:
    """Time each sample for `seconds`, or exactly `runs` times, on a freshly loaded model."""
    for name, value, least in (("threads", threads, 1), ("warmup", warmup, 0), ("runs", runs, 1)):
        if value is not None and (not isinstance(value, int) or value < least):
            raise InvalidValueError(
                f"{name} must be a whole number from {least} up, not {value!r}."
            )
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise InvalidValueError(f"seconds must be a number from 0 up, not {seconds!r}.")
    bundle, job = plan(path, samples, method, sample, load_library)
    job = replace(job, threads=threads, timing=protocol.Timing(warmup, runs, seconds))
    manifest, name = bundle.manifest, job.model.path
    with run_job(manifest, job, name, timeout) as reply:
        for failed in reply.trials():
            place = manifest.method(failed.method).place(failed.index)
            raise ModelError(f"{name} failed in {place}: {failed.error}.")
    timed = [event for event in reply.events if isinstance(event, protocol.Timed)]
    results = [_summary(manifest.method(event.method), event) for event in timed]
    return Benchmark(
        model=name,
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
