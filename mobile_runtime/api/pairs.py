"""Pairs the samples of two models, or of two saved results, with their times and answers."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs

from inflaters.errors import InvalidValueError
from mobile_runtime.api.answers import OTHER_INPUTS, Moved, with_same_tokens
from mobile_runtime.api.interface_changes import computed_constant_reasons
from mobile_runtime.api.matching import Identity, match
from mobile_runtime.api.weights import CHANGED_WEIGHTS
from mobile_runtime.data import Evaluation
from mobile_runtime.formats.info import ModelInfo, UnsupportedModelError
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
from mobile_runtime.verdicts import Reason
from mobile_runtime.wire.results import (
    Benchmark,
    DeviceFailure,
    Machine,
    Row,
    SampleComparison,
    SampleCount,
    SampleTiming,
    SideCheck,
    Unpaired,
)

Choice = tuple[str | None, int | str | None]  # a method and a sample; None for all
Side = Literal["old", "new"]
_SIDES: tuple[Side, Side] = "old", "new"
_SEPARATE_RUNS = (
    "These are separate runs, so this is weaker than comparing two models: whatever changed on "
    "the machine between them counts as a change of the model."
)


@dataclass
class Runs:
    """The raw times and outputs of two models, or of two saved results."""

    machines: list[Machine] = field(default_factory=list)
    failures: list[DeviceFailure] = field(default_factory=list)
    timings: list[tuple[SampleTiming, SampleTiming]] = field(default_factory=list)  # old and new
    counts: list[tuple[SampleCount, SampleCount]] = field(default_factory=list)  # in their place
    untimed: list[SampleComparison] = field(default_factory=list)  # samples that have neither
    refusals: list[str] = field(default_factory=list)  # why a device could not time them
    answers: dict[tuple[str, str, int], Moved] = field(default_factory=dict)  # by device and key
    other_inputs: set[tuple[str, str, int]] = field(default_factory=set)  # pairs in name only
    unpaired: list[Unpaired] = field(default_factory=list)
    self_test: list[SideCheck] = field(default_factory=list)
    removed_methods: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sizes: Sequence[int | None] = (None, None)
    source: str | None = None
    interleaved: bool = True  # False for saved results
    other_machine: bool = False  # whether those come from different ones
    changes: list[Reason] = field(default_factory=list)  # to what an app depends on
    evaluations: list[Evaluation] = field(default_factory=list)  # of a data set, by device
    answered: bool = True  # whether the samples' answers were to be compared
    reasons: list[Reason] = field(default_factory=list)  # why nothing was run

    def add(self, other: "Runs") -> None:
        """Take in the rows that one device gave."""
        self.machines += other.machines
        self.timings += other.timings
        self.counts += other.counts
        self.untimed += other.untimed
        self.refusals += other.refusals
        self.unpaired += other.unpaired
        self.changes += other.changes
        self.answers |= other.answers
        self.other_inputs |= other.other_inputs


Answerer = Callable[[OnDevice, Job], dict[Key, Moved]]  # the step that compares their answers
Timer = Callable[[OnDevice, Job], Runs]  # the step that times, or counts, the two models' calls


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
            Subject.of(first, ours or _other_source(first, second)),
            Subject.of(second, theirs or _other_source(second, first)),
            libraries=libraries,
            timeout=timeout,
        )


def model_runs(
    job: Job,
    choice: Choice,
    answerer: Answerer | None,
    devices: Sequence[Device],
    timer: Timer | None,
    progress: Progress,
) -> Runs:
    """On each device, compare the answers and then time the two, each if that step is given."""
    old, new = (subject.model for subject in job.subjects)
    runs = Runs(source=job.subjects[0].source.path, answered=answerer is not None)
    files = old.for_worker, new.for_worker
    runs.sizes = [sum(map(os.path.getsize, (file.path, *file.data))) for file in files]
    if old.format is new.format:  # the formats keep different sets of a module's methods
        runs.removed_methods = [name for name in old.signatures if name not in new.signatures]

    def run(device: Device) -> Runs:
        executor = OnDevice(progress, device)
        joint, unpaired = _joint_job(executor, job, choice)
        joint = with_same_tokens(joint)
        own = _answered(executor, joint, answerer) if answerer else Runs()
        own.unpaired = unpaired
        own.changes = list(computed_constant_reasons(old, new, executor, job))
        own.add(_timed(executor, joint, timer))
        return own

    outcomes, runs.failures = on_each(devices, run)
    for outcome in outcomes:
        runs.add(outcome)
    return runs


def _answered(executor: OnDevice, job: Job, answerer: Answerer) -> Runs:
    runs, answers, device = Runs(), answerer(executor, job), executor.device.name
    same_runtime = len({subject.model.format.runtime for subject in job.subjects}) == 1
    ours, theirs = (_identities(subject, subject.keys) for subject in job.subjects)
    for a, b, key in zip(ours, theirs, job.subjects[1].keys, strict=True):
        runs.answers[device, *key] = answers[key]
        # The runtimes store the same inputs differently, but the workers have seen them.
        if answers[key][0] == OTHER_INPUTS or (same_runtime and a.has_other_inputs(b)):
            runs.other_inputs.add((device, *key))
    return runs


def _timed(executor: OnDevice, job: Job, timer: Timer | None) -> Runs:
    """Time the pair. Return untimed rows without a `timer`, or if a model cannot be timed here."""
    refusals = []
    try:
        if timer:
            return timer(executor, job)
    except UnsupportedModelError as refusal:
        refusals.append(" ".join(str(refusal).splitlines()))
    new, device = job.subjects[1], executor.device.name
    labels = ((name, new.manifest.method(name).label(index), index) for name, index in new.keys)
    rows = [
        SampleComparison(device=device, method=name, sample=label, index=index, threads=1)
        for name, label, index in labels
    ]
    return Runs(untimed=rows, refusals=refusals)


def _other_source(model: ModelInfo, other: ModelInfo) -> ModelInfo | None:
    """Return `other` if `model` has to use its samples, as a stripped model does."""
    lacks = not model.bundle.manifest.methods and other.bundle.manifest.methods
    return other if lacks else None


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
        for paired in [set(subject.keys)]
        for key in keys
        if key not in paired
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
    runs = Runs(new.machines, old.failures + new.failures, self_test=checks, interleaved=False)
    differences = list(_machine_differences(old, new, any_name=any_name))
    runs.other_machine = any(fact in ("product", "cpu") for fact, _, _ in differences)
    runs.changes = [x for x in (*old.reasons, *new.reasons) if x.kind == CHANGED_WEIGHTS]
    runs.notes = [_SEPARATE_RUNS]
    runs.notes += ["The machines differ in {}: {}, then {}.".format(*x) for x in differences]
    for i, j in found.items():
        runs.timings.append((before[i], after[j]))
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


def _machine_differences(
    old: Benchmark, new: Benchmark, *, any_name: bool
) -> Iterator[tuple[str, object, object]]:
    for a in old.machines:
        for b in (machine for machine in new.machines if any_name or machine.device == a.device):
            for fact in ("device", "product", "cpu", "runtime", "governor"):
                then, now = getattr(a, fact), getattr(b, fact)
                if then != now:
                    yield fact, then, now
