"""What the worker needs of a runtime. native/engine.h is its twin."""

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from mobile_runtime.wire.protocol import EngineName, ModelFile, Probing, Profile

T = TypeVar("T")
Arguments = tuple[Any, ...]


class LoadError(Exception):
    """An engine would not load the file at `path`. The host explains the engine's `reason`."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(reason)
        self.path, self.reason = path, reason


class OtherEngineError(Exception):
    """This engine's Python binding cannot make a call, which the named `engine` can."""

    def __init__(self, engine: EngineName) -> None:
        super().__init__(engine)
        self.engine = engine


class Meter(Protocol):
    def __call__(self, call: Callable[[], T]) -> tuple[T, int]:
        """Return the call's result, and its nanoseconds or its instructions."""


def timed(call: Callable[[], T]) -> tuple[T, int]:
    """Return the call's result, and the nanoseconds that it took."""
    start = time.perf_counter_ns()
    result = call()
    return result, time.perf_counter_ns() - start


class Method(Protocol):
    def run(self, arguments: Arguments) -> Any:
        """Return the result of one call."""

    def probe(self, arguments: Arguments, probing: Probing) -> tuple[Any, tuple[str, ...]]:
        """Return the result of one call with jittered rounding, and what it was seen to do."""

    def time(
        self, arguments: Arguments, meter: Meter = timed, *, first: bool = False
    ) -> tuple[Callable[[], Any], int]:
        """Make one call, and return what fetches its result, and the meter's reading.

        The `first` call is always timed, and also makes the checks that `run` does.
        """

    def profile(self, calls: list[Arguments]) -> Profile: ...


class Model(Protocol):
    engine: str  # that runs it, which need not be the one that was asked for

    def methods_with_samples(self) -> dict[str, list[str]]:
        """Return their names, each with the text that came with its samples."""

    def count(self, method: str) -> int: ...

    def inputs(self, method: str, index: int) -> Arguments: ...

    def method(self, name: str) -> Method | None:
        """Return a method, loaded, or None if the model lacks it."""


class Engine(Protocol):
    def runtime(self) -> str:
        """Return the runtime's name and version."""

    def prepared(self, file: ModelFile) -> AbstractContextManager[None]:
        """Do once what makes each `load` of the file quicker, within this context."""

    def load(self, file: ModelFile) -> Model: ...

    def load_kernels(self, names: Collection[str]) -> None:
        """Load the runtime's own libraries for those of these kernels that are not registered."""

    def set_threads(self, count: int) -> None: ...

    def quantized_engine(self, wanted: str) -> AbstractContextManager[str]:
        """Select `wanted` if this runtime has it, and give the one in force.

        Weights are packed for a quantized engine as they load, so load the model inside.
        """
