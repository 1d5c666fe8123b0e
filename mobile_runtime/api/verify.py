"""Checks that a file regenerates its inputs and still gives the recorded answers."""

from collections.abc import Iterable, Sequence

from mobile_runtime.checks.outputs import mismatch
from mobile_runtime.host.devices import Devices, on_each, parse_devices
from mobile_runtime.host.devices.base import Device, describe
from mobile_runtime.host.executors import run_job
from mobile_runtime.host.jobs import plan
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.wire.protocol import Job, Ran
from mobile_runtime.wire.results import Machine, SampleCheck, SampleTiming, Status, Verification
from mobile_runtime.wire.trials import Trial, input_mismatch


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
    bundle, job = plan(path, samples, method, sample, load_library, timeout)
    manifest, notes = bundle.manifest, list[str]()

    def check(on: Device) -> tuple[Machine, list[SampleCheck]]:
        rows = []
        with run_job(on, job, manifest, progress) as reply:
            for trial in reply.trials():
                status, detail = judge(manifest, trial, reply.started.quantized_engine)
                rows.append(
                    SampleCheck(
                        device=on.name,
                        method=trial.method,
                        sample=manifest.method(trial.method).label(trial.index),
                        index=trial.index,
                        status=status,
                        detail=detail,
                    )
                )
        notes.extend(engine_notes(job, (event for event in reply.events if isinstance(event, Ran))))
        return describe(on, reply.started), rows

    outcomes, failures = on_each(devices, check)
    results = [row for _, rows in outcomes for row in rows]
    return Verification(
        model=job.subjects[0].model.path,
        ok=not failures and all(result.ok for result in results),
        complete=not failures and all(result.status == "ok" for result in results),
        machines=[machine for machine, _ in outcomes],
        failures=failures,
        results=results,
        notes=notes,
    )


def engine_notes(job: Job, rows: Iterable[Ran | SampleTiming]) -> list[str]:
    model = job.subjects[0].model
    never = "the lite interpreter cannot take a NamedTuple or a Union, even on a phone"
    here = "Python cannot pass the lite interpreter an empty or loosely typed list or dict"
    return [
        f"{name} ran on the full TorchScript engine, as "
        f"{never if name in model.uncallable else here}."
        for name in dict.fromkeys(
            row.method for row in rows if model.engine == "lite" and row.engine == "jit"
        )
    ]


def judge(manifest: Manifest, trial: Trial, engine: str) -> tuple[Status, str]:
    method = manifest.method(trial.method)
    if trial.inputs is None:
        return "wrong input", f"regenerating it failed: {trial.error}"
    wrong = None if method.opaque else input_mismatch(method, trial.index, trial.inputs)
    if wrong:
        return "wrong input", wrong
    if trial.error is not None:
        return "error", trial.error
    expectation = None if method.opaque else method.samples[trial.index].expectation
    if expectation is None:
        return "unchecked", "it ran, but the file holds no expected outputs"
    if not expectation.outputs:
        return "unchecked", expectation.reason
    reason, recorded = expectation.reason, manifest.quantized_engine
    other_engine = recorded not in ("", engine)
    if other_engine:
        reason = f"recorded with the quantized engine {recorded}, but run with {engine}"
    wrong = mismatch(expectation.outputs, trial.leaves, values=not other_engine)
    if wrong:
        return "wrong output", wrong
    return ("shapes only", reason) if reason else ("ok", "")
