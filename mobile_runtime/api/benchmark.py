"""Times each method of a bundled model on its samples."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inflaters.errors import InvalidValueError, ModelError
from mobile_runtime.api.weights import weights_reasons
from mobile_runtime.host.devices.base import Device, describe
from mobile_runtime.host.devices.table import Devices, on_each, parse_devices
from mobile_runtime.host.executors import Reply, chosen_keys
from mobile_runtime.host.jobs import Job, open_subject
from mobile_runtime.host.on_device import CrashError, OnDevice
from mobile_runtime.stats.ratios import is_settled
from mobile_runtime.stats.steps import with_steps
from mobile_runtime.stats.summaries import summarise
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.wording import sample_place
from mobile_runtime.verdicts import Allow, parse_allowed
from mobile_runtime.wire import protocol
from mobile_runtime.wire.results import Benchmark, Machine, SampleCount, SampleTiming

_DOUBLINGS = 3


@dataclass(frozen=True)
class Settings:
    """The options that `benchmark` and `compare` share. See docs/timing.md."""

    threads: int | Sequence[int]
    processes: int
    warmup: int | None
    runs: int | None
    seconds: float
    precision: float | None
    pause: float
    cpus: Sequence[int]
    profile: bool
    settle: float | None = None  # a limit on the slowdown: time on while that is in doubt

    def __post_init__(self) -> None:
        if not isinstance(self.cpus, list | tuple | range | set | frozenset):
            raise InvalidValueError(f"cpus must be a list, such as [4, 5], not {self.cpus!r}.")
        if not isinstance(self.profile, bool):
            raise InvalidValueError(f"profile must be True or False, not {self.profile!r}.")
        optional: list[tuple[str, Any, int]] = [("warmup", self.warmup, 0), ("runs", self.runs, 1)]
        optional += [("threads", count, 1) for count in self._threads]
        whole = [("processes", self.processes, 1), *(("cpus", cpu, 0) for cpu in self.cpus)]
        for name, value, least in whole + [x for x in optional if x[1] is not None]:
            if type(value) is not int or not least <= value < 2**31:
                raise InvalidValueError(f"{name} must be whole, from {least} up, not {value!r}.")
        check_amount("precision", self.precision)
        for name in ("seconds", "pause"):
            check_amount(name, getattr(self, name), optional=False)

    @property
    def _threads(self) -> list[Any]:
        many = isinstance(self.threads, list | tuple | range) and self.threads
        return list(many or [self.threads])

    @property
    def sweep(self) -> list[int]:
        return list(dict.fromkeys(self._threads))

    def in_doubt(self, row: Sequence[SampleTiming], comparisons: int) -> bool:
        return self.settle is not None and not is_settled(row[0], row[1], comparisons, self.settle)

    def times(self, factor: int) -> "Settings":
        """Return the settings for that many times the processes, each as long as before."""
        processes, seconds = factor * self.processes, factor * self.seconds
        return replace(self, processes=processes, seconds=seconds, profile=False)

    def job(self, job: Job, threads: int) -> Job:
        # Each process has its share of the time, and their results together have the precision.
        precision = self.precision and self.precision * math.sqrt(self.processes)
        seconds = self.seconds / self.processes
        timing = protocol.Timing(
            self.processes, self.warmup, self.runs, seconds, precision, self.pause, self.profile
        )
        timeout = job.timeout + 2 * self.pause
        return replace(job, cpus=tuple(self.cpus), timing=timing, timeout=timeout, threads=threads)


def check_amount(name: str, value: object, *, optional: bool = True) -> None:
    if value is None and optional:
        return
    if not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise InvalidValueError(f"{name} must be a number from 0 up, not {value!r}.")


def benchmark(
    path: PathLike,
    *,
    samples: PathLike | None = None,
    method: str | None = None,
    sample: int | str | None = None,
    device: Devices = "local",
    runner: PathLike | None = None,
    threads: int | Sequence[int] = 1,
    processes: int = 5,
    warmup: int | None = None,
    runs: int | None = None,
    seconds: float = 1.5,
    precision: float | None = None,
    pause: float = 0.0,
    cpus: Sequence[int] = (),
    profile: bool = False,
    load_library: Sequence[PathLike] = (),
    timeout: float = DEFAULT_TIMEOUT,
    allow: Allow = (),
    progress: Progress = silent,
) -> Benchmark:
    """Time each sample in several fresh processes. The options are those of `bench`.

    Returns a `Benchmark`, whose `results` have the times and memory of each sample, on each device
    and with each number of threads.
    """
    settings = Settings(threads, processes, warmup, runs, seconds, precision, pause, cpus, profile)
    devices, allowed = parse_devices(device, runner), parse_allowed(allow)
    with open_subject(path, samples) as subject:
        job = Job.of(subject, libraries=load_library, timeout=timeout)
        selection = subject.select(method, sample)

        def time(on: Device) -> tuple[Machine, list[tuple[SampleTiming, ...]]]:
            executor = OnDevice(progress, on)
            keys = chosen_keys(executor, job, subject, selection)
            return measure(executor, job.running(keys), settings)

        outcomes, failures = on_each(devices, time)
        results = [row for _, rows in outcomes for (row,) in rows]
        return Benchmark(
            model=subject.model.path,
            machines=[machine for machine, _ in outcomes],
            failures=failures,
            results=results,
            reasons=weights_reasons(subject.model),
            notes=[
                *subject.model.engine_notes((row.method, row.engine) for row in results),
                *restore_notes(results),
            ],
        ).judged(allowed)


def measure(
    executor: OnDevice, job: Job, settings: Settings
) -> tuple[Machine, list[tuple[SampleTiming, ...]]]:
    """Return, for each sample and number of threads, one timing for each of the job's subjects."""
    rows: list[tuple[SampleTiming, ...]] = []
    replies: list[Reply] = []
    for threads in settings.sweep:
        runs: list[list[list[protocol.Measurement]]] = [[] for _ in job.subjects[0].keys]
        latest: dict[int, tuple[SampleTiming, ...]] = {}
        pending, batch = list(range(len(runs))), settings
        comparisons = len(runs) * len(settings.sweep)
        for _ in range(1 + _DOUBLINGS):
            part = job.running(*([subject.keys[n] for n in pending] for subject in job.subjects))
            replies.append(measured(executor, batch.job(part, threads)))
            for timed in replies[-1].timings:
                runs[pending[timed.scenario]].append(timed.subjects)
            latest |= {n: _row(executor.device.name, job, n, threads, runs[n]) for n in pending}
            pending = [n for n in pending if settings.in_doubt(latest[n], comparisons)]
            if not pending:
                break
            batch = settings.times(len(runs[pending[0]]) // settings.processes)
        rows += latest.values()
    cooling_s = sum(reply.cooling_s for reply in replies)
    return describe(executor.device, replies[-1].started, cooling_s), rows


def _row(
    device: str, job: Job, number: int, threads: int, processes: list[list[protocol.Measurement]]
) -> tuple[SampleTiming, ...]:
    row = []
    for subject, runs in zip(job.subjects, zip(*processes, strict=True), strict=True):
        name, index = subject.keys[number]
        timing = summarise(device, subject.manifest.method(name), index, threads, runs)
        steps = subject.manifest.steps((name, index))
        row.append(with_steps(timing, steps, runs) if steps else timing)
    return tuple(row)


def measured(executor: OnDevice, job: Job) -> Reply:
    try:
        with executor.run(job) as reply:
            for failed in reply.trials:
                raise ModelError(
                    f"{job.subjects[0].manifest.place(failed.key)} failed on "
                    f"{executor.device.name}: {failed.error}. "
                    f"Run verify on {' and '.join(subject.model.path for subject in job.subjects)}."
                )
    except CrashError:  # a worker can recover from state that overruns only if the runtime raises
        stateful = (x.manifest.method(name).stateful for x in job.subjects for name, _ in x.keys)
        if job.restoring or not any(stateful):
            raise
        return measured(executor, replace(job, restoring=True))
    return reply


def restore_notes(timings: Iterable[SampleTiming | SampleCount]) -> list[str]:
    return [
        f"{place} changes the model's state, so that was restored by loading the model again, "
        "outside the timed region. The call after each load is a cold one."
        for place in dict.fromkeys(sample_place(x.method, x.sample) for x in timings if x.restores)
    ]
