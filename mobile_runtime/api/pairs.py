"""Pairs the samples of two models, or of two saved results, with their times and answers."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from inflaters.errors import InvalidValueError
from mobile_runtime.api.answers import OTHER_INPUTS, Moved, compare_answers, with_same_tokens
from mobile_runtime.api.benchmark import Settings, measure
from mobile_runtime.api.counting import Counting, count
from mobile_runtime.api.matching import Identity, match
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
from mobile_runtime.support.wording import counted
from mobile_runtime.wire.results import (
    Benchmark,
    DeviceFailure,
    Machine,
    Row,
    SampleCount,
    SampleTiming,
    SideCheck,
    Unpaired,
)

Pair = tuple[SampleTiming, ...]  # old and new
Choice = tuple[str | None, int | str | None]  # a method and a sample; None for all
Side = Literal["old", "new"]
_SIDES: tuple[Side, Side] = "old", "new"


@dataclass
class Runs:
    """What two models, or two saved results, gave."""

    machines: list[Machine] = field(default_factory=list)
    failures: list[DeviceFailure] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    counts: list[tuple[SampleCount, ...]] = field(default_factory=list)  # in place of those
    answers: dict[tuple[str, str, int], Moved] = field(default_factory=dict)  # by device and key
    other_inputs: set[tuple[str, str, int]] = field(default_factory=set)  # pairs in name only
    unpaired: list[Unpaired] = field(default_factory=list)
    self_test: list[SideCheck] = field(default_factory=list)
    removed_methods: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sizes: Sequence[int | None] = (None, None)
    source: str | None = None


@contextlib.contextmanager
def open_job(
    old: PathLike | ModelInfo,
    new: PathLike | ModelInfo,
    samples: PathLike | tuple[PathLike | None, PathLike | None] | None,
    libraries: Sequence[PathLike],
    timeout: float,
) -> Iterator[Job]:
    with contextlib.ExitStack() as files:
        first, second = (
            x if isinstance(x, ModelInfo) else files.enter_context(open_model(x))
            for x in (old, new)
        )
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
    choice: Choice,
    checks: tuple[str, ...],
    devices: Sequence[Device],
    settings: Settings,
    progress: Progress,
    *,
    memory: bool = False,
    counting: Counting | None = None,
) -> Runs:
    """With `memory`, each model's peak is measured apart from the other's."""
    old, new = (subject.model for subject in job.subjects)
    runs = Runs(source=job.subjects[0].source.path)
    files = old.for_worker, new.for_worker
    runs.sizes = [sum(map(os.path.getsize, (file.path, *file.data))) for file in files]
    same_runtime = old.format.runtime == new.format.runtime
    if old.format is new.format:  # the formats keep different sets of a module's methods
        runs.removed_methods = [name for name in old.signatures if name not in new.signatures]

    def run(device: Device) -> tuple[Machine, list[Pair], list[tuple[SampleCount, ...]]]:
        executor = OnDevice(progress, device)
        joint, unpaired = _joint_job(executor, job, choice)
        runs.unpaired += unpaired
        joint = with_same_tokens(joint)
        answers = compare_answers(executor, joint, checks)
        ours, theirs = (_identities(subject, subject.keys) for subject in joint.subjects)
        for a, b, key in zip(ours, theirs, joint.subjects[1].keys, strict=True):
            runs.answers[device.name, *key] = answers[key]
            # The runtimes store the same inputs differently, but the workers have seen them.
            if answers[key][0] == OTHER_INPUTS or (same_runtime and a.has_other_inputs(b)):
                runs.other_inputs.add((device.name, *key))
        if counting:
            machine, counts = count(executor, joint, counting)
            return machine, [], counts
        machine, pairs = measure(executor, joint, settings)
        return machine, _with_own_memory(executor, joint, settings, pairs) if memory else pairs, []

    outcomes, runs.failures = on_each(devices, run)
    runs.machines = [machine for machine, _, _ in outcomes]
    runs.pairs = [pair for _, rows, _ in outcomes for pair in rows]
    runs.counts = [pair for _, _, rows in outcomes for pair in rows]
    return runs


def _with_own_memory(
    executor: OnDevice, job: Job, settings: Settings, pairs: Sequence[Pair]
) -> list[Pair]:
    brief = replace(
        settings,
        processes=1,
        seconds=settings.seconds / settings.processes,
        profile=False,
        settle=None,
    )
    old, new = (measure(executor, replace(job, subjects=(x,)), brief)[1] for x in job.subjects)
    return [
        tuple(
            structs.replace(timing, peak_memory_bytes=alone.peak_memory_bytes)
            for timing, alone in zip(pair, (*ours, *theirs), strict=True)
        )
        for pair, ours, theirs in zip(pairs, old, new, strict=True)
    ]


def _lender(model: ModelInfo, other: ModelInfo) -> ModelInfo | None:
    """Return `other` if `model` has to borrow its samples, as a stripped model does."""
    borrows = not model.bundle.manifest.methods and other.bundle.manifest.methods
    return other if borrows else None


def _identities(subject: Subject, keys: Sequence[Key]) -> list[Identity]:
    return [Identity.of_stored(subject.manifest, key) for key in keys]


def _joint_job(executor: OnDevice, job: Job, choice: Choice) -> tuple[Job, list[Unpaired]]:
    """Return the job for the samples that both subjects have, and the other samples."""
    (old, new), (method, sample) = job.subjects, choice
    ours = chosen_keys(executor, job, old, old.select(method, sample))
    theirs = chosen_keys(executor, job, new, new.select(None, None))
    found = match(_identities(old, ours), _identities(new, theirs))
    if not found:
        raise _nothing_in_common()
    joint = job.running([ours[i] for i in found], [theirs[i] for i in found.values()])
    wanted = [key for key in theirs if sample is None and method in (None, key[0])]
    unpaired = [
        _unpaired(executor.device.name, key, subject.manifest.method(key[0]).label(key[1]), side)
        for side, subject, keys in zip(_SIDES, joint.subjects, (ours, wanted), strict=True)
        for key in keys
        if key not in subject.keys
    ]
    return joint, unpaired


def _unpaired(device: str, key: Key, label: str | int, side: Side, where: str = "") -> Unpaired:
    reason = f"it is on one side only, the {side}{where}, and was not compared"
    return Unpaired(
        device=device, method=key[0], sample=label, index=key[1], side=side, reason=reason
    )


def _nothing_in_common() -> InvalidValueError:
    return InvalidValueError(
        "The two have no sample in common. Samples are matched by method, and by inputs, name or "
        "index. For two models, --samples FILE gives both the same ones."
    )


def _is_chosen(row: Row, choice: Choice) -> bool:
    method, sample = choice
    named = sample is None or str(sample) in (str(row.sample), str(row.index))
    return method in (None, row.method) and named


def saved_runs(old: Benchmark, new: Benchmark, choice: Choice) -> Runs:
    any_name = len(old.machines) == len(new.machines) == 1  # one device each: they match
    before, after = ([row for row in x.results if _is_chosen(row, choice)] for x in (old, new))
    checks = [
        SideCheck(**structs.asdict(check), side=side)
        for side, result in zip(_SIDES, (old, new), strict=True)
        for check in result.self_test
        if _is_chosen(check, choice)
    ]
    failed = {(check.method, check.sample) for check in checks if not check.ok}  # and not timed
    ours, theirs = (
        [Identity.of_timing(row, "" if any_name else row.device) for row in rows]
        for rows in (before, after)
    )
    found = match(ours, theirs)
    if not found and not failed:
        raise _nothing_in_common()
    runs = Runs(new.machines, old.failures + new.failures, self_test=checks)
    runs.notes = list(_saved_notes(old, new, any_name=any_name))
    for i, j in found.items():
        runs.pairs.append((before[i], after[j]))
        if ours[i].has_other_inputs(theirs[j]):
            runs.other_inputs.add((after[j].device, after[j].method, after[j].index))
    for side, rows, paired in zip(_SIDES, (before, after), (found, found.values()), strict=True):
        for row in (row for position, row in enumerate(rows) if position not in paired):
            if (row.method, row.sample) in failed:
                continue
            where = f", on {row.device} with {counted(row.threads, 'thread')}"
            key = row.method, row.index
            runs.unpaired.append(_unpaired(row.device, key, row.sample, side, where))
    return runs


def _saved_notes(old: Benchmark, new: Benchmark, *, any_name: bool) -> Iterator[str]:
    yield (
        "These are separate runs, so this is weaker than comparing two models: whatever changed on "
        "the machine between them counts as a change of the model."
    )
    for a in old.machines:
        for b in (machine for machine in new.machines if any_name or machine.device == a.device):
            for fact in ("device", "product", "cpu", "runtime", "governor"):
                then, now = getattr(a, fact), getattr(b, fact)
                if then != now:
                    yield f"The machines differ in {fact}: {then}, then {now}."
