"""Runs a model file on torch's stock interpreters: lite where the file has bytecode, else full."""

import collections
import contextlib
import copy
import functools
import io
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from inflaters.errors import ModelError
from mobile_runtime.formats.load_errors import load_failure
from mobile_runtime.manifest.model import GET_ALL, GET_INFO, GET_ONE
from mobile_runtime.support.files import reading
from mobile_runtime.support.torch_errors import quiet_torch, torch_errors
from mobile_runtime.wire.protocol import EngineName, Profile
from mobile_runtime.worker.engines import Arguments
from mobile_runtime.worker.stopwatch import timed

_internals: Any = torch._C


class TorchScriptEngine:
    def __init__(self, source: str | bytes, *, lite: bool) -> None:
        """`source` is a path, or for the full engine an archive's bytes."""
        self.name: EngineName = "lite" if lite else "jit"
        try:
            with quiet_torch():
                if lite:
                    self._module = _internals._load_for_lite_interpreter(
                        source, torch.device("cpu")
                    )
                else:
                    file = io.BytesIO(source) if isinstance(source, bytes) else source
                    self._module = torch.jit.load(file, "cpu")._c
        except torch_errors() as error:
            path = source if isinstance(source, str) else None
            raise load_failure(path or "the model", error, path) from error

    def has(self, method: str) -> bool:
        if self.name == "lite":
            return bool(self._module.find_method(method))
        return bool(self._module._has_method(method))

    def bind(self, method: str, arguments: Arguments = ()) -> Callable[[], Any]:
        if self.name == "lite":
            return functools.partial(self._module.run_method, method, arguments)
        return functools.partial(self._module._get_method(method), *arguments)

    def call(self, method: str, arguments: Arguments) -> tuple[Any, int]:
        return timed(self.bind(method, arguments))

    def profile(self, method: str, calls: list[Arguments]) -> Profile:
        """Time by the operators that the model itself calls."""
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop
        with torch.profiler.profile() as profiler:
            for arguments in calls:
                self.bind(method, arguments)()
        times: dict[str, list[float]] = collections.defaultdict(list)
        for event in profiler.events() or ():
            parent = event.cpu_parent
            if "::" in event.name and (parent is None or "::" not in parent.name):
                times[event.name].append(1000 * event.cpu_time_total)
        return [
            (op, len(ns) // len(calls), round(sum(ns) / len(calls))) for op, ns in times.items()
        ]

    def info(self) -> dict[str, list[str]]:
        if self.has(GET_INFO):
            return {name: entry["info"] for name, entry in self.bind(GET_INFO)().items()}
        return {"forward": []} if self.has("get_all_bundled_inputs") else {}

    def count(self, method: str) -> int:
        return len(self._all(method))

    def inputs(self, method: str, index: int) -> Arguments:
        if self.has(GET_ONE + method):
            return tuple(self.bind(GET_ONE + method, (index,))())
        # Upstream's bundle, or ours after optimize_for_mobile. Upstream hands out the model's own
        # tensors, which a method could spoil, and which die with a flatbuffer model.
        return tuple(copy.deepcopy(self._all(method)[index]))

    def _all(self, method: str) -> Any:
        first_release = method == "forward" and not self.has(GET_ALL + method)
        return self.bind("get_all_bundled_inputs" if first_release else GET_ALL + method)()


def load_libraries(paths: Iterable[str]) -> None:
    """Shared libraries that register custom operators."""
    for path in paths:
        reading(path).close()
        try:
            torch.ops.load_library(path)
        except OSError as error:
            raise ModelError(
                f"Cannot load the library {path}: {error.__cause__ or error}. "
                f"Build it for this machine and for torch {torch.__version__}."
            ) from error


def fits_lite(value: Any) -> bool:
    """Whether Python's binding of lite can pass `value` on. C++ apps have no such trouble.

    The binding infers types from values: it crashes on a NamedTuple, and cannot type a list or
    dict that is empty or mixed.
    """
    if isinstance(value, tuple):
        return not hasattr(value, "_fields") and all(map(fits_lite, value))
    if isinstance(value, list | dict):
        items = list(value.values()) if isinstance(value, dict) else value
        return len({type(item) for item in items}) == 1 and all(map(fits_lite, items))
    return True


@contextlib.contextmanager
def quantized_engine(name: str) -> Iterator[str]:
    """Select `name` if this torch has it, and yield the engine in force.

    Weights are packed for an engine as they load, so load the model inside.
    """
    backend: Any = torch.backends.quantized
    previous = backend.engine
    if name not in backend.supported_engines:
        yield previous
        return
    backend.engine = name
    try:
        yield name
    finally:
        backend.engine = previous
