"""Hands a job to a worker process, and collects what it says."""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from inflaters.errors import InvalidValueError, ModelError, NotFoundError
from mobile_runtime import protocol
from mobile_runtime.bundles import BundleFile, find_bundle, no_samples, sample_index
from mobile_runtime.containers import open_container
from mobile_runtime.files import PathLike
from mobile_runtime.leaves import Leaf
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.protocol import Event, Job, ModelFile, OutputReport, Task
from mobile_runtime.torch_errors import UnsupportedModelError
from mobile_runtime.traits import signatures
from mobile_runtime.trials import Trial

_LOOSE = re.compile(r"Union\[|(List|Dict)\[.*\b(Optional|Any|number)\b")


@dataclass(frozen=True)
class Reply:
    started: protocol.Started
    events: list[Event]
    folder: Path

    def trials(self) -> Iterator[Trial]:
        for ran in self.events:
            if isinstance(ran, protocol.Ran):
                leaves = list(map(self._leaf, ran.outputs))
                yield Trial(
                    ran.method, ran.index, ran.engine, ran.inputs, leaves, ran.chance, ran.error
                )

    def _leaf(self, report: OutputReport) -> Leaf:
        if report.stored_as is None:
            return Leaf(report.path, report.dtype, None)
        file, count = self.folder / protocol.TENSORS_FILE, math.prod(report.shape)
        values = np.fromfile(file, report.stored_as, count, offset=report.offset)
        return Leaf(report.path, report.dtype, values.reshape(report.shape))


def model_file(path: PathLike) -> ModelFile:
    with open_container(path) as container:
        loose = [
            signature.name
            for signature in signatures(container)
            if any(_LOOSE.search(parameter.annotation) for parameter in signature.parameters)
        ]
        return ModelFile(os.fspath(path), container.format != "torchscript", tuple(loose))


def plan(
    path: PathLike,
    samples: PathLike | None,
    method: str | None,
    sample: int | str | None,
    libraries: Sequence[PathLike],
) -> tuple[BundleFile, Job]:
    """The job for the options that `verify` and `benchmark` share."""
    model, bundle = model_file(path), find_bundle(path if samples is None else samples)
    if samples is None and bundle.manifest.companion:
        raise InvalidValueError(
            f"{bundle.path} is a companion file, which holds only samples. "
            f"Name the model, and pass --samples {bundle.path}."
        )
    if isinstance(libraries, str | os.PathLike):
        libraries = [libraries]
    return bundle, Job(
        model,
        model if samples is None else model_file(samples),
        select(bundle, method, sample),
        bundle.manifest.quantized_engine,
        tuple(os.fspath(library) for library in libraries),
    )


def select(bundle: BundleFile, method: str | None, sample: int | str | None) -> list[Task] | None:
    """The tasks for a user's choice of method and sample."""
    if not bundle.manifest.methods:  # freezing upstream's bundle leaves only its accessors
        if method is None and sample is None:
            return None
        raise no_samples(bundle.path)
    tasks, refusals = [], []
    for chosen in bundle.manifest.methods if method is None else [bundle.method(method)]:
        count = bundle.upstream_counts.get(chosen.name, len(chosen.samples))
        indices = list(range(count)) or None
        try:
            if sample is not None:
                indices = [sample_index(chosen, count or sys.maxsize, sample)]
            tasks.append(Task(chosen.name, indices, chosen.stateful))
        except NotFoundError as refusal:
            refusals.append(refusal)
    if not tasks:
        raise refusals[0]
    return tasks


@contextlib.contextmanager
def run_job(manifest: Manifest, job: Job, name: str, timeout: float) -> Iterator[Reply]:
    """`name` is what messages call the model. `timeout` is for each step, not the whole job."""
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise InvalidValueError(f"timeout must be more than 0 seconds, but is {timeout!r}.")
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as scratch:
        folder = Path(scratch)
        (folder / protocol.JOB_FILE).write_bytes(msgspec.json.encode(job))
        (folder / protocol.EVENTS_FILE).touch()
        status = _supervise(folder, timeout)
        lines = (folder / protocol.EVENTS_FILE).read_bytes().split(b"\n")[:-1]
        events: list[Event] = [msgspec.json.decode(line, type=Event) for line in lines]
        for event in events:
            if isinstance(event, protocol.Failed):
                raise (UnsupportedModelError if event.unsupported else ModelError)(event.message)
        if status != 0 or not isinstance(events[0], protocol.Started):
            raise ModelError(_what_happened(name, manifest, events, status, timeout, folder))
        if len(events) == 1:
            raise no_samples(job.samples.path)
        yield Reply(events[0], events, folder)


def _supervise(folder: Path, timeout: float) -> int | None:
    """The worker's exit status, or None if it fell silent."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mobile_runtime.worker", folder],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        )
    try:
        heard, deadline = 0, time.monotonic() + max(timeout, 120)  # importing torch can be slow
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.25)
            size = (folder / protocol.EVENTS_FILE).stat().st_size
            if size > heard:
                heard, deadline = size, time.monotonic() + timeout + 0.5
        return None
    finally:
        if process.poll() is None:
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()


def _what_happened(
    name: str,
    manifest: Manifest,
    events: list[Event],
    status: int | None,
    timeout: float,
    folder: Path,
) -> str:
    steps = [event for event in events if isinstance(event, protocol.Began)]
    place = manifest.method(steps[-1].method).place(steps[-1].index) if steps else "loading"
    if status is None:
        return (
            f"{name} did not return from {place} within {timeout:g} s. "
            "If it is only slow, raise --timeout."
        )
    if status < 0:
        reason = signal.Signals(-status).name
        hint = "It probably ran out of memory." if reason == "SIGKILL" else "Check its operators."
        return f"{name} crashed in {place} ({reason}). {hint}"
    last_words = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
    return f"{name} ended its process in {place}, with status {status}. {last_words}".strip()
