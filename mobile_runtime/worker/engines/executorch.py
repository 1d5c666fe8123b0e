"""Runs a .pte on ExecuTorch's stock runtime. Arguments and results are flat lists here."""

import contextlib
import ctypes
import functools
import importlib
import importlib.metadata
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import torch  # noqa: F401 (the binding links against it)

from inflaters.errors import ModelError
from mobile_runtime.manifest.model import GET_COUNT, sample_method
from mobile_runtime.support.extras import require_executorch
from mobile_runtime.wire.protocol import ModelFile, Probing, Profile
from mobile_runtime.worker.engines.base import Arguments, LoadError, Meter, timed
from mobile_runtime.worker.engines.own_methods import with_own_methods
from mobile_runtime.worker.probe import nudged

# The wheel's libraries that its binding does not load, by the namespace of their kernels.
_KERNEL_LIBRARIES = {
    "llama": "extension/llm/custom_ops/*custom_ops_aot_lib.*",
    "quantized_decomposed": "lib/*executorch_kernels_quantized.*",
}


@functools.cache
def _binding() -> Any:
    require_executorch("Running a .pte")
    try:
        return importlib.import_module("executorch.extension.pybindings._C")
    except ImportError as error:
        raise ModelError(
            f"ExecuTorch is installed, but does not load ({error}). "
            "Install the release that goes with this torch: 1.5 for torch 2.13."
        ) from error


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Put the logged cause into an error, as the runtime itself raises only a number."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        terminal = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            sys.stderr.flush()
            log.seek(0)
            said = re.findall(
                r"^\[(?!cpuinfo|threadpool)\S+:\d+\] (.*)",
                log.read().decode(errors="replace"),
                re.M,
            )
            raise RuntimeError("; ".join(said[:2]) or str(error)) from error
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)


class ExecuTorch:
    def __init__(self) -> None:
        self._copies: dict[str, str] = {}  # what to load the model's own methods from, by path

    def runtime(self) -> str:
        _binding()
        return f"executorch {importlib.metadata.version('executorch')}"

    @contextlib.contextmanager
    def prepared(self, file: ModelFile) -> Iterator[None]:
        with with_own_methods(file.path) as self._copies[file.path]:
            try:
                yield
            finally:
                del self._copies[file.path]

    def load(self, file: ModelFile) -> "ProgramModel":
        return ProgramModel(file, self._copies.get(file.path, file.path))

    def load_kernels(self, names: Collection[str]) -> None:
        binding = _binding()
        # A kernel that is registered twice ends the process, and the user's may have come first.
        missing = {name.partition("::")[0] for name in {*names} - {*binding._get_operator_names()}}
        wheel = Path(binding.__file__).parents[2]
        for namespace in sorted(missing & _KERNEL_LIBRARIES.keys()):
            for library in wheel.glob(_KERNEL_LIBRARIES[namespace]):
                if library.suffix in (".so", ".dylib", ".dll"):
                    ctypes.CDLL(str(library))

    def set_threads(self, count: int) -> None:
        with _explained():
            _binding()._unsafe_reset_threadpool(count)

    def quantized_engine(self, wanted: str) -> contextlib.AbstractContextManager[str]:
        return contextlib.nullcontext("")


class ProgramModel:
    engine = "executorch"

    def __init__(self, file: ModelFile, own_methods: str) -> None:
        """`own_methods` is the file, or a copy of it that need not list those of the samples."""
        if len(file.data) > 1:
            raise ModelError(
                f"{file.path} has its weights in {len(file.data)} files, and ExecuTorch's Python "
                "binding takes one. Use --device native, or for `add`, export it with one .ptd."
            )
        self._path, self._data = file.path, next(iter(file.data), None)
        self._own_methods = own_methods
        first = self.program()
        self._unused, self._shared = [first], first if file.shared_state else None
        self._names = set(map(first.get_method_name, range(first.num_methods())))
        self._methods: dict[str, ProgramMethod] = {}

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with _explained():
                yield
        except RuntimeError as error:
            raise LoadError(self._path, str(error)) from error

    def program(self, *, profiled: bool = False) -> Any:
        """Load the program again. Methods of one program share memory, so each gets its own."""
        binding = _binding()
        checked = binding.Verification.InternalConsistency
        with self._loading():
            return binding._load_program(self._own_methods, profiled, 0, checked, self._data)

    def method(self, name: str) -> "ProgramMethod | None":
        if name in self._names and name not in self._methods:
            program = self._shared or (self._unused.pop() if self._unused else self.program())
            with self._loading():
                self._methods[name] = ProgramMethod(self, name, program.load_method(name))
        return self._methods.get(name)

    def methods_with_samples(self) -> dict[str, list[str]]:
        names = self._module().method_names()
        return {n.removeprefix(GET_COUNT): [] for n in names if n.startswith(GET_COUNT)}

    def count(self, method: str) -> int:
        return int(self._once(GET_COUNT + method)[0])

    def inputs(self, method: str, index: int) -> Arguments:
        return self._once(sample_method(method, index))

    def _once(self, method: str) -> Arguments:
        """Call through a module, which unlike a program reserves no memory for other methods."""
        self._unused.clear()
        with _explained():
            return tuple(self._module().run_method(method, []))

    def _module(self) -> Any:
        return _binding()._load_for_executorch(self._path)


class ProgramMethod:
    def __init__(self, model: ProgramModel, name: str, loaded: Any) -> None:
        self._model, self._name, self._loaded = weakref.proxy(model), name, loaded

    def run(self, arguments: Arguments) -> Any:
        with _explained():
            return self.time(arguments)[0]()

    def probe(self, arguments: Arguments, probing: Probing) -> tuple[Any, tuple[str, ...]]:
        return self.run(nudged(arguments, probing.seed, probing.nudge)), ()

    def time(
        self, arguments: Arguments, meter: Meter = timed, *, first: bool = False
    ) -> tuple[Callable[[], Any], int]:
        """Make one timed call. The inputs are set again each time, as a call may overwrite them."""
        with _explained() if first else contextlib.nullcontext():
            self._loaded.set_inputs(arguments)
            return lambda: tuple(self._loaded.get_outputs()), meter(self._loaded.execute)[1]

    def profile(self, calls: list[Arguments]) -> Profile:
        program = self._model.program(profiled=True)
        with _explained(), tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
            loaded = program.load_method(self._name)
            for arguments in calls:
                loaded.call(arguments)
            program.write_etdump_result_to_file(str(Path(folder, "dump")))
            return Path(folder, "dump").read_bytes()
