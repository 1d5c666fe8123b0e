"""Tells whether a new model is faster or slower than an old one, and gives the same answers."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import structs

from inflaters.errors import InvalidValueError
from mobile_runtime.api.answers import Moved, compare_answers, with_same_tokens
from mobile_runtime.api.benchmark import Settings, check_amount, measure, restore_notes
from mobile_runtime.checks.texts import parse_checks
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.table import open_model
from mobile_runtime.host.devices.base import Device
from mobile_runtime.host.devices.table import Devices, on_each, parse_devices
from mobile_runtime.host.executors import chosen_keys
from mobile_runtime.host.jobs import Job, Subject, open_samples
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.manifest.model import Key
from mobile_runtime.stats.intervals import ALPHA, Estimate
from mobile_runtime.stats.summaries import estimate
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.wording import counted, sample_place
from mobile_runtime.wire.results import (
    Answers,
    Benchmark,
    Comparison,
    DeviceFailure,
    Machine,
    SampleComparison,
    SampleTiming,
    Verdict,
)
from mobile_runtime.wire.saved import is_saved_result, read_benchmark

Pair = tuple[SampleTiming, ...]  # old and new


def compare(
    old: PathLike,
    new: PathLike,
    *,
    max_slowdown: float | None = None,
    check: str | Sequence[str] | None = None,
    strict: bool = False,
    samples: PathLike | tuple[PathLike | None, PathLike | None] | None = None,
    method: str | None = None,
    sample: int | str | None = None,
    device: Devices = "local",
    runner: PathLike | None = None,
    threads: int | Sequence[int] = 1,
    processes: int = 12,
    warmup: int | None = None,
    runs: int | None = None,
    seconds: float = 5.0,
    precision: float | None = None,
    pause: float = 0.0,
    cpus: Sequence[int] = (),
    profile: bool = False,
    load_library: Sequence[PathLike] = (),
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = silent,
) -> Comparison:
    """Compare two models' answers, and their times by turns; or else two saved results.

    max_slowdown: a fraction, such as 0.03.
    check: what the new answers must pass, such as "top1". Without it, they are only reported.
    strict: also fail on answers that differ or were not compared, on a sample that only one side
        has, and on a slowdown that cannot be ruled out.
    samples: a companion file for both, or a pair with one for each.
    The other options are those of `benchmark`.
    """
    check_amount("max_slowdown", max_slowdown)
    saved = is_saved_result(old)
    if saved != is_saved_result(new):
        raise InvalidValueError(
            "One of these is a model and the other a saved result. Name two models, or run "
            "`model-bundler bench MODEL -o FILE.json` and name two results."
        )
    checks = parse_checks(check)
    if saved:
        if checks:
            raise InvalidValueError("Saved results hold no answers to check. Name two models.")
        before, after = read_benchmark(old), read_benchmark(new)
        found = _saved_runs(before, after, method, sample)
    else:
        settings = Settings(
            threads, processes, warmup, runs, seconds, precision, pause, cpus, profile
        )
        devices = parse_devices(device, runner)
        with _open_job(old, new, samples, load_library, timeout) as job:
            found = _runs(job, (method, sample), checks, devices, settings, progress)
    results = []
    for a, b in found.pairs:
        answers, metrics = found.answers.get((b.device, b.method, b.index), (Answers(), {}))
        row = judge(a, b, len(found.pairs), max_slowdown, interleaved=not saved)
        results.append(structs.replace(row, answers=answers, metrics=metrics))
    unsure = list(_unsure(results, max_slowdown))
    gated = checks or (strict and not saved)
    failed = [
        found.failures,
        any(row.too_slow for row in results),
        gated and any(row.answers.status != "same" for row in results),
        strict and (unsure or found.lone),
    ]
    restored = restore_notes(side for pair in found.pairs for side in pair)
    return Comparison(
        old=os.fspath(old),
        new=os.fspath(new),
        interleaved=not saved,
        max_slowdown=max_slowdown,
        checks=list(checks),
        strict=strict,
        old_bytes=found.sizes[0],
        new_bytes=found.sizes[1],
        samples=found.source,
        ok=not any(failed),
        machines=found.machines,
        failures=found.failures,
        results=results,
        notes=list(
            dict.fromkeys([*found.notes, *found.lone, *restored, *_doubts(results), *unsure])
        ),
    )


@dataclass
class _Runs:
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
def _open_job(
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


def _runs(
    job: Job,
    choice: tuple[str | None, int | str | None],
    checks: tuple[str, ...],
    devices: Sequence[Device],
    settings: Settings,
    progress: Progress,
) -> _Runs:
    runs = _Runs(source=job.subjects[0].source.path)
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


def judge(
    old: SampleTiming,
    new: SampleTiming,
    count: int,
    max_slowdown: float | None,
    *,
    interleaved: bool,
) -> SampleComparison:
    """Make one of `count` comparisons, which together are to be wrong in at most 1 run of 20."""
    if interleaved:  # the two calls of a round met the same conditions
        rounds = zip(old.processes, new.processes, strict=True)
        ratio = Estimate.of([_log_ratios(a.times_us, b.times_us) for a, b in rounds])
    else:
        ratio = estimate(new.processes).minus(estimate(old.processes))
    interval = ratio.interval(ALPHA / count)
    if max_slowdown is not None and interval is None:
        raise InvalidValueError(
            f"{sample_place(new.method, new.sample)} had too few calls for an interval, so "
            "--max-slowdown could never fail. Raise --processes or --runs."
        )
    low, high = interval or (0, math.inf)
    verdict: Verdict = "slower" if low > 1 else "faster" if high < 1 else "no clear change"
    return SampleComparison(
        device=new.device,
        method=new.method,
        sample=new.sample,
        index=new.index,
        threads=new.threads,
        ratio=math.exp(ratio.value),
        ratio_low=interval and low,
        ratio_high=interval and high,
        verdict=verdict,
        too_slow=max_slowdown is not None and low > 1 + max_slowdown,
        old=old,
        new=new,
    )


def _log_ratios(old: Sequence[float], new: Sequence[float]) -> Sequence[float]:
    """Return log ratios averaged over the orders AB and BA, as going second has its own effect."""
    logs = np.log(np.divide(new, old))
    even = logs.size // 2 * 2
    return list(logs[:even].reshape(-1, 2).mean(axis=1) if even else logs)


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


def _saved_runs(
    old: Benchmark, new: Benchmark, method: str | None, sample: int | str | None
) -> _Runs:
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
    return _Runs(new.machines, old.failures + new.failures, pairs, lone=lone, notes=notes)


def _doubts(results: Sequence[SampleComparison]) -> Iterator[str]:
    for row in results:
        place = sample_place(row.method, row.sample)
        if row.old.inputs != row.new.inputs:
            yield f"The inputs of {place} differ between the two, which may itself change the time."
        if {row.old.engine, row.new.engine} == {"lite", "jit"}:  # which nobody chose
            yield f"{place} ran on different engines: {row.old.engine}, then {row.new.engine}."


def _unsure(results: Sequence[SampleComparison], max_slowdown: float | None) -> Iterator[str]:
    for row in results:
        place, high = sample_place(row.method, row.sample), row.ratio_high or math.inf
        if max_slowdown is not None and not row.too_slow and high > 1 + max_slowdown:
            worst = f"a slowdown of {high - 1:.1%}" if row.ratio_high else "any slowdown"
            yield (
                f"{place} passes, but {worst} cannot be ruled out. "
                "Raise --seconds and --processes to settle it."
            )
