"""A running worker, as the host holds it: its process, its pipes, and its end."""

import contextlib
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Iterator
from typing import IO

import msgspec

from inflaters.errors import DeviceError, InvalidValueError
from mobile_runtime.host.devices.base import Launch
from mobile_runtime.host.devices.text_mode import bytes_after
from mobile_runtime.wire import protocol
from mobile_runtime.wire.protocol import Event, Request

_START_PATIENCE = 120.0  # seconds: importing torch can be slow
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class Connection(contextlib.AbstractContextManager["Connection"]):
    """A running worker. Leaving the context ends it, wherever it runs."""

    def __init__(self, launch: Launch, request: Request, data: IO[bytes], log: IO[bytes]) -> None:
        try:
            line = msgspec.json.encode(request) + b"\n"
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

    def _converse(self, request: bytes, data: IO[bytes]) -> None:
        with (
            contextlib.suppress(BrokenPipeError),
            open(self._lifeline, "wb", closefd=False) as pipe,
        ):
            pipe.write(request)
        try:
            for line in (output := self._process.stdout) or ():
                if not line.startswith(b'{"type"') or not line.endswith(b"\n"):
                    continue  # a login banner, or the last words of a lost connection
                event = _DECODER.decode(line.decode(errors="replace"))
                if isinstance(event, protocol.Ran) and output:
                    chunks = bytes_after(line, output, event.data_bytes)
                    if sum(map(data.write, chunks)) < event.data_bytes:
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
        # On another machine, the worker sees its stdin close and ends itself.
        if self._process.poll() is None and hasattr(os, "killpg"):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._listener.join(5)
        os.close(self._lifeline)
        if self._process.stdout and not self._listener.is_alive():
            self._process.stdout.close()
