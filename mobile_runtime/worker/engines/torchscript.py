"""Runs a model file on torch's stock interpreters: lite where the file has bytecode, else full."""

import abc
import contextlib
import copy
import functools
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace

from inflaters.errors import InvalidTypeError
from mobile_runtime.formats.torchscript.load_errors import UNTIMED
from mobile_runtime.formats.torchscript.plain_operators import PLAIN_ENGINE, plain_copy
from mobile_runtime.manifest.model import GET_ALL, GET_INFO, GET_ONE
from mobile_runtime.support.torch_messages import quiet_torch, torch_errors
from mobile_runtime.support.torch_setup import quantized_engine, with_operators
from mobile_runtime.wire.profiles import typical_call
from mobile_runtime.wire.protocol import ModelFile, Probing, Profile
from mobile_runtime.worker.engines.base import Arguments, LoadError, Meter, OtherEngineError, timed
from mobile_runtime.worker.probe import Probe

_torch: Any = torch  # for its functions that have no annotations
_LITE_TYPE_ERRORS = ("cannot infer type", "Expected a value of type")
# The call worked, but its result is of a class that only the model's author has in Python.
_PROFILED_CALL = "profiled call"
_UNSEEN_OUTPUT = re.compile(
    r"Unknown reference to ScriptClass|(INTERNAL ASSERT|Internal error).*__torch__.*not found", re.S
)
_UNSEEN = object()


class ScriptModel(abc.ABC):
    """What the two interpreters have in common."""

    engine: str

    @abc.abstractmethod
    def has(self, method: str) -> bool: ...

    @abc.abstractmethod
    def bind(self, method: str, arguments: Arguments = ()) -> Callable[[], Any]:
        """Return one call that is ready to make, with as little Python in it as can be."""

    def check_timeable(self) -> None:  # noqa: B027
        """Raise if the times of calls would not be the model's own."""

    def timed_call(self, method: str, arguments: Arguments) -> tuple[Any, int]:
        try:
            return timed(self.bind(method, arguments))
        except RuntimeError as error:
            if _UNSEEN_OUTPUT.search(str(error)):
                return _UNSEEN, 0
            raise

    def method(self, name: str) -> "ScriptMethod | None":
        return ScriptMethod(self, name) if self.has(name) else None

    def methods_with_samples(self) -> dict[str, list[str]]:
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


class FullModel(ScriptModel):
    engine = "jit"

    def __init__(self, file: ModelFile) -> None:
        self._module = _torch.jit.load(file.path, "cpu")._c

    def has(self, method: str) -> bool:
        return bool(self._module._has_method(method))

    def bind(self, method: str, arguments: Arguments = ()) -> Callable[[], Any]:
        return functools.partial(self._module._get_method(method), *arguments)


class PlainModel(FullModel):
    """Stands in for a model that needs XNNPACK. It gives the same answers, but in other times."""

    engine = PLAIN_ENGINE

    def __init__(self, file: ModelFile) -> None:
        self._path = file.path
        with plain_copy(file.path) as copied:
            super().__init__(replace(file, path=copied))

    def check_timeable(self) -> None:
        raise LoadError(self._path, UNTIMED)


class LiteModel(ScriptModel):
    engine = "lite"

    def __init__(self, file: ModelFile) -> None:
        self._module = _torch._C._load_for_lite_interpreter(file.path, torch.device("cpu"))
        self._unfit = (*file.uncallable, *file.loosely_typed)

    def has(self, method: str) -> bool:
        return bool(self._module.find_method(method))

    def bind(self, method: str, arguments: Arguments = ()) -> Callable[[], Any]:
        return functools.partial(self._module.run_method, method, arguments)

    def timed_call(self, method: str, arguments: Arguments) -> tuple[Any, int]:
        if method in self._unfit or not _fits_lite(arguments):
            raise OtherEngineError("jit")
        try:
            return super().timed_call(method, arguments)
        except RuntimeError as error:
            if any(words in str(error) for words in _LITE_TYPE_ERRORS):
                raise OtherEngineError("jit") from error
            raise


@dataclass(frozen=True)
class ScriptMethod:
    model: ScriptModel
    name: str

    def run(self, arguments: Arguments) -> Any:
        return self.model.timed_call(self.name, arguments)[0]

    def probe(self, arguments: Arguments, probing: Probing) -> tuple[Any, tuple[str, ...]]:
        with Probe(probing.seed) as probe:
            return self.run(arguments), probe.seen

    def time(
        self, arguments: Arguments, meter: Meter = timed, *, first: bool = False
    ) -> tuple[Callable[[], Any], int]:
        if first:
            self.model.check_timeable()
            result, elapsed = self.model.timed_call(self.name, arguments)
        else:
            result, elapsed = meter(self.model.bind(self.name, arguments))
        if result is _UNSEEN:
            raise InvalidTypeError(
                f"{self.name} returns an object or an enum, which Python cannot receive, so it "
                "cannot be timed here. Use --device native, or choose another with --method."
            )
        return lambda: result, elapsed

    def profile(self, calls: list[Arguments]) -> Profile:
        """Return the time by the operators that the model itself calls."""
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces each start and stop
        with torch.autograd.profiler.profile(use_kineto=True) as profiler:
            for arguments in calls:
                with torch.autograd.profiler.record_function(_PROFILED_CALL):
                    self.time(arguments)
        uses: list[list[tuple[str, float]]] = []
        for event in sorted(profiler.function_events or (), key=lambda x: x.time_range.start):
            parent = event.cpu_parent
            if event.name == _PROFILED_CALL:
                uses.append([])
            elif uses and "::" in event.name and (parent is None or "::" not in parent.name):
                uses[-1].append((event.name, 1000 * event.cpu_time_total))
        return typical_call(uses)


@dataclass(frozen=True)
class Torch:
    """The engine for one of torch's two interpreters."""

    interpreter: Callable[[ModelFile], ScriptModel]

    def runtime(self) -> str:
        return f"torch {torch.__version__}"

    def prepared(self, file: ModelFile) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def load(self, file: ModelFile) -> ScriptModel:
        lacks_xnnpack = file.prepacked and not _torch._C._is_xnnpack_enabled()
        interpreter = PlainModel if lacks_xnnpack else self.interpreter
        try:
            with quiet_torch():
                return with_operators(lambda: interpreter(file))
        except torch_errors() as error:
            raise LoadError(file.path, str(error)) from error

    def load_kernels(self, names: Collection[str]) -> None:
        """Do nothing, as torch has already registered all of its kernels."""

    def set_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def quantized_engine(self, wanted: str) -> contextlib.AbstractContextManager[str]:
        return quantized_engine(wanted)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Keep the caller's random state, and run graphs as they stand, as lite does."""
    with torch.random.fork_rng(devices=[]), _torch.jit.optimized_execution(False):
        yield


def stop_optimising() -> None:
    """From now on, run graphs as they stand. The full engine tunes each in its first calls."""
    _torch._C._set_graph_executor_optimize(False)


def _fits_lite(value: Any) -> bool:
    """Return whether Python's binding of lite can pass `value` on. C++ apps have no such trouble.

    The binding infers types from values: it crashes on a NamedTuple, and cannot type a list or
    dict that is empty or mixed.
    """
    if isinstance(value, tuple):
        return not hasattr(value, "_fields") and all(map(_fits_lite, value))
    if isinstance(value, list | dict):
        items = list(value.values()) if isinstance(value, dict) else value
        return len({type(item) for item in items}) == 1 and all(map(_fits_lite, items))
    return True
