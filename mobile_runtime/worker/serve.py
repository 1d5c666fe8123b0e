"""The worker's process, which serves one request from stdin. See `wire.protocol`.

A model that hangs holds the GIL, so it takes another process to end it when the host goes away.
That is a watchdog that it forks, unless `template` or `relay` started it and named its task.
"""

import contextlib
import functools
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator

import msgspec
import torch

from inflaters.errors import Error, InvalidValueError
from mobile_runtime.support.torch_messages import cause, torch_errors
from mobile_runtime.wire import protocol
from mobile_runtime.wire.protocol import OutputReport, Request, Timing
from mobile_runtime.wire.trials import Trial
from mobile_runtime.worker import heat
from mobile_runtime.worker.driver import Driver, started
from mobile_runtime.worker.engines.base import LoadError
from mobile_runtime.worker.engines.table import ENGINES
from mobile_runtime.worker.measuring import measure_scenario
from mobile_runtime.worker.meters import NoCounterError

_BEAT_SECONDS = 0.5
_INPUT_BUFFER = 1 << 16


class Worker:
    def __init__(self) -> None:
        self._channel = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # models may print
        self._input = os.fdopen(0, "rb", _INPUT_BUFFER)
        self._request = msgspec.json.decode(self._input.readline(), type=Request)
        self._drivers = list(map(Driver, self._request.workloads))

    def _say(self, event: protocol.Event, *data: bytes) -> None:
        self._channel.writelines([msgspec.json.encode(event), b"\n", *data])
        self._channel.flush()

    def _began(self, scenario: int) -> None:
        _end_in(int(self._request.timeout) + 10)
        self._say(protocol.Began(scenario))

    def _heartbeat(self, scenario: int) -> Callable[[], None]:
        """Report that a scenario begins. Return a function that repeats that now and then."""
        due = 0.0

        def beat() -> None:
            nonlocal due
            if time.monotonic() >= due:
                self._began(scenario)
                due = time.monotonic() + _BEAT_SECONDS

        beat()
        return beat

    def attempt(self, work: Callable[[], None]) -> None:
        """Do `work`, tell the host of any failure, and end the process."""
        try:
            work()
            os._exit(0)  # tearing torch down takes a third of a second
        except LoadError as error:
            self._say(protocol.Failed(error.reason, loading=error.path))
        except NoCounterError as error:
            self._say(protocol.Failed(str(error), uncounted=True))
        except Exception as error:  # the host is the only one who can show it
            self._say(protocol.Failed(str(error) if isinstance(error, Error) else cause(error)))
        finally:
            os._exit(1)

    def serve(self, task: list[str]) -> None:
        request = self._request
        _pin(request.cpus)
        match task:
            case ["calls"]:
                self._make_calls()
            case ["time", number, process] if request.timing:
                with started(request) as start:
                    self._say(start)
                    self._time(int(number), request.timing, int(process))
            case _:
                with _ending_with_the_host(self._channel.fileno()):
                    if request.timing and request.workloads[0].scenarios:
                        self._time_in_forks(request.timing)
                    else:
                        self._make_calls()

    def _make_calls(self) -> None:
        driver, scenarios = self._drivers[0], self._request.workloads[0].scenarios
        with started(self._request) as start:
            self._say(start)
            if self._request.session:
                self._answer_calls()
            elif not scenarios:
                self._say(protocol.Counted(driver.counts()))
            for number, scenario in enumerate(scenarios):
                for trial in driver.run(scenario, self._heartbeat(number)):
                    self._ran(number, trial)

    def _answer_calls(self) -> None:
        request, decoder = self._request, msgspec.json.Decoder(protocol.HostCall)
        if request.threads:
            ENGINES[request.workloads[0].model.engine].set_threads(request.threads)
        for number, line in enumerate(self._input):
            _end_in(int(request.timeout) + 10)
            trial = self._drivers[0].answer(decoder.decode(line))
            _end_in(0)  # the host may take its time
            self._ran(number, trial)

    def _time_in_forks(self, timing: Timing) -> None:
        with started(self._request) as start:
            self._say(start)
            torch.set_num_threads(1)  # a thread pool would not survive a fork
            thermostat = heat.Thermostat()
            for process in range(timing.processes):
                for number in range(len(self._request.workloads[0].scenarios)):
                    heartbeat = functools.partial(self._say, protocol.Began(number))
                    if seconds := thermostat.cool(heartbeat):
                        self._say(protocol.Cooled(seconds))
                    self._in_child(functools.partial(self._time, number, timing, process))

    def _time(self, number: int, timing: Timing, process: int) -> None:
        heartbeat = self._heartbeat(number)
        try:
            event = measure_scenario(
                self._request, self._drivers, number, timing, process, heartbeat
            )
        except Error:
            raise
        except torch_errors() as error:
            self._say(protocol.Ran(number, "", None, [], "", cause(error), 0))
        else:
            self._say(event)

    def _ran(self, number: int, trial: Trial) -> None:
        reports, data, size = [], [], 0
        for leaf in trial.leaves:
            kind = None if leaf.values is None else leaf.values.dtype.name
            reports.append(OutputReport(leaf.keys, leaf.dtype, leaf.shape, kind, size))
            data.append(b"" if leaf.values is None else leaf.values.tobytes())
            size += len(data[-1])
        facts = trial.engine, trial.inputs, reports, trial.randomness, trial.error
        self._say(protocol.Ran(number, *facts, size, trial.seen), *data)

    def _in_child(self, work: Callable[[], None]) -> None:
        """Give `work` a process in which no model has run, without importing torch again."""
        child = os.fork()
        if child == 0:
            self.attempt(work)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            self._say(protocol.Failed("", signal=-status))
        if status:
            os._exit(max(status, 1))


@contextlib.contextmanager
def _ending_with_the_host(channel: int) -> Iterator[None]:
    """Keep a watchdog, which ends this process and its children once the host closes stdin."""
    worker, watchdog = os.getpid(), os.fork()
    if watchdog == 0:
        try:
            os.close(channel)  # or the host would not see a crash
            stdin = select.poll()  # without reading, as a session's calls come that way
            stdin.register(0, select.POLLRDHUP)
            stdin.poll()
            if os.getpgrp() == worker:
                os.killpg(worker, signal.SIGKILL)
            elif os.getppid() == worker:
                os.kill(worker, signal.SIGKILL)
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.kill(watchdog, signal.SIGKILL)
        os.waitpid(watchdog, 0)


def _end_in(seconds: int) -> None:
    """Set an alarm that ends this process, in case its watcher is killed. 0 cancels it."""
    if hasattr(signal, "alarm"):
        signal.alarm(seconds)


def _pin(cpus: tuple[int, ...]) -> None:
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
    except (AttributeError, OSError) as error:
        raise InvalidValueError(
            "the device has no such CPU, or cannot pin; check --cpus"
        ) from error


def main(task: list[str]) -> None:
    """Serve the request on stdin, and end the process."""
    worker = Worker()
    worker.attempt(functools.partial(worker.serve, task))


if __name__ == "__main__":
    main(sys.argv[1:])
