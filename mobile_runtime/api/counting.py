"""Counts the instructions of two models' calls, in place of timing them."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from inflaters.errors import InvalidValueError
from mobile_runtime.api.benchmark import measured
from mobile_runtime.host.counters import valgrind_is_slow, with_counter
from mobile_runtime.host.devices.base import describe
from mobile_runtime.host.jobs import Job
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.manifest.digest import input_digest
from mobile_runtime.wire import protocol
from mobile_runtime.wire.results import Machine, Measure, SampleComparison, SampleCount

# Processes, warm-up and runs. Callgrind is slow, but repeats itself. The hardware's counts
# include the allocator's, which vary with the heap.
_DEFAULTS = {protocol.Callgrind: (1, 0, 2), protocol.PerfEvent: (12, 1, 5)}


def check_measure(measure: object, saved: bool, options_of_timing: Sequence[str]) -> None:
    """Refuse an unknown measure, and whatever cannot go with counting."""
    if measure not in get_args(Measure):
        raise InvalidValueError(f'measure must be "time" or "instructions", not {measure!r}.')
    if measure == "instructions" and saved:
        raise InvalidValueError("Saved results hold times, and no instructions. Name two models.")
    if measure == "instructions" and options_of_timing:
        raise InvalidValueError(
            f"--{options_of_timing[0]} is for timing, and cannot go with --measure instructions. "
            "Drop one of the two."
        )


@dataclass(frozen=True)
class Counting:
    """The options for counting instructions. None means the counter's default."""

    processes: int | None
    warmup: int | None
    runs: int | None
    cpus: Sequence[int]

    def timing(self, counter: protocol.PerfEvent | protocol.Callgrind) -> protocol.Timing:
        processes, warmup, runs = _DEFAULTS[type(counter)]
        warmup = warmup if self.warmup is None else self.warmup
        return protocol.Timing(
            self.processes or processes, warmup, self.runs or runs, 0, None, 0, False, counter
        )


def count(
    executor: OnDevice, job: Job, options: Counting
) -> tuple[Machine, list[tuple[SampleCount, ...]]]:
    """Return, for each sample, one count for each of the job's subjects."""
    job = replace(job, cpus=tuple(options.cpus), threads=1)
    reply, counter = with_counter(executor, job, options.timing, measured)

    def summary(side: int, number: int) -> SampleCount:
        subject = job.subjects[side]
        name, index = subject.keys[number]
        method = subject.manifest.method(name)
        work = [event.subjects[side] for event in reply.timings if event.scenario == number]
        return SampleCount(
            device=executor.device.name,
            method=name,
            sample=method.label(index),
            index=index,
            threads=1,
            engine=work[0].engine,
            inputs=None if method.opaque else input_digest(method.samples[index]),
            counter=counter,
            instructions=round(statistics.mean(n for one in work for n in one.times_ns)),
            processes=[one.times_ns for one in work],
            restores=sum(one.restores for one in work),
        )

    rows = [(summary(0, n), summary(1, n)) for n in range(len(job.subjects[0].keys))]
    return describe(executor.device, reply.started, reply.cooling_s), list(rows)


def counting_notes(rows: Sequence[SampleComparison]) -> Iterator[str]:
    counters = {row.new_count.counter for row in rows if row.new_count}
    if counters:
        yield (
            "These are instructions, which measure work and not time. They miss waits for memory, "
            "and may favour other kernels than a phone's."
        )
    if "callgrind" in counters:
        advice = " Valgrind 3.23 or newer counts many times sooner." if valgrind_is_slow() else ""
        yield f"Callgrind counted them, as there is no usable hardware counter.{advice}"
