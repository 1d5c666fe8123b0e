"""The process that runs a model, so that a crash in it cannot take the caller down.

Usage: python -m mobile_runtime.worker FOLDER, where FOLDER holds the job (see `protocol`).
"""

import functools
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
from msgspec.structs import astuple

from inflaters.errors import Error
from mobile_runtime import machine, protocol
from mobile_runtime.engines import load_libraries, quantized_engine
from mobile_runtime.protocol import Job, OutputReport, Task
from mobile_runtime.runner import Runner, Source
from mobile_runtime.torch_errors import TorchFailure, UnsupportedModelError, cause, quiet_torch
from mobile_runtime.trials import Trial


class Worker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._job = job = msgspec.json.decode((folder / protocol.JOB_FILE).read_bytes(), type=Job)
        self._runner = Runner(*(Source(*astuple(file)) for file in (job.model, job.samples)))
        self._threads = job.threads or torch.get_num_threads()

    def say(self, event: protocol.Event) -> None:
        with (self._folder / protocol.EVENTS_FILE).open("ab") as file:
            file.write(msgspec.json.encode(event) + b"\n")

    def attempt(self, step: Callable[[], None]) -> None:
        """Whatever goes wrong in `step` reaches the host as a message."""
        try:
            step()
            return
        except Error as error:
            self.say(protocol.Failed(str(error), isinstance(error, UnsupportedModelError)))
        except TorchFailure as error:
            self.say(protocol.Failed(f"Running {self._job.model.path} failed: {cause(error)}."))
        os._exit(1)

    def work(self) -> None:
        job = self._job
        load_libraries(job.libraries)
        with quantized_engine(job.quantized_engine) as engine, torch.no_grad(), quiet_torch():
            runtime = f"torch {torch.__version__}"
            self.say(protocol.Started(runtime, machine.cpu_name(), self._threads, engine))
            torch.set_num_threads(1)  # a thread pool would not survive a fork
            for task, index in list(self._runner.calls(job.tasks)):
                self.say(protocol.Began(task.method, index))
                step = functools.partial(self._handle, task, index)
                if job.timing:
                    self._runner.unload()
                    _in_child(functools.partial(self.attempt, step))
                else:
                    step()

    def _handle(self, task: Task, index: int) -> None:
        torch.set_num_threads(self._threads)
        if self._job.timing:
            heartbeat = functools.partial(self.say, protocol.Began(task.method, index))
            result = self._runner.time(task, index, self._job.timing, heartbeat)
        else:
            result = self._runner.run(task, index)
        self.say(self._ran(result) if isinstance(result, Trial) else result)

    def _ran(self, trial: Trial) -> protocol.Ran:
        reports = []
        with (self._folder / protocol.TENSORS_FILE).open("ab") as file:
            for leaf in trial.leaves:
                kind = None if leaf.values is None else leaf.values.dtype.name
                reports.append(OutputReport(leaf.path, leaf.dtype, leaf.shape, kind, file.tell()))
                file.write(b"" if leaf.values is None else leaf.values.tobytes())
        return protocol.Ran(
            trial.method,
            trial.index,
            trial.engine,
            trial.inputs,
            reports,
            trial.chance,
            trial.error,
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
    worker.attempt(worker.work)
    os._exit(0)  # tearing torch down takes a third of a second


if __name__ == "__main__":
    main(sys.argv[1])
