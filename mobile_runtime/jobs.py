"""Hands a job to a worker on some device, and collects what it says."""

import collections
import contextlib
import math
import os
import queue
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO

import msgspec
import numpy as np
from msgspec.structs import replace

from inflaters.errors import DeviceError, Error, InvalidValueError, ModelError
from mobile_runtime import protocol
from mobile_runtime.bundles import no_samples
from mobile_runtime.containers.plans import Plan
from mobile_runtime.devices.base import Device, Launch
from mobile_runtime.extras import require_executorch
from mobile_runtime.leaves import Leaf
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.planning import plans_of
from mobile_runtime.protocol import Event, Job, OutputReport, Subject
from mobile_runtime.slots import nested
from mobile_runtime.steps import Step, silent
from mobile_runtime.torch_errors import cause, load_failure
from mobile_runtime.trials import Trial

_START_PATIENCE = 120.0  # seconds: importing torch can be slow
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


@dataclass
class Reply:
    data: IO[bytes]  # the outputs of every `Ran`, one after another
    plans: Mapping[str, Plan]  # of a .pte, whose worker knows only flat lists
    events: list[Event] = field(default_factory=list)

    @property
    def started(self) -> protocol.Started:
        return next(event for event in self.events if isinstance(event, protocol.Started))

    def trials(self) -> Iterator[Trial]:
        self.data.seek(0)
        for ran in self.events:
            if isinstance(ran, protocol.Ran):
                data = self.data.read(ran.data_bytes)
                leaves = [_leaf(report, data) for report in ran.outputs]
                error = ran.error and cause(ran.error)
                facts = ran.method, ran.index, ran.engine, ran.inputs
                trial = Trial(*facts, leaves, ran.chance, error)
                yield nested(self.plans[ran.method], trial) if ran.method in self.plans else trial


def _leaf(report: OutputReport, data: bytes) -> Leaf:
    if report.stored_as is None:
        return Leaf(report.keys, report.dtype, None)
    try:
        values = np.frombuffer(data, report.stored_as, math.prod(report.shape), report.offset)
        return Leaf(report.keys, report.dtype, values.reshape(report.shape))
    except (ValueError, OverflowError) as error:
        raise _garbled("an output is cut short") from error


def _garbled(how: str) -> DeviceError:
    return DeviceError(
        f"The runner's reply is not understood: {how}. "
        "Check the connection, or build the runner again."
    )


def _check_answers(job: Job, events: list[Event]) -> None:
    """A sample that a reply left out must not count as passed."""
    if not isinstance(events[0], protocol.Started):
        raise _garbled("its start is missing")
    answers = [event for event in events if isinstance(event, protocol.Ran | protocol.Timed)]
    for answer in answers:
        timed = isinstance(answer, protocol.Timed)
        rounds = (
            [len(one.times_ns) for one in answer.subjects]
            if isinstance(answer, protocol.Timed)
            else [0]
        )
        if timed and (not job.timing or len(rounds) != len(job.subjects) or len(set(rounds)) != 1):
            raise _garbled("it has times that were not asked for")
    counts = collections.Counter((answer.method, answer.index) for answer in answers)
    asked = collections.Counter(
        (task.method, index) for task in job.tasks or () for index in task.indices or ()
    )
    open_ended = {task.method for task in job.tasks or () if task.indices is None}
    times = job.timing.processes if job.timing else 1
    for method, index in {*asked, *counts} if job.tasks else ():
        if method not in open_ended and counts[method, index] != times * asked[method, index]:
            raise _garbled(f"it has {counts[method, index]} answers for {method}[{index}]")


