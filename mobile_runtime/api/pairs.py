"""Pairs the samples of two models, or of two saved results, with their times and answers."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from inflaters.errors import InvalidValueError
from mobile_runtime.api.answers import Moved, compare_answers, with_same_tokens
from mobile_runtime.api.benchmark import Settings, measure
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.table import open_model
from mobile_runtime.host.devices.base import Device
from mobile_runtime.host.devices.table import on_each
from mobile_runtime.host.executors import chosen_keys
from mobile_runtime.host.jobs import Job, Subject, open_samples
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.manifest.model import Key
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.progress import Progress
from mobile_runtime.support.wording import counted, sample_place
from mobile_runtime.wire.results import (
    Benchmark,
    DeviceFailure,
    Machine,
    SampleTiming,
)

Pair = tuple[SampleTiming, ...]  # old and new


@dataclass
class Runs:
    """What two models, or two saved results, gave."""

    machines: list[Machine] = field(default_factory=list)
    failures: list[DeviceFailure] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    answers: dict[tuple[str, str, int], Moved] = field(default_factory=dict)  # by device and key
    lone: list[str] = field(default_factory=list)  # a note on each sample that one side lacks
    notes: list[str] = field(default_factory=list)
    sizes: Sequence[int | None] = (None, None)
    source: str | None = None


@contextlib.contextmanager
def open_job(
    old: PathLike,
    new: PathLike,
    samples: PathLike | tuple[PathLike | None, PathLike | None] | None,
    libraries: Sequence[PathLike],
    timeout: float,
) -> Iterator[Job]:
    with contextlib.ExitStack() as files:
        first, second = (files.enter_context(open_model(path)) for path in (old, new))
        if isinstance(samples, tuple):
            ours, theirs = (files.enter_context(open_samples(path)) for path in samples)
        else:
            ours = theirs = files.enter_context(open_samples(samples))
        yield Job.of(
            Subject.of(first, ours or _lender(first, second)),
            Subject.of(second, theirs or _lender(second, first)),
            libraries=libraries,
            timeout=timeout,
        )


def model_runs(
    job: Job,
    choice: tuple[str | None, int | str | None],
    checks: tuple[str, ...],
    devices: Sequence[Device],
    settings: Settings,
    progress: Progress,
) -> Runs:
    runs = Runs(source=job.subjects[0].source.path)
    files = [subject.model.for_worker for subject in job.subjects]
    runs.sizes = [sum(map(os.path.getsize, (file.path, *file.data))) for file in files]

    def run(device: Device) -> tuple[Machine, list[Pair]]:
        executor = OnDevice(progress, device)
        joint, lone = _joint_job(executor, job, *choice)
        runs.lone += lone
        joint = with_same_tokens(joint)
        for key, moved in compare_answers(executor, joint, checks).items():
            runs.answers[device.name, *key] = moved
        return measure(executor, joint, settings)

    outcomes, runs.failures = on_each(devices, run)
    runs.machines = [machine for machine, _ in outcomes]
    runs.pairs = [pair for _, rows in outcomes for pair in rows]
    return runs


def _lender(model: ModelInfo, other: ModelInfo) -> ModelInfo | None:
    """Return `other` if `model` has to borrow its samples, as a stripped model does."""
    borrows = not model.bundle.manifest.methods and other.bundle.manifest.methods
    return other if borrows else None


def _joint_job(
    executor: OnDevice, job: Job, method: str | None, sample: int | str | None
) -> tuple[Job, list[str]]:
    """Return the job for the samples that both subjects have, and a note on each of the others."""

    def by_label(subject: Subject, *choice: Any) -> dict[tuple[str, str | int], Key]:
        keys = chosen_keys(executor, job, subject, subject.select(*choice))
        return {(name, subject.manifest.method(name).label(i)): (name, i) for name, i in keys}

    old, new = job.subjects
    ours, theirs = by_label(old, method, sample), by_label(new, None, None)
    common = [label for label in ours if label in theirs]
    if not common:
        raise _nothing_in_common()
    considered = ours | theirs if method is None and sample is None else ours
    lone = [_lone_note(*label) for label in considered if not (label in ours and label in theirs)]
    return job.running([ours[x] for x in common], [theirs[x] for x in common]), lone


def _lone_note(method: str, sample: str | int, where: str = "") -> str:
    return f"{sample_place(method, sample)}{where} is on one side only, and was not compared."


def _nothing_in_common() -> InvalidValueError:
    return InvalidValueError(
        "The two have no sample in common. Samples are matched by method, and by name or else "
        "index. For two models, --samples FILE gives both the same ones."
    )


def saved_runs(
    old: Benchmark, new: Benchmark, method: str | None, sample: int | str | None
) -> Runs:
    lone_devices = (
        len(old.machines) == len(new.machines) == 1
    )  # then they match, whatever their names
    before, after = (
        {
            ("" if lone_devices else row.device, row.threads, row.method, row.sample): row
            for row in side.results
            if method in (None, row.method)
            and (sample is None or str(sample) in (str(row.sample), str(row.index)))
        }
        for side in (old, new)
    )
    pairs: list[Pair] = [(row, after[key]) for key, row in before.items() if key in after]
    if not pairs:
        raise _nothing_in_common()
    notes = [
        "These are separate runs, so this is weaker than comparing two models: whatever changed on "
        "the machine between them counts as a change of the model."
    ]
    for a in old.machines:
        for b in (
            machine for machine in new.machines if lone_devices or machine.device == a.device
        ):
            for fact in ("device", "product", "cpu", "runtime", "governor"):
                if getattr(a, fact) != getattr(b, fact):
                    notes.append(
                        f"The machines differ in {fact}: "
                        f"{getattr(a, fact)}, then {getattr(b, fact)}."
                    )
    lone = [
        _lone_note(row.method, row.sample, f" on {row.device}, {counted(row.threads, 'thread')},")
        for key, row in (before | after).items()
        if key not in before or key not in after
    ]
    return Runs(new.machines, old.failures + new.failures, pairs, lone=lone, notes=notes)
