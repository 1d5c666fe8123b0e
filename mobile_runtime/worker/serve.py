"""The process that runs a model, so that a crash in it cannot take the caller down.

It serves one job from stdin: see `protocol`.
"""

import functools
import os
import random
import signal
import sys
import threading
from collections.abc import Callable

import msgspec
import torch

from inflaters.errors import Error, InvalidValueError
from mobile_runtime.formats.load_errors import LoadError
from mobile_runtime.support.torch_errors import cause, quiet_torch, torch_errors
from mobile_runtime.wire import protocol
from mobile_runtime.wire.protocol import Job, OutputReport, Task, Timing
from mobile_runtime.wire.trials import Trial
from mobile_runtime.worker import memory, stopwatch
from mobile_runtime.worker.driver import Runner
from mobile_runtime.worker.engines import Source, executorch
from mobile_runtime.worker.engines.torchscript import load_libraries, quantized_engine


class Worker:
    def __init__(self) -> None:
        self._channel = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # models may print
        self._job = job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
        self._runners = [
            Runner(_source(subject.model), _source(subject.samples)) for subject in job.subjects
        ]
        self._counterparts = job.counterparts()
        threading.Thread(target=_end_with_the_host, daemon=True).start()

    def _say(self, event: protocol.Event, *data: bytes) -> None:
        self._channel.writelines([msgspec.json.encode(event), b"\n", *data])
        self._channel.flush()

    def _began(self, task: Task, index: int) -> None:
        if hasattr(signal, "alarm"):  # a model that hangs holds the GIL, so no thread could end it
            signal.alarm(int(self._job.timeout) + 10)
        self._say(protocol.Began(task.method, index))

    def attempt(self, step: Callable[[], None]) -> None:
        """Ends the process. Whatever goes wrong in `step` reaches the host as a message."""
        try:
            step()
            os._exit(0)  # tearing torch down takes a third of a second
        except LoadError as error:
            self._say(protocol.Failed(str(error.__cause__), loading=error.name))
        except torch_errors() as error:
            self._say(protocol.Failed(str(error) if isinstance(error, Error) else cause(error)))
        finally:
            os._exit(1)

    def work(self) -> None:
        job = self._job
        load_libraries(job.libraries)
        _pin(job.cpus)
        with quantized_engine(job.quantized_engine) as engine, torch.no_grad(), quiet_torch():
            runtimes = dict.fromkeys(
                executorch.runtime()
                if file.engine == "executorch"
                else f"torch {torch.__version__}"
                for file in job.files
            )
            on_torch = job.files[0].engine != "executorch"
            self._say(protocol.Started(" and ".join(runtimes), engine if on_torch else ""))
            if job.timing is None:
                for task, index in list(self._runners[0].calls(job.tasks)):
                    self._began(task, index)
                    self._ran(self._runners[0].run(task, index))
                return
            torch.set_num_threads(1)  # a thread pool would not survive a fork
            calls = list(self._runners[0].calls(job.tasks))
            self._runners[0].unload()
            for process in range(job.timing.processes):
                for task, index in calls:
                    self._in_child(functools.partial(self._time, task, index, job.timing, process))

    def _time(self, task: Task, index: int, timing: Timing, process: int) -> None:
        heartbeat = functools.partial(self._began, task, index)
        heartbeat()
        memory.keep_freed_memory()
        torch.set_num_threads(self._job.threads or 1)
        if any(file.engine == "executorch" for file in self._job.files):
            executorch.set_threads(self._job.threads or 1)
        order = -1 if process % 2 else 1
        # Where a model lies in memory moves its time, so that varies between processes.
        subjects, padding = [], []
        try:
            indices = index, self._counterparts.get((task.method, index), index)
            for runner, own in list(zip(self._runners, indices, strict=False))[::order]:
                padding.append(bytearray(random.SystemRandom().randrange(65536)))
                subjects.append(runner.ready(task.method, own))
            measured = stopwatch.measure(
                subjects, timing, heartbeat, timing.profile and not process
            )
        except Error:
            raise
        except torch_errors() as error:
            self._ran(Trial(task.method, index, "", None, [], error=cause(error)))
        else:
            self._say(protocol.Timed(task.method, index, measured[::order]))

    def _ran(self, trial: Trial) -> None:
        reports, data, size = [], [], 0
        for leaf in trial.leaves:
            kind = None if leaf.values is None else leaf.values.dtype.name
            reports.append(OutputReport(leaf.keys, leaf.dtype, leaf.shape, kind, size))
            data.append(b"" if leaf.values is None else leaf.values.tobytes())
            size += len(data[-1])
        facts = trial.method, trial.index, trial.engine, trial.inputs
        self._say(protocol.Ran(*facts, reports, trial.randomness, trial.error, size), *data)

    def _in_child(self, step: Callable[[], None]) -> None:
        """Give `step` a process in which no model has run, without importing torch again."""
        if sys.platform != "linux":
            step()
            return
        child = os.fork()
        if child == 0:
            self.attempt(step)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            self._say(protocol.Failed("", signal=-status))
        if status:
            os._exit(1)


def _source(file: protocol.ModelFile) -> Source:
    return Source(file.path, file.engine, file.uncallable + file.loosely_typed, file.data)


def _end_with_the_host() -> None:
    while os.read(0, 1):
        pass
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # with any child
    os._exit(1)


def _pin(cpus: tuple[int, ...]) -> None:
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
    except (AttributeError, OSError) as error:
        raise InvalidValueError(
            "the device has no such CPU, or cannot pin; check --cpus"
        ) from error


if __name__ == "__main__":
    worker = Worker()
    worker.attempt(worker.work)
