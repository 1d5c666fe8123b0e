"""Runs a .pte on ExecuTorch's stock runtime. Arguments and results are flat lists here."""

import contextlib
import functools
import importlib
import importlib.metadata
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch  # noqa: F401 (the binding links against it)

from inflaters.errors import ModelError
from mobile_runtime.formats.load_errors import load_failure
from mobile_runtime.manifest.model import GET_COUNT, sample_method
from mobile_runtime.support.extras import require_executorch
from mobile_runtime.wire.protocol import EngineName, Profile
from mobile_runtime.worker.engines import Arguments
from mobile_runtime.worker.stopwatch import timed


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


def runtime() -> str:
    _binding()
    return f"executorch {importlib.metadata.version('executorch')}"


def set_threads(count: int) -> None:
    with _explained():
        _binding()._unsafe_reset_threadpool(count)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """The runtime raises only a number, and logs the cause."""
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


class ExecuTorchEngine:
    name: EngineName = "executorch"

    def __init__(self, path: str, data: tuple[str, ...]) -> None:
        if len(data) > 1:
            raise ModelError(
                f"{path} has its weights in {len(data)} files, and ExecuTorch's Python binding "
                "takes one. Use --device native."
            )
        self._path, self._data = path, next(iter(data), None)
        # The methods of one loaded program share their memory, and with it any state. So each of
        # the model's gets a program of its own, and the samples another.
        first = self._load(profiled=False)
        self._unused = [first]
        self._names = set(map(first.get_method_name, range(first.num_methods())))
        self._methods: dict[str, Any] = {}

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with _explained():
                yield
        except RuntimeError as error:
            raise load_failure(self._path, error, self._path) from error

    def _load(self, *, profiled: bool) -> Any:
        binding = _binding()
        checked = binding.Verification.InternalConsistency
        with self._loading():
            return binding._load_program(self._path, profiled, 0, checked, self._data)

    def has(self, method: str) -> bool:
        if method in self._names and method not in self._methods:
            program = self._unused.pop() if self._unused else self._load(profiled=False)
            with self._loading():
                self._methods[method] = program.load_method(method)
        return method in self._names

    def bind(self, method: str, arguments: Arguments = ()) -> Callable[[], Any]:
        """A call may reuse its inputs' memory, so they are set anew for each."""
        self._methods[method].set_inputs(arguments)
        self._arguments = arguments  # a method without planned inputs reads them where they are
        execute: Callable[[], None] = self._methods[method].execute
        return execute

    def call(self, method: str, arguments: Arguments) -> tuple[Any, int]:
        with _explained():
            time = timed(self.bind(method, arguments))[1]
            return tuple(self._methods[method].get_outputs()), time

    def info(self) -> dict[str, list[str]]:
        return {n.removeprefix(GET_COUNT): [] for n in self._names if n.startswith(GET_COUNT)}

    def count(self, method: str) -> int:
        return int(self._once(GET_COUNT + method)[0])

    def inputs(self, method: str, index: int) -> Arguments:
        return self._once(sample_method(method, index))

    @functools.cached_property
    def _samples(self) -> Any:
        return self._load(profiled=False)

    def _once(self, method: str) -> Arguments:
        program = self._samples
        with _explained():
            return tuple(program.load_method(method).call([]))

    def profile(self, method: str, calls: list[Arguments]) -> Profile:
        program = self._load(profiled=True)
        with _explained(), tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
            loaded = program.load_method(method)
            for arguments in calls:
                loaded.call(arguments)
            program.write_etdump_result_to_file(str(Path(folder, "dump")))
            return Path(folder, "dump").read_bytes()
