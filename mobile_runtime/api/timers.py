"""The two ways to measure a pair of models: by the clock, and by counting instructions."""

from dataclasses import replace

from msgspec import structs

from mobile_runtime.api.benchmark import Settings, measure
from mobile_runtime.api.counting import Counting, count
from mobile_runtime.api.pairs import Runs
from mobile_runtime.host.jobs import Job
from mobile_runtime.host.on_device import OnDevice


def by_clock(executor: OnDevice, job: Job, *, settings: Settings, memory: bool) -> Runs:
    """Time the two models. With `memory`, also run each alone for its peak memory."""
    machine, rows = measure(executor, job, settings)
    old, new = ([row[side] for row in rows] for side in (0, 1))
    if memory:
        seconds = settings.seconds / settings.processes
        brief = replace(settings, processes=1, seconds=seconds, profile=False, settle=None)
        for subject, timings in zip(job.subjects, (old, new), strict=True):
            alone = measure(executor, replace(job, subjects=(subject,)), brief)[1]
            timings[:] = [
                structs.replace(timing, peak_memory_bytes=own.peak_memory_bytes)
                for timing, (own,) in zip(timings, alone, strict=True)
            ]
    return Runs([machine], timings=list(zip(old, new, strict=True)))


def by_instructions(executor: OnDevice, job: Job, *, counting: Counting) -> Runs:
    machine, rows = count(executor, job, counting)
    return Runs([machine], counts=[(old, new) for old, new in rows])
