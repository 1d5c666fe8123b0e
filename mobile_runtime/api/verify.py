"""Checks that a file regenerates its inputs and still gives the recorded answers."""

from collections.abc import Sequence

from mobile_runtime.checks.judge import judge
from mobile_runtime.formats.bundles import Selection
from mobile_runtime.host.devices.base import Device, describe
from mobile_runtime.host.devices.table import Devices, on_each, parse_devices
from mobile_runtime.host.executors import chosen_keys
from mobile_runtime.host.jobs import Job, open_subject
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.wire.results import Machine, SampleCheck, Verification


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
    progress: Progress = silent,
) -> Verification:
    """Run a model's samples, or those of the companion file `samples`, and check the answers."""
    devices = parse_devices(device, runner)
    with open_subject(path, samples) as subject:
        job = Job.of(subject, libraries=load_library, timeout=timeout)
        return verify_job(job, subject.select(method, sample), devices, progress)


def verify_job(
    job: Job, selection: Selection | None, devices: Sequence[Device], progress: Progress
) -> Verification:
    (subject,), notes = job.subjects, list[str]()

    def check(device: Device) -> tuple[Machine, list[SampleCheck]]:
        executor, rows, engines = OnDevice(progress, device), [], []
        with executor.run(job.running(chosen_keys(executor, job, subject, selection))) as reply:
            for trial in reply.trials:
                judgement = judge(subject.manifest, trial, reply.started.quantized_engine)
                engines.append((trial.method, trial.engine))
                rows.append(
                    SampleCheck(
                        device=device.name,
                        method=trial.method,
                        sample=subject.manifest.method(trial.method).label(trial.index),
                        index=trial.index,
                        status=judgement.status,
                        detail=judgement.detail,
                    )
                )
        notes.extend(subject.model.engine_notes(engines))
        return describe(device, reply.started), rows

    outcomes, failures = on_each(devices, check)
    results = [row for _, rows in outcomes for row in rows]
    return Verification(
        model=subject.model.path,
        ok=not failures and all(result.ok for result in results),
        complete=not failures and all(result.status == "ok" for result in results),
        machines=[machine for machine, _ in outcomes],
        failures=failures,
        results=results,
        notes=notes,
    )
