"""Lets the jobs of one command share one import of torch, which is most of a small job's time.

Each job still has a process of its own: a fork of `worker.template`, in which no model has run.
"""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextvars import ContextVar
from typing import IO

from mobile_runtime.host.devices.base import Launch

_LONGEST_MESSAGE = 32


class _Template:
    """A running `worker.template`."""

    def __init__(self, launch: Launch, log: IO[bytes]) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                launch.template,
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                env=launch.environment,
                start_new_session=True,
            )

    def ask(self, number: int, *streams: int, timeout: float | None = None) -> int | None:
        """Return its answer. If there is none, end it, as a late one would answer the next."""
        answer = b""
        try:
            with contextlib.suppress(ConnectionError):
                self._socket.settimeout(timeout)
                socket.send_fds(self._socket, [b"%d" % number], streams)
                answer = self._socket.recv(_LONGEST_MESSAGE)
        finally:
            if not answer:
                self.close()
        return int(answer) if answer else None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._socket.close()


class Fork:
    """A worker that a template started, with what `Connection` needs of a `subprocess.Popen`."""

    def __init__(self, template: _Template, stdin: int, log: IO[bytes], timeout: float) -> None:
        self._template = template
        reading_end, writing_end = os.pipe()
        try:
            pid = template.ask(0, stdin, writing_end, log.fileno(), timeout=timeout)
        except BaseException:
            os.close(reading_end)
            raise
        finally:
            os.close(writing_end)
        self.stdout = os.fdopen(reading_end, "rb")
        self.pid = pid or template.process.pid
        self.returncode: int | None = None if pid else template.process.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Return the exit status. A worker that outlived its template counts as killed."""
        if self.returncode is None:
            alive = self._template.process.poll() is None
            status = self._template.ask(self.pid) if alive else None
            self.returncode = -signal.SIGKILL if status is None else status
        return self.returncode

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)


_templates: ContextVar[list[_Template] | None] = ContextVar("templates", default=None)


@contextlib.contextmanager
def shared_imports() -> Iterator[None]:
    """Within this context and thread, the workers of the device `local` import torch only once."""
    if _templates.get() is not None:
        yield
        return
    templates: list[_Template] = []
    token = _templates.set(templates)
    try:
        yield
    finally:
        _templates.reset(token)
        for template in templates:
            template.close()


def forked(launch: Launch, stdin: int, log: IO[bytes], timeout: float) -> Fork | None:
    """Start a worker as a fork, if it has a template and this is within `shared_imports`."""
    templates = _templates.get()
    if templates is None or not launch.template:
        return None
    if not templates or templates[-1].process.poll() is not None:
        templates.append(_Template(launch, log))
    return Fork(templates[-1], stdin, log, timeout)
