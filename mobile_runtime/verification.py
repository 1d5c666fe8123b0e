"""Checks that a file regenerates its inputs and still gives the recorded answers."""

from collections.abc import Sequence

from mobile_runtime import protocol
from mobile_runtime.expectations import mismatch
from mobile_runtime.files import PathLike
from mobile_runtime.jobs import Reply, plan, run_job
from mobile_runtime.limits import DEFAULT_TIMEOUT
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.protocol import Job
from mobile_runtime.results import Machine, SampleCheck, Status, Verification
from mobile_runtime.trials import Trial, input_mismatch


def verify(
    path: PathLike,
    *,
    samples: PathLike | None = None,
    method: str | None = None,
    sample: int | str | None = None,
    load_library: Sequence[PathLike] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Verification:
    """Run a model's samples, or those of the companion file `samples`, and check the answers."""
    bundle, job = plan(path, samples, method, sample, load_library)
    manifest, results = bundle.manifest, []
    with run_job(manifest, job, job.model.path, timeout) as reply:
        for trial in reply.trials():
            status, detail = _judge(manifest, trial, reply.started.quantized_engine)
            results.append(
                SampleCheck(
                    method=trial.method,
                    sample=manifest.method(trial.method).label(trial.index),
                    index=trial.index,
                    status=status,
                    detail=detail,
                )
            )
    return Verification(
        model=job.model.path,
        ok=all(result.ok for result in results),
        complete=all(result.status == "ok" for result in results),
        machine=machine_of(reply),
        results=results,
        notes=engine_notes(job, reply),
    )


def machine_of(reply: Reply) -> Machine:
    started = reply.started
    return Machine(
        device="local", cpu=started.cpu, runtime=started.runtime, threads=started.threads
    )


def engine_notes(job: Job, reply: Reply) -> list[str]:
    moved = dict.fromkeys(
        event.method
        for event in reply.events
        if isinstance(event, protocol.Ran | protocol.Timed)
        and job.model.lite
        and event.engine == "jit"
    )
    return [
        f"{method} ran on the full TorchScript engine, as Python cannot pass its arguments (a "
        "NamedTuple, a Union, or an empty or loosely typed container) to the lite interpreter."
        for method in moved
    ]


def _judge(manifest: Manifest, trial: Trial, engine: str) -> tuple[Status, str]:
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
