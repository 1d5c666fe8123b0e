"""Times each method of a bundled model on its samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inflaters.errors import InvalidValueError, ModelError
from mobile_runtime.api.verify import engine_notes
from mobile_runtime.host.devices import Devices, on_each, parse_devices
from mobile_runtime.host.devices.base import Device, describe
from mobile_runtime.host.executors import run_job
from mobile_runtime.host.jobs import plan
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.stats.summaries import summarise
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.wire import protocol
from mobile_runtime.wire.protocol import Job, Measurement
from mobile_runtime.wire.results import Benchmark, Machine, SampleTiming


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

    def __post_init__(self) -> None:
        whole = [
            ("processes", self.processes, 1),
            ("warmup", self.warmup, 0),
            ("runs", self.runs, 1),
        ]
        whole += [("threads", count, 1) for count in self.sweep] + [
            ("cpus", cpu, 0) for cpu in self.cpus
        ]
        for name, value, least in whole:
            if value is not None and not (isinstance(value, int) and least <= value < 2**31):
                raise InvalidValueError(f"{name} must be whole, from {least} up, not {value!r}.")
        for name in ("seconds", "precision", "pause"):
            check_amount(name, getattr(self, name))

    @property
    def sweep(self) -> list[int]:
        many = isinstance(self.threads, list | tuple | range) and self.threads
        return list(dict.fromkeys(many or [self.threads]))

    def jobs(self, job: Job) -> Iterator[Job]:
        # Each process has its share of the time, and their results together have the precision.
        precision = self.precision and self.precision * math.sqrt(self.processes)
        seconds = self.seconds / self.processes
        timing = protocol.Timing(
            self.processes, self.warmup, self.runs, seconds, precision, self.pause, self.profile
        )
        job = replace(
            job, cpus=tuple(self.cpus), timing=timing, timeout=job.timeout + 2 * self.pause
        )
        return (replace(job, threads=threads) for threads in self.sweep)


def check_amount(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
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
    progress: Progress = silent,
) -> Benchmark:
    """Time each sample in several fresh processes. The options are those of `bench`."""
    settings = Settings(threads, processes, warmup, runs, seconds, precision, pause, cpus, profile)
    devices = parse_devices(device, runner)
    bundle, job = plan(path, samples, method, sample, load_library, timeout)
    outcomes, failures = on_each(
        devices, lambda on: measure(on, job, [bundle.manifest], settings, progress)
    )
    results = [row for _, rows in outcomes for (row,) in rows]
    return Benchmark(
        model=job.subjects[0].model.path,
        machines=[machine for machine, _ in outcomes],
        failures=failures,
        results=results,
        notes=engine_notes(job, results),
    )


def measure(
    device: Device, job: Job, manifests: Sequence[Manifest], settings: Settings, progress: Progress
) -> tuple[Machine, list[tuple[SampleTiming, ...]]]:
    """For each sample and number of threads, one timing for each of the job's subjects."""
    other, rows = job.counterparts(), []
    for one in settings.jobs(job):
        runs: dict[tuple[str, int], list[list[Measurement]]] = {}
        with run_job(device, one, manifests[0], progress) as reply:
            for failed in reply.trials():
                place = manifests[0].method(failed.method).place(failed.index)
                raise ModelError(
                    f"{place} failed on {device.name}: {failed.error}. "
                    f"Run verify on {' and '.join(subject.model.path for subject in job.subjects)}."
                )
        for event in reply.events:
            if isinstance(event, protocol.Timed):
                runs.setdefault((event.method, event.index), []).append(event.subjects)
        for (name, index), processes in runs.items():
            sides = zip(
                manifests,
                (index, other.get((name, index), index)),
                zip(*processes, strict=True),
                strict=False,
            )
            rows.append(
                tuple(
                    summarise(device.name, m.method(name), i, one.threads or 1, own)
                    for m, i, own in sides
                )
            )
    return describe(device, reply.started), rows
