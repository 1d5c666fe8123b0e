"""A running worker, as the host holds it: its process, its pipes, and its end."""

import contextlib
import io
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from typing import IO

import msgspec

from inflaters.errors import DeviceError, InvalidValueError
from mobile_runtime.host.devices.base import Launch
from mobile_runtime.host.devices.text_mode import bytes_after
from mobile_runtime.host.shared import forked
from mobile_runtime.wire import protocol
from mobile_runtime.wire.protocol import Event, HostCall, Request

_START_PATIENCE = 120.0  # seconds: importing torch can be slow
_END_PATIENCE = 2.0
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class Connection(contextlib.AbstractContextManager["Connection"]):
    """A running worker. Leaving the context ends it, wherever it runs."""

    def __init__(
        self, launch: Launch, request: Request, store: Callable[[bytes], object], log: IO[bytes]
    ) -> None:
        """`store` is given the bytes that follow each event, in chunks, before that is yielded."""
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        try:
            self.send(request)
        except UnicodeEncodeError:
            raise InvalidValueError("A file's name is not valid Unicode. Rename it.") from None
        reading_end, writing_end = os.pipe()
        self._lifeline = io.FileIO(writing_end, "wb")  # a worker ends itself once this closes
        patience = max(request.timeout, _START_PATIENCE)
        try:
            self._process = forked(launch, reading_end, log, patience) or subprocess.Popen(
                launch.command,
                stdin=reading_end,
                stdout=subprocess.PIPE,
                stderr=log,
                env=launch.environment,
                start_new_session=True,
            )
        except TimeoutError:
            self._lifeline.close()
            raise DeviceError(
                f"Importing torch took over {patience:g} s. If it is only slow, raise --timeout."
            ) from None
        except OSError as error:
            self._lifeline.close()
            raise DeviceError(
                f"Cannot start {launch.command[0]}: {error.strerror}. Build it for this machine."
            ) from error
        finally:
            os.close(reading_end)
        self._queue: queue.SimpleQueue[Event | OSError | None] = queue.SimpleQueue()
        self._silent = False
        self._listener = threading.Thread(target=self._listen, args=(store,), daemon=True)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._listener.start()
        self._writer.start()

    def send(self, message: Request | HostCall) -> None:
        """Queue a message for the worker. It returns at once, even if the worker hangs."""
        self._outbox.put(msgspec.json.encode(message) + b"\n")

    def _write(self) -> None:
        # A worker that has ended breaks the pipe, which Windows calls an invalid argument.
        with contextlib.suppress(OSError), io.BufferedWriter(self._lifeline) as pipe:
            while line := self._outbox.get():
                pipe.write(line)
                pipe.flush()

    def _listen(self, store: Callable[[bytes], object]) -> None:
        try:
            for line in (output := self._process.stdout) or ():
                if not line.startswith(b'{"type"') or not line.endswith(b"\n"):
                    continue  # a login banner, or the last words of a lost connection
                event = _DECODER.decode(line.decode(errors="replace"))
                if isinstance(event, protocol.Ran) and output:
                    missing = event.data_bytes
                    for chunk in bytes_after(line, output, event.data_bytes):
                        store(chunk)
                        missing -= len(chunk)
                    if missing:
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
        """Return the exit status, or None if the worker fell silent."""
        return None if self._silent else self._process.wait()

    def __exit__(self, *details: object) -> None:
        self._outbox.put(None)  # which closes the lifeline
        if self._process.returncode is None:
            self._end_its_children()
            self._process.kill()
            self._process.wait()
        self._listener.join(5)
        self._writer.join(5)
        if self._process.stdout and not self._listener.is_alive():
            self._process.stdout.close()

    def _end_its_children(self) -> None:
        if hasattr(os, "killpg"):
            # macOS refuses to signal a group whose processes have all ended.
            with contextlib.suppress(PermissionError, ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        else:  # Windows has no such groups, so the worker must do it
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_END_PATIENCE)
