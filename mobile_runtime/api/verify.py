"""Checks that a file regenerates its inputs and still gives the recorded answers."""

from collections.abc import Iterator, Sequence

from mobile_runtime.checks.trials import judge
from mobile_runtime.formats.bundles import Selection
from mobile_runtime.host.devices.base import Device, describe
from mobile_runtime.host.devices.table import Devices, on_each, parse_devices
from mobile_runtime.host.executors import chosen_keys
from mobile_runtime.host.jobs import Job, Subject, open_subject
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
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
    strict: bool = False,
    progress: Progress = silent,
) -> Verification:
    """Run a model's samples, or those of the companion file `samples`, and check the answers.

    With `strict`, a sample whose values were not all compared fails too.
    """
    devices = parse_devices(device, runner)
    with open_subject(path, samples) as subject:
        job = Job.of(subject, libraries=load_library, timeout=timeout)
        return _verified(job, subject.select(method, sample), devices, progress, strict)


def _verified(
    job: Job,
    selection: Selection | None,
    devices: Sequence[Device],
    progress: Progress,
    strict: bool,
) -> Verification:
    (subject,), notes = job.subjects, list[str]()

    def check(device: Device) -> tuple[Machine, list[SampleCheck]]:
        executor, rows, engines = OnDevice(progress, device), [], []
        with executor.run(job.running(chosen_keys(executor, job, subject, selection))) as reply:
            for trial in reply.trials:
                rows.append(
                    checked(device.name, subject.manifest, trial, reply.started.quantized_engine)
                )
                engines += [(part.method, part.engine) for part in trial.steps or [trial]]
        notes.extend(subject.model.engine_notes(engines))
        return describe(device, reply.started), rows

    outcomes, failures = on_each(devices, check)
    results = [row for _, rows in outcomes for row in rows]
    complete = not failures and all(result.status == "ok" for result in results)
    notes += _state_notes(subject.manifest, results)
    notes += _unsampled_notes(subject)
    return Verification(
        model=subject.model.path,
        ok=complete if strict else not failures and all(result.ok for result in results),
        complete=complete,
        strict=strict,
        machines=[machine for machine, _ in outcomes],
        failures=failures,
        results=results,
        notes=notes,
    )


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
    model, sampled = subject.model, subject.manifest.by_name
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
        if any(x.expectation and x.expectation.leaves_state for x in manifest.method(name).samples):
            yield (
                f"{name} changes the model's state, and no sample checks that: each starts from "
                "the saved state. Add a scenario or a stream, whose later calls do."
            )
