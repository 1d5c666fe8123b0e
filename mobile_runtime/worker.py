"""The process that runs a model, so that a crash in it cannot take the caller down.

Usage: python -m mobile_runtime.worker FOLDER, where FOLDER holds the job (see `protocol`).
"""

import functools
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch

from inflaters.errors import Error
from mobile_runtime import machine, protocol
from mobile_runtime.engines import Arguments, Engine, fits_lite, quantized_engine
from mobile_runtime.leaves import input_reports, output_leaves
from mobile_runtime.protocol import InputReport, Job, OutputReport, Task, Timing
from mobile_runtime.torch_errors import TorchFailure, cause, quiet_torch

T = TypeVar("T")
_MIN_RUNS, _MAX_RUNS, _REGENERATIONS = 10, 10_000, 5
_LITE_TYPE_ERRORS = ("cannot infer type", "Expected a value of type")


class _NeedsFullEngineError(Exception):
    """The lite binding cannot pass a sample's arguments; see `fits_lite`."""


def _timed(call: Callable[[], T]) -> tuple[T, int]:
    start = time.perf_counter_ns()
    result = call()
    return result, time.perf_counter_ns() - start


class Worker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.job = msgspec.json.decode((folder / protocol.JOB_FILE).read_bytes(), type=Job)
        self._engines: dict[bool, Engine] = {}
        self._inputs: list[InputReport] | None = None

    def say(self, event: protocol.Event) -> None:
        with (self._folder / protocol.EVENTS_FILE).open("ab") as file:
            file.write(msgspec.json.encode(event) + b"\n")

    def work(self) -> None:
        with quantized_engine(self.job.quantized_engine) as engine, torch.no_grad(), quiet_torch():
            threads = self.job.threads or torch.get_num_threads()
            self.say(
                protocol.Started(f"torch {torch.__version__}", machine.cpu_name(), threads, engine)
            )
            torch.set_num_threads(1)  # a thread pool would not survive a fork
            for task, index in list(self._samples()):
                self.say(protocol.Began(task.method, index))
                if self.job.timing:
                    self._engines.clear()
                    _in_child(functools.partial(self._handle, task, index, threads))
                else:
                    self._handle(task, index, threads)

    def _engine(self, lite: bool) -> Engine:
        if lite not in self._engines:
            self._engines[lite] = Engine(self.job.model, lite=lite)
        return self._engines[lite]

    def _samples(self) -> Iterator[tuple[Task, int]]:
        tasks = self.job.tasks
        if tasks is None:
            tasks = [Task(name, None, True) for name in self._engine(self.job.lite).info()]
        for task in tasks:
            indices = task.indices
            if indices is None:
                indices = list(range(self._engine(self.job.lite).count(task.method)))
            yield from ((task, index) for index in indices)

    def _handle(self, task: Task, index: int, threads: int) -> None:
        torch.set_num_threads(threads)
        step = functools.partial(self._time, self.job.timing) if self.job.timing else self._run
        self._inputs = None
        try:
            try:
                self.say(step(task.method, index, self.job.lite))
            except _NeedsFullEngineError:
                self.say(step(task.method, index, False))
        except Error as error:
            self.say(protocol.Failed(str(error)))
            os._exit(1)
        except TorchFailure as error:
            self.say(protocol.Raised(task.method, index, cause(error), self._inputs))
        if task.stateful:  # every sample starts from the state that the file was saved in
            self._engines.clear()

    def _first_call(self, engine: Engine, method: str, arguments: Arguments) -> tuple[Any, int]:
        if engine.name == "lite" and not fits_lite(arguments):
            raise _NeedsFullEngineError
        try:
            return _timed(engine.bind(method, arguments))
        except RuntimeError as error:
            if engine.name == "lite" and any(words in str(error) for words in _LITE_TYPE_ERRORS):
                raise _NeedsFullEngineError from error
            raise

    def _run(self, method: str, index: int, lite: bool) -> protocol.Ran:
        engine = self._engine(lite)
        arguments = engine.inputs(method, index)
        self._inputs = input_reports(arguments)
        output, _ = self._first_call(engine, method, arguments)
        reports = []
        with (self._folder / protocol.TENSORS_FILE).open("ab") as file:
            for leaf in output_leaves(output):
                stored_as = None if leaf.values is None else leaf.values.dtype.name
                reports.append(
                    OutputReport(leaf.path, leaf.dtype, leaf.shape, stored_as, file.tell())
                )
                file.write(b"" if leaf.values is None else leaf.values.tobytes())
        return protocol.Ran(method, index, engine.name, self._inputs, reports)

    def _time(self, timing: Timing, method: str, index: int, lite: bool) -> protocol.Timed:
        baseline = machine.own_memory()
        engine, load = _timed(lambda: Engine(self.job.model, lite=lite))
        regenerate = functools.partial(engine.inputs, method, index)
        arguments = regenerate()
        self._inputs = input_reports(arguments)
        machine.reset_peak_memory()
        _, first = self._first_call(engine, method, arguments)
        spoils_inputs = input_reports(arguments) != self._inputs

        call, times = engine.bind(method, arguments), list[int]()
        gc.disable()
        deadline = heartbeat = 0.0
        while len(times) < timing.warmup + (timing.runs or _MAX_RUNS):
            now = time.monotonic()
            if len(times) == timing.warmup:
                deadline = now + timing.seconds
            if not timing.runs and len(times) >= timing.warmup + _MIN_RUNS and now > deadline:
                break
            if now > heartbeat:
                self.say(protocol.Began(method, index))
                heartbeat = now + 0.5
            if spoils_inputs:
                call = engine.bind(method, regenerate())
            times.append(_timed(call)[1])
        gc.enable()
        peak = machine.own_memory(peak=True)
        return protocol.Timed(
            method,
            index,
            engine.name,
            load,
            [_timed(regenerate)[1] for _ in range(_REGENERATIONS)],
            first,
            times[timing.warmup :],
            None if peak is None or baseline is None else max(peak - baseline, 0),
        )


def _in_child(step: Callable[[], None]) -> None:
    """Give `step` a process in which no model has run, without paying to import torch again."""
    if sys.platform != "linux":
        step()
        return
    child = os.fork()
    if child == 0:
        try:
            step()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:  # end the same way, so that the host can name the signal
        signal.raise_signal(-status)
    if status:
        os._exit(1)


def main(folder: str) -> None:
    worker = Worker(Path(folder))
    try:
        worker.work()
    except Error as error:
        worker.say(protocol.Failed(str(error)))
    except TorchFailure as error:
        worker.say(protocol.Failed(f"The samples of {worker.job.model} failed: {cause(error)}."))
    os._exit(0)  # tearing torch down takes a third of a second


if __name__ == "__main__":
    main(sys.argv[1])
