"""A worker that stays up, and calls one model with arguments that come from the host."""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from inflaters.errors import ModelError, NotFoundError
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.arguments import Arguments, packed
from mobile_runtime.host.devices.base import Device
from mobile_runtime.host.replies import garbled, leaves_of
from mobile_runtime.manifest.model import WRITTEN
from mobile_runtime.support.torch_messages import cause
from mobile_runtime.support.wording import no_method
from mobile_runtime.wire.leaves import Leaf
from mobile_runtime.wire.protocol import Event, HostCall, Ran, Started
from mobile_runtime.wire.trials import Trial


class CallError(ModelError):
    """The model raised an error. Its session can go on, from the saved state."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # in the runtime's words


class Peer(Protocol):
    """What a session needs of its worker."""

    name: str  # of the model, with its device

    def send(self, call: HostCall) -> None: ...

    def receive(self, place: str) -> Event | None:
        """Return the next event, or None after the last. Raise if the worker failed in `place`."""


@dataclass
class _Pending:
    method: str
    place: str
    trial: Trial | None = None


class Session:
    """A loaded model, whose state lasts from call to call. `OnDevice.session` makes one."""

    def __init__(
        self, model: ModelInfo, device: Device, worker: Peer, outputs: list[bytes]
    ) -> None:
        """`outputs` is where the bytes that follow the worker's events arrive."""
        self.model, self._device, self._worker, self._outputs = model, device, worker, outputs
        self._waiting: collections.deque[_Pending] = collections.deque()
        self._callable: set[str] = set()
        self._answered, self._reset = 0, False

    @functools.cached_property
    def started(self) -> Started:
        """The worker's runtime. This waits for it to start."""
        event = self._worker.receive("loading")
        if not isinstance(event, Started):
            raise garbled("its start is missing")
        return event

    def call(self, method: str, arguments: Arguments, place: str = "") -> list[Leaf]:
        """Return the leaves of the result. `place` is what messages call this input."""
        return self.submit(method, arguments, place)()

    def submit(
        self, method: str, arguments: Arguments, place: str = ""
    ) -> Callable[[], list[Leaf]]:
        """Start a call after those before it, and return what waits for its result."""
        if method not in self._callable:
            self._check_callable(method)
        pending = _Pending(method, place or method)
        values = packed(self.model.signatures[method], arguments, pending.place)
        self._worker.send(HostCall(method, values, self._reset))
        self._reset = False
        self._waiting.append(pending)
        return functools.partial(self._result, pending)

    def reset(self) -> None:
        """Let the next call start from the state that was saved."""
        self._reset = True

    def _check_callable(self, method: str) -> None:
        model = self.model
        if method not in model.signatures:
            raise NotFoundError(no_method(model.path, method, model.signatures))
        model.check_callable([method], self._device.name, native=self._device.native)
        self._callable.add(method)

    def _result(self, pending: _Pending) -> list[Leaf]:
        while pending.trial is None:
            self._waiting[0].trial = self._receive(self._waiting[0])
            self._waiting.popleft()
        if reason := pending.trial.error:
            raise CallError(
                f"{self._worker.name} failed in {pending.place}: {reason}. "
                "Check that this input is one that the model takes.",
                reason,
            )
        return [leaf for leaf in pending.trial.leaves if leaf.keys[:1] != (WRITTEN,)]

    def _receive(self, pending: _Pending) -> Trial:
        ran = self.started and self._worker.receive(pending.place)
        if not isinstance(ran, Ran) or ran.scenario != self._answered:
            raise garbled(f"it has no answer for {pending.place}")
        self._answered += 1
        chunks, size = [], 0
        while size < ran.data_bytes:
            chunks.append(self._outputs.pop(0))
            size += len(chunks[-1])
        leaves = leaves_of(ran, b"".join(chunks))
        error = None if ran.error is None else cause(ran.error)
        trial = Trial(pending.method, 0, ran.engine, None, leaves, error=error)
        return self.model.nested_trial(trial)
