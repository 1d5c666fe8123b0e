"""The worker on macOS and Windows, where torch does not survive a fork.

It runs no model and imports no torch. It starts a new `serve` for each process that the request
asks for, passes the events on, and ends that process if the host goes away.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from io import BufferedReader
from typing import IO, cast

import msgspec

from mobile_runtime.wire import protocol

_SERVE = "mobile_runtime.worker.serve"
_BEAT_SECONDS = 0.25
_MOST_BEATS = 480  # after which a process that has not started counts as hung
# Windows has no signals, and ends a process that crashes with a status from these on.
_CRASH_STATUS, _ACCESS_VIOLATION = 0xC0000000, 0xC0000005


class Relay:
    def __init__(self) -> None:
        self._line = sys.stdin.buffer.readline()
        self._request = msgspec.json.decode(self._line, type=protocol.Request)
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # of a session
        self._child: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        threading.Thread(target=self._end_with_the_host, daemon=True).start()

    def serve(self) -> None:
        request = self._request
        scenarios = request.workloads[0].scenarios
        if request.timing is None or not scenarios:
            self._run(["calls"])
            return
        for process in range(request.timing.processes):
            for number in range(len(scenarios)):
                beat = protocol.Began(number) if process or number else None
                self._run(["time", str(number), str(process)], beat)

    def _run(self, task: list[str], beat: protocol.Began | None = None) -> None:
        """Pass on one process's events. Each but the first needs a `beat` to send as it starts."""
        with self._starting:
            self._child = child = subprocess.Popen(
                [sys.executable, "-P", "-m", _SERVE, *task],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        events = cast(BufferedReader, child.stdout)
        threading.Thread(target=self._feed, args=[child.stdin], daemon=True).start()
        if beat:
            _await_start(events, beat)
        with events:
            while chunk := events.read1():
                _send(chunk)
        if ending := signal_of(child.wait()):
            _say(protocol.Failed("", signal=ending))
        if child.returncode:
            os._exit(1 if ending else child.returncode)

    def _feed(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            pipe.write(self._line)
            while self._request.session:
                pipe.flush()
                pipe.write(self._calls.get())

    def _end_with_the_host(self) -> None:
        with contextlib.suppress(OSError):
            for line in sys.stdin.buffer:
                self._calls.put(line)
        self.end(1)

    def end(self, status: int) -> None:
        with self._starting:
            if self._child:
                self._child.kill()
                self._child.wait()  # until then, Windows keeps the model's file from being deleted
            os._exit(status)


def _await_start(events: BufferedReader, beat: protocol.Began) -> None:
    """Take a process's `Started`, which the host has had once. Importing torch is not a hang."""
    with ThreadPoolExecutor(1) as reader:
        first = reader.submit(next, (line for line in events if line.startswith(b'{"type"')), b"")
        for _ in range(_MOST_BEATS):
            _say(beat)
            if wait([first], _BEAT_SECONDS).done:
                break
    if not first.result().startswith(b'{"type":"Started"'):
        _send(first.result())


def signal_of(status: int) -> int:
    if status >= _CRASH_STATUS:
        return signal.SIGSEGV if status == _ACCESS_VIOLATION else signal.SIGABRT
    return max(-status, 0)


def _say(event: protocol.Event) -> None:
    _send(msgspec.json.encode(event) + b"\n")


def _send(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    relay = Relay()
    try:
        relay.serve()
    except (OSError, KeyboardInterrupt) as error:
        print(error, file=sys.stderr, flush=True)
        relay.end(1)
    relay.end(0)
