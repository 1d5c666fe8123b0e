"""Hands a job to a worker on some device, and collects what it says."""

import contextlib
import signal
import tempfile
from collections.abc import Iterator

from msgspec.structs import replace

from inflaters.errors import DeviceError, Error, InvalidValueError, ModelError
from mobile_runtime.formats.bundles import no_samples
from mobile_runtime.formats.executorch.plans import Plan
from mobile_runtime.formats.load_errors import load_failure
from mobile_runtime.host.connection import Connection
from mobile_runtime.host.devices.base import Device, Launch
from mobile_runtime.host.jobs import plans_of
from mobile_runtime.host.replies import Reply, check_answers
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.support.extras import require_executorch
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.torch_errors import cause
from mobile_runtime.wire import protocol
from mobile_runtime.wire.protocol import Job, Subject


@contextlib.contextmanager
def run_job(
    device: Device,
    job: Job,
    manifest: Manifest,
    progress: Progress = silent,
    name: str | None = None,
) -> Iterator[Reply]:
    """`name` is what messages call the model, if not by its path."""
    plans = [plans_of(subject.model) for subject in job.subjects]
    if device.native:
        _check_fits_runner(device, job)
    elif any(file.engine == "executorch" for file in job.files):
        _check_fits_binding(job, plans)
    progress(f"Starting {device.name}")
    files = [path for file in job.files for path in (file.path, *file.data)]
    launch = device.prepare(list(dict.fromkeys([*files, *job.libraries])))
    name = name or " or ".join(dict.fromkeys(subject.model.path for subject in job.subjects))
    name += "" if device.name == "local" else f" on {device.name}"
    with tempfile.TemporaryFile() as data, tempfile.TemporaryFile() as log:
        reply, place = Reply(data, plans[0]), "loading"
        with Connection(launch, _as_seen_there(job, launch), data, log) as worker:
            for event in worker.events(job.timeout):
                reply.events.append(event)
                if isinstance(event, protocol.Failed):
                    raise _failure(event, name, place, launch)
                if isinstance(event, protocol.Began):
                    place = manifest.method(event.method).place(event.index)
                    progress(f"{place} on {device.name}")
            status = worker.status()
        if status is None:
            device.check_connection()
            raise ModelError(
                f"{name} did not return from {place} within {job.timeout:g} s. "
                "If it is only slow, raise --timeout."
            )
        if status or not reply.events:
            device.check_connection()
            if status < 0:
                raise _failure(protocol.Failed("", signal=-status), name, place, launch)
            log.seek(0)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DeviceError(
                f"The worker for {name} ended in {place}, with status {status} ({last}). "
                "Check the connection, and that the runner was built for this device."
            )
        check_answers(job, reply.events)
        if len(reply.events) == 1:
            raise no_samples(job.subjects[0].samples.path)
        yield reply


def _check_fits_runner(device: Device, job: Job) -> None:
    for file in job.files:
        if file.engine == "jit":
            raise InvalidValueError(
                f"{device.name} runs the lite interpreter, and {file.path} is full TorchScript. "
                "Write it as a .ptl, with `model-bundler add` or bundler.save."
            )
        for task in job.tasks or ():
            if task.method in file.uncallable:
                raise InvalidValueError(
                    f"The lite interpreter on {device.name} cannot call {task.method}, which takes "
                    "a NamedTuple or a Union. Give it plain types, or choose another with --method."
                )


def _check_fits_binding(job: Job, subjects: list[dict[str, Plan]]) -> None:
    require_executorch("Running a .pte")
    for plans in subjects:
        for task in job.tasks or ():
            if task.method in plans and plans[task.method].echoes:
                raise InvalidValueError(
                    f"{task.method} returns or changes an input that has no planned memory, and "
                    "ExecuTorch's Python binding then reads zeros. Add samples with --expect none, "
                    "and use --device native, with --record at first."
                )


def _as_seen_there(job: Job, launch: Launch) -> Job:
    def there(file: protocol.ModelFile) -> protocol.ModelFile:
        data = tuple(launch.paths[path] for path in file.data)
        return replace(file, path=launch.paths[file.path], data=data)

    subjects = (Subject(there(subject.model), there(subject.samples)) for subject in job.subjects)
    libraries = tuple(launch.paths[library] for library in job.libraries)
    return replace(job, subjects=tuple(subjects), libraries=libraries)


def _failure(event: protocol.Failed, name: str, place: str, launch: Launch) -> Error:
    if event.loading:
        ours = next((a for a, b in launch.paths.items() if b == event.loading), event.loading)
        return load_failure(name if len(launch.paths) == 1 else ours, event.message, ours)
    if not event.signal:
        return ModelError(f"Cannot run {name}: {cause(event.message)}.")
    reason = next((known.name for known in signal.Signals if known == event.signal), "a signal")
    hint = "It probably ran out of memory." if reason == "SIGKILL" else "Check its operators."
    return ModelError(f"{name} crashed in {place} ({reason}). {hint}")
