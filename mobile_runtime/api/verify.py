"""Checks that a file regenerates its inputs and still gives the recorded answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inflaters.errors import Error
from mobile_runtime.api.failures import error_reasons
from mobile_runtime.api.next_calls import run_samples
from mobile_runtime.api.training import watch
from mobile_runtime.api.weights import weights_reasons
from mobile_runtime.checks.trials import judge
from mobile_runtime.formats.bundles import Selection
from mobile_runtime.host.devices.base import describe
from mobile_runtime.host.devices.table import Devices, on_each, parse_devices
from mobile_runtime.host.executors import chosen_keys
from mobile_runtime.host.jobs import Job, Subject, open_subject
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.host.shared import shared_imports
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.verdicts import NOT_STRICT, Allow, Reason, Verdict, parse_allowed
from mobile_runtime.wire.results import Machine, SampleCheck, Verification
from mobile_runtime.wire.trials import Trial


def verify(
    path: PathLike,
    *,
    samples: PathLike | None = None,
    method: str | None = None,
    sample: int | str | None = None,
    device: Devices = "local",
    runner: PathLike | None = None,
    load_library: Sequence[PathLike] = (),
    timeout: float = DEFAULT_TIMEOUT,
    strict: bool = True,
    allow: Allow = (),
    progress: Progress = silent,
) -> Verification:
    """Run a model's samples, or those of the companion file `samples`, and check the answers.

    Returns a `Verification`: `ok` is the verdict, `reasons` says why, and `results` has a row for
    each sample on each device.

    strict: whether a sample fails if its values could not all be compared.
    allow: the kinds of reason that pass, such as ["training-mode"].
    """
    devices = parse_devices(device, runner)
    allowed = parse_allowed(allow) | (frozenset() if strict else NOT_STRICT)
    with shared_imports(), open_subject(path, samples) as subject:
        job = Job.of(subject, libraries=load_library, timeout=timeout)
        try:
            selection = subject.select(method, sample)
            runs, failures = on_each(
                devices, lambda on: _run(OnDevice(progress, on), job, selection)
            )
            reasons = [*(x for run in runs for x in run.reasons), *(x.reason for x in failures)]
        except Error as error:
            runs, failures, reasons = [], [], error_reasons(error)
            if not Verdict.of(reasons, allowed).ok:
                raise
        reasons += weights_reasons(subject.model)
        results = [row for run in runs for row in run.results]
        notes = [note for run in runs for note in run.notes]
        notes += [*_state_notes(subject.manifest, results), *_unsampled_notes(subject)]
    verdict = Verdict.of(reasons, allowed)
    return Verification(
        model=subject.model.path,
        samples=None if samples is None else subject.source.path,
        ok=verdict.ok,
        complete=not verdict.reasons,
        strict=strict,
        reasons=verdict.reasons,
        machines=[run.machine for run in runs],
        failures=failures,
        results=results,
        notes=notes,
    )


@dataclass(frozen=True)
class _Run:
    """What one device gave."""

    machine: Machine
    results: list[SampleCheck]
    reasons: list[Reason]
    notes: list[str]


def _run(executor: OnDevice, job: Job, selection: Selection | None) -> _Run:
    (subject,), device = job.subjects, executor.device
    rows, reasons, engines = [], list[Reason](), list[tuple[str, str]]()
    job = job.running(chosen_keys(executor, job, subject, selection))
    watched = watch(job, executor.progress)
    with run_samples(executor, job) as reply:
        for trial in reply.trials:
            row = checked(device.name, subject.manifest, trial, reply.started.quantized_engine)
            rows.append(row)
            reasons += _reasons(row, watched.faults(trial))
            engines += [(part.method, part.engine) for part in trial.steps or [trial]]
    return _Run(describe(device, reply.started), rows, reasons, subject.model.engine_notes(engines))


def _reasons(row: SampleCheck, faults: Sequence[Reason]) -> list[Reason]:
    """Return a sample's reasons. A fault such as dropout replaces the "shapes only" it caused."""
    faults = [replace(fault, sample=row.place) for fault in faults]
    if faults and row.status == "shapes only":
        return [replace(fault, outcome="partial") for fault in faults]
    return [*faults, *row.reasons]


def checked(device: str, manifest: Manifest, trial: Trial, quantized_engine: str) -> SampleCheck:
    judgement = judge(manifest, trial, quantized_engine)
    return SampleCheck(
        device=device,
        method=trial.method,
        sample=manifest.method(trial.method).label(trial.index),
        index=trial.index,
        status=judgement.status,
        detail=judgement.detail,
        remedy=judgement.remedy,
        metrics=dict(judgement.metrics),
        tokens=list(judgement.tokens),
        token=judgement.token,
    )


def _unsampled_notes(subject: Subject) -> Iterator[str]:
    """Name the methods that an app could give inputs, but no sample does."""
    model, sampled = subject.model, subject.manifest.called_methods
    if sampled and model.format.for_phones:  # full TorchScript also keeps every helper
        names = [
            name
            for name, signature in model.signatures.items()
            if signature.parameters and name not in sampled and not name.startswith("_")
        ]
        if names:
            yield f"No sample calls {', '.join(names)}, so that is not checked."


def _state_notes(manifest: Manifest, results: Sequence[SampleCheck]) -> Iterator[str]:
    """Name each method that changes the model's state, unless a scenario goes on after it."""
    followed = {
        method
        for steps in manifest.scenarios.values()
        for (method, _), step in steps
        if step.calls > 1 or step.position < len(steps) - 1
    }
    for name in dict.fromkeys(row.method for row in results if row.method not in followed):
        stored = (x.expectation for x in manifest.method(name).samples if x.expectation)
        if any(own.leaves_state and not own.next_call for own in stored):
            yield (
                f"{name} changes the model's state, and no sample checks that: each starts from "
                "the saved state. `model-bundler add --record` stores its next call too."
            )
