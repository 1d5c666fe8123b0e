"""Runs a sample of a stateful method twice in a row, so that the state it leaves is checked too."""

import contextlib
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from mobile_runtime.host.executors import Executor, Reply
from mobile_runtime.host.jobs import Again, Job, Subject, Way
from mobile_runtime.manifest.model import Key
from mobile_runtime.wire.trials import Trial


@contextlib.contextmanager
def run_samples(
    executor: Executor, job: Job, twice: Collection[Key] | None = None
) -> Iterator[Reply]:
    """Run a job as `executor.run` does. The trials of the samples in `twice` have a `next_call`.

    By default, those are the samples whose next call is recorded.
    """
    (subject,) = job.subjects
    if twice is None:
        samples = subject.manifest.samples().items()
        twice = {key for key, x in samples if x.expectation and x.expectation.next_call}
    runs: list[tuple[Key, Way]] = []
    for key, way in itertools.zip_longest(subject.keys, subject.ways):
        runs.append((key, way))
        if key in twice:
            runs.append((key, way if isinstance(way, Again) else Again(way)))
    doubled = replace(subject, keys=[key for key, _ in runs], ways=[way for _, way in runs])
    with executor.run(replace(job, subjects=(doubled,))) as reply:
        yield replace(reply, trials=_folded(iter(reply.trials), twice))


def stateful_samples(subject: Subject) -> set[Key]:
    """Return the subject's samples whose method may change the model. Scenarios are left out."""
    methods = ((key, subject.manifest.method(key[0])) for key in subject.keys)
    return {key for key, x in methods if x.stateful and not subject.manifest.steps(key)}


def _folded(trials: Iterator[Trial], twice: Collection[Key]) -> Iterator[Trial]:
    for trial in trials:
        yield replace(trial, next_call=next(trials)) if trial.key in twice else trial
