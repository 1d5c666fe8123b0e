"""The executor that hands a job to a worker on some device, so that a crash cannot reach us."""

import contextlib
import signal
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from msgspec import structs

from inflaters.errors import DeviceError, Error, ModelError
from mobile_runtime.host.connection import Connection
from mobile_runtime.host.devices.base import Device, Launch
from mobile_runtime.host.devices.local import Local
from mobile_runtime.host.executors import Reply
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.host.replies import checked_reply, garbled
from mobile_runtime.host.sessions import Session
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
        device = self.device
        for subject in job.subjects:
            methods = list(
                dict.fromkeys(x.called for own in subject.scenarios(job) for x in own.calls)
            )
            for model in (subject.model, subject.source):
                model.check_callable(methods, device.name, native=device.native)
        launch = self._prepare(job)
        request = job.request(launch.paths)
        with tempfile.TemporaryFile() as data:
            with _Worker(device, job, launch, request, data.write) as worker:
                events = list(self._events(worker, job.subjects[0]))
            yield checked_reply(request, events, data, job.subjects[0])

    @contextlib.contextmanager
    def session(self, job: Job) -> Iterator[Session]:
        """Keep the job's one model loaded, for calls with our arguments. It needs no samples."""
        (subject,), device = job.subjects, self.device
        model = subject.model
        job = replace(job, subjects=(replace(subject, source=model, keys=()),), timing=None)
        model.check_callable([], device.name, native=device.native)
        launch = self._prepare(job)
        request = structs.replace(job.request(launch.paths), session=True)
        outputs: list[bytes] = []
        with _Worker(device, job, launch, request, outputs.append) as worker:
            yield Session(model, device, worker, outputs)

    def _prepare(self, job: Job) -> Launch:
        """Send the job's files, and return how to start its worker. Timing needs a new Python."""
        self.progress(f"Starting {self.device.name}")
        launch = self.device.prepare(job.files())
        template = () if job.timing or self.wrapper else launch.template
        return replace(launch, command=[*self.wrapper, *launch.command], template=template)

    def _events(self, worker: "_Worker", subject: Subject) -> Iterator[protocol.Event]:
        place = "loading"
        while event := worker.receive(place):
            if isinstance(event, protocol.Began):
                if event.scenario >= len(subject.keys):
                    raise garbled("it began a sample that was not asked for")
                place = subject.manifest.place(subject.keys[event.scenario])
                self.progress(f"{place} on {self.device.name}")
            yield event


class _Worker(contextlib.AbstractContextManager["_Worker"]):
    """A connection whose failures are raised as errors that name the model and the place."""

    def __init__(
        self,
        device: Device,
        job: Job,
        launch: Launch,
        request: protocol.Request,
        store: Callable[[bytes], object],
    ) -> None:
        self._device, self._job, self._launch = device, job, launch
        self.name = job.name or " or ".join(dict.fromkeys(x.model.path for x in job.subjects))
        self.name += "" if device.name == "local" else f" on {device.name}"
        with contextlib.ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._connection = stack.enter_context(Connection(launch, request, store, self._log))
            self._cleanup = stack.pop_all()
        self._events = self._connection.events(job.timeout)
        self._may_end, self._session = False, request.session

    def __exit__(self, *details: object) -> None:
        self._cleanup.close()

    def send(self, call: protocol.HostCall) -> None:
        self._connection.send(call)

    def receive(self, place: str) -> protocol.Event | None:
        job, name = self._job, self.name
        event = next(self._events, None)
        if isinstance(event, protocol.Failed):
            raise _failure(event, job, name, place, self._launch)
        if event:
            self._may_end = not self._session
            return event
        status = self._connection.status()
        if status == 0 and self._may_end:
            return None
        self._connection.__exit__()  # a model that hangs would slow the device's answer
        self._device.check_connection()
        if status is None:
            raise ModelError(
                f"{name} did not return from {place} within {job.timeout:g} s. "
                "If it is only slow, raise --timeout."
            )
        if status < 0:
            raise _failure(protocol.Failed("", signal=-status), job, name, place, self._launch)
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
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
    if reason == "SIGSEGV" and any(x.model.format.read_only for x in job.subjects):
        hint = (
            "torch loads a flatbuffer read-only, so it crashes if it writes to its own tensors, as "
            "batch norm does in training mode. Call eval() first, or save it with bundler.save."
        )
    return CrashError(f"{name} crashed in {place} ({reason}). {hint}")
