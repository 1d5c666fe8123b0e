"""The executor that hands a job to a worker on some device, so that a crash cannot reach us."""

import contextlib
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO

from inflaters.errors import DeviceError, Error, ModelError
from mobile_runtime.host.connection import Connection
from mobile_runtime.host.devices.base import Device, Launch
from mobile_runtime.host.devices.local import Local
from mobile_runtime.host.executors import Reply
from mobile_runtime.host.jobs import Job
from mobile_runtime.host.replies import checked_reply, garbled
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.torch_messages import cause
from mobile_runtime.wire import protocol

_POSIX_SIGNALS = {6: "SIGABRT", 9: "SIGKILL"}  # as devices number them, and Windows does not


class CrashError(ModelError):
    """A signal ended the process in which the model ran."""


class UncountedError(DeviceError):
    """The counter of instructions does not work on the device."""


@dataclass(frozen=True)
class OnDevice:
    progress: Progress = silent
    device: Device = field(default_factory=Local)
    wrapper: tuple[str, ...] = field(default=(), kw_only=True)  # a command to run the worker under

    @contextlib.contextmanager
    def run(self, job: Job) -> Iterator[Reply]:
        device, files = self.device, job.files()
        for subject in job.subjects:
            steps = (key for own in subject.keys for key, _ in subject.manifest.steps(own))
            methods = list(dict.fromkeys(name for name, _ in (*subject.keys, *steps)))
            for model in (subject.model, subject.source):
                model.check_callable(methods, device.name, native=device.native)
        self.progress(f"Starting {device.name}")
        launch = device.prepare(files)
        launch = replace(launch, command=[*self.wrapper, *launch.command])
        request = job.request(launch.paths)
        with tempfile.TemporaryFile() as data:
            events = self._events(job, launch, request, data)
            yield checked_reply(request, events, data, job.subjects[0])

    def _events(
        self, job: Job, launch: Launch, request: protocol.Request, data: IO[bytes]
    ) -> list[protocol.Event]:
        """Run the worker to its end. The bytes of its outputs go to `data`."""
        device, subject = self.device, job.subjects[0]
        name = job.name or " or ".join(dict.fromkeys(x.model.path for x in job.subjects))
        name += "" if device.name == "local" else f" on {device.name}"
        events, place = [], "loading"
        with tempfile.TemporaryFile() as log:
            with Connection(launch, request, data, log) as worker:
                for event in worker.events(job.timeout):
                    events.append(event)
                    if isinstance(event, protocol.Failed):
                        raise _failure(event, job, name, place, launch)
                    if isinstance(event, protocol.Began):
                        if event.scenario >= len(subject.keys):
                            raise garbled("it began a sample that was not asked for")
                        place = subject.manifest.place(subject.keys[event.scenario])
                        self.progress(f"{place} on {device.name}")
                status = worker.status()
            if status == 0 and events:
                return events
            device.check_connection()
            if status is None:
                raise ModelError(
                    f"{name} did not return from {place} within {job.timeout:g} s. "
                    "If it is only slow, raise --timeout."
                )
            if status < 0:
                raise _failure(protocol.Failed("", signal=-status), job, name, place, launch)
            log.seek(0)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise DeviceError(
            f"The worker for {name} ended in {place}, with status {status} ({last}). "
            "Check the connection, and that the runner was built for this device."
        )


def _failure(event: protocol.Failed, job: Job, name: str, place: str, launch: Launch) -> Error:
    if event.uncounted:
        return UncountedError(cause(event.message))
    for path, model in job.models.items():
        if event.loading == launch.paths[path]:
            return model.load_error(name if len(launch.paths) == 1 else path, event.message)
    if not event.signal:
        return ModelError(f"Cannot run {name}: {cause(event.message)}.")
    names = {known.value: known.name for known in signal.Signals} | _POSIX_SIGNALS
    reason = names.get(event.signal, "a signal")
    hint = "It probably ran out of memory." if reason == "SIGKILL" else "Check its operators."
    return CrashError(f"{name} crashed in {place} ({reason}). {hint}")
