"""The stock runtimes, as Python reaches them. native/engine.h is this for the runner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from mobile_runtime.wire.protocol import EngineName, Profile

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Source:
    file: str | bytes  # a path, or for the full TorchScript engine an archive's bytes
    engine: EngineName
    not_for_lite: tuple[str, ...] = ()  # methods
    data: tuple[str, ...] = ()  # .ptd files


class Engine(Protocol):
    name: EngineName

    def has(self, method: str) -> bool:
        """Also does whatever loading the method still needs."""

    def bind(self, method: str, arguments: Arguments = ()) -> Callable[[], Any]:
        """One call that is ready to make, with as little Python in it as can be."""

    def call(self, method: str, arguments: Arguments) -> tuple[Any, int]:
        """The result, and the nanoseconds that it took."""

    def info(self) -> dict[str, list[str]]:
        """Each method that has samples, with the text that came with them."""

    def count(self, method: str) -> int: ...

    def inputs(self, method: str, index: int) -> Arguments: ...

    def profile(self, method: str, calls: list[Arguments]) -> Profile: ...


def load_engine(source: Source) -> Engine:
    if source.engine == "executorch":
        from mobile_runtime.worker.engines.executorch import ExecuTorchEngine

        return ExecuTorchEngine(str(source.file), source.data)
    from mobile_runtime.worker.engines.torchscript import TorchScriptEngine

    return TorchScriptEngine(source.file, lite=source.engine == "lite")