@contextlib.contextmanager
def run_job(
    device: Device, job: Job, manifest: Manifest, step: Step = silent, name: str | None = None
) -> Iterator[Reply]:
    """`name` is what messages call the model, if not by its path."""
    if device.native:
        _check_fits_runner(device, job)
    elif any(file.engine == "executorch" for file in job.files):
        _check_fits_binding(job)
    step(f"Starting {device.name}")
    files = [path for file in job.files for path in (file.path, *file.data)]
    launch = device.prepare(list(dict.fromkeys([*files, *job.libraries])))
    name = name or " or ".join(dict.fromkeys(subject.model.path for subject in job.subjects))
    name += "" if device.name == "local" else f" on {device.name}"
    with tempfile.TemporaryFile() as data, tempfile.TemporaryFile() as log:
        reply, place = Reply(data, plans_of(job.files[0])), "loading"
        with _Worker(launch, _as_seen_there(job, launch), data, log) as worker:
            for event in worker.events(job.timeout):
                reply.events.append(event)
                if isinstance(event, protocol.Failed):
                    raise _failure(event, name, place, launch)
                if isinstance(event, protocol.Began):
                    place = manifest.method(event.method).place(event.index)
                    step(f"{place} on {device.name}")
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
        _check_answers(job, reply.events)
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


def _check_fits_binding(job: Job) -> None:
    require_executorch("Running a .pte")
    for subject in job.subjects:
        plans = plans_of(subject.model)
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


class _Worker(contextlib.AbstractContextManager["_Worker"]):
    """A running worker. Leaving the context ends it, wherever it runs."""

    def __init__(self, launch: Launch, job: Job, data: IO[bytes], log: IO[bytes]) -> None:
        try:
            line = msgspec.json.encode(job) + b"\n"
        except UnicodeEncodeError:
            raise InvalidValueError("A file's name is not valid Unicode. Rename it.") from None
        reading_end, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                launch.command,
                stdin=reading_end,
                stdout=subprocess.PIPE,
                stderr=log,
                env=launch.environment,
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._lifeline)
            raise DeviceError(
                f"Cannot start {launch.command[0]}: {error.strerror}. Build it for this machine."
            ) from error
        finally:
            os.close(reading_end)
        self._queue: queue.SimpleQueue[Event | OSError | None] = queue.SimpleQueue()
        self._silent = False
        self._listener = threading.Thread(target=self._converse, args=(line, data), daemon=True)
        self._listener.start()

    def _converse(self, job: bytes, data: IO[bytes]) -> None:
        with (
            contextlib.suppress(BrokenPipeError),
            open(self._lifeline, "wb", closefd=False) as pipe,
        ):
            pipe.write(job)
        try:
            for line in (output := self._process.stdout) or ():
                if not line.startswith(b'{"type"') or not line.endswith(b"\n"):
                    continue  # a login banner, or the last words of a lost connection
                event = _DECODER.decode(line.decode(errors="replace"))
                if isinstance(event, protocol.Ran) and output:
                    left = event.data_bytes
                    while left and (chunk := output.read(min(left, 1 << 20))):
                        left -= data.write(chunk)
                    if left:
                        break
                self._queue.put(event)
        except (msgspec.DecodeError, RecursionError) as error:
            self._queue.put(
                protocol.Failed(f"its runner is not understood ({error}); build it again")
            )
        except OSError as error:
            self._queue.put(error)
        self._queue.put(None)

    def events(self, timeout: float) -> Iterator[Event]:
        patience = max(timeout, _START_PATIENCE)
        try:
            while event := self._queue.get(timeout=patience):
                if isinstance(event, OSError):
                    raise event
                patience = timeout + 0.5
                yield event
        except queue.Empty:
            self._silent = True

    def status(self) -> int | None:
        """None if the worker fell silent."""
        return None if self._silent else self._process.wait()

    def __exit__(self, *details: object) -> None:
        # On another machine, the worker sees its stdin close and ends itself.
        if self._process.poll() is None and hasattr(os, "killpg"):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._listener.join(5)
        os.close(self._lifeline)
        if self._process.stdout and not self._listener.is_alive():
            self._process.stdout.close()
