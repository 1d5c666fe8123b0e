"""`Executor`, which runs a job wherever that may be, and the one that uses this very process."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from mobile_runtime.formats.bundles import Selection, no_samples
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.manifest.model import Key
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.wire.protocol import Started, Timed
from mobile_runtime.wire.trials import Trial


@dataclass(frozen=True)
class Reply:
    started: Started
    trials: Iterable[Trial]  # to be read once, while the job's context lasts
    timings: Sequence[Timed] = ()
    counts: Mapping[str, int] = field(default_factory=dict)  # of samples, if it was only to count
    cooling_s: int = 0


class Executor(Protocol):
    def run(self, job: Job) -> contextlib.AbstractContextManager[Reply]: ...


@dataclass(frozen=True)
class InProcess:
    """Runs samples here, where the caller's own operators are registered. It times nothing."""

    progress: Progress = silent

    @contextlib.contextmanager
    def run(self, job: Job) -> Iterator[Reply]:
        from mobile_runtime.worker import driver  # which imports torch
        from mobile_runtime.worker.engines.base import LoadError
        from mobile_runtime.worker.engines.torchscript import undisturbed

        request, (subject,) = job.request({path: path for path in job.files()}), job.subjects
        own = driver.Driver(request.workloads[0])

        def trials() -> Iterator[Trial]:
            for number, scenario in enumerate(request.workloads[0].scenarios):
                self.progress(f"Running {subject.manifest.place(subject.keys[number])}")
                yield subject.trial(number, own.run(scenario, lambda: None))

        try:
            with undisturbed(), driver.started(request) as started:
                yield Reply(started, trials(), counts={} if subject.keys else own.counts())
        except LoadError as error:
            raise job.models[error.path].load_error(job.name or error.path, error.reason) from error


def chosen_keys(
    executor: Executor, job: Job, subject: Subject, selection: Selection | None
) -> list[Key]:
    """List the chosen samples. Where the file does not show how many there are, a worker counts."""
    counts: Mapping[str, int] = {}
    if selection is None or None in selection.values():
        with executor.run(replace(job, subjects=(replace(subject, keys=()),))) as reply:
            counts = reply.counts
    keys = [
        (name, index)
        for name, indices in (selection or dict.fromkeys(counts)).items()
        for index in indices or range(counts.get(name, 0))
    ]
    if not keys:
        raise no_samples(subject.source.path)
    return keys
