"""Runs samples in this process. It judges nothing."""

import functools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import torch

from inflaters.errors import Error, InvalidTypeError, NotFoundError
from mobile_runtime.support.torch_errors import cause, torch_errors
from mobile_runtime.wire.leaves import input_reports, output_leaves
from mobile_runtime.wire.protocol import InputReport, Task
from mobile_runtime.wire.trials import Trial
from mobile_runtime.worker import memory
from mobile_runtime.worker.engines import Arguments, Engine, Source, load_engine
from mobile_runtime.worker.engines.torchscript import fits_lite
from mobile_runtime.worker.stopwatch import Ready, timed

T = TypeVar("T")
_LITE_TYPE_ERRORS = ("cannot infer type", "Expected a value of type")
# The call worked, but its result is of a class that only the model's author has in Python.
_UNSEEN_OUTPUT = re.compile(
    r"Unknown reference to ScriptClass|(INTERNAL ASSERT|Internal error).*__torch__.*not found", re.S
)
_UNSEEN = object()


class _NeedsFullEngineError(Exception):
    """The lite binding cannot pass a sample's arguments; see `fits_lite`."""


class Runner:
    """`samples` is `model` itself, or its companion."""

    def __init__(self, model: Source, samples: Source) -> None:
        self._model, self._samples = model, samples
        self._engines: dict[Source, Engine] = {}
        self._inputs: list[InputReport] | None = None

    def unload(self) -> None:
        self._engines.clear()

    def calls(self, tasks: list[Task] | None) -> Iterator[tuple[Task, int]]:
        if tasks is None:
            tasks = [Task(name, None, True) for name in self._engine(self._samples).info()]
        for task in tasks:
            indices = task.indices
            if indices is None:
                indices = list(range(self._engine(self._samples).count(task.method)))
            yield from ((task, index) for index in indices)

    def run(self, task: Task, index: int) -> Trial:
        self._inputs = None
        try:
            return self._on_some_engine(functools.partial(self._run, task.method, index))
        except Error:
            raise
        except torch_errors() as error:
            return Trial(task.method, index, "", self._inputs, [], error=cause(error))
        finally:
            if task.stateful:  # every sample starts from the state that the file was saved in
                kept = self._samples if self._samples != self._model else None
                self._engines = {key: value for key, value in self._engines.items() if key == kept}

    def ready(self, method: str, index: int) -> Ready:
        """The model, freshly loaded and called once."""
        return self._on_some_engine(functools.partial(self._ready, method, index))

    def _on_some_engine(self, step: Callable[[Source], T]) -> T:
        try:
            return step(self._model)
        except _NeedsFullEngineError:
            return step(replace(self._model, engine="jit"))

    def _engine(self, source: Source) -> Engine:
        if source not in self._engines:
            self._engines[source] = load_engine(source)
        return self._engines[source]

    def _regenerator(self, model: Source, method: str, index: int) -> Callable[[], Arguments]:
        maker = self._engine(model if self._samples == self._model else self._samples)
        return functools.partial(maker.inputs, method, index)

    def _first_call(self, model: Source, method: str, arguments: Arguments) -> tuple[Any, int]:
        engine = self._engine(model)
        if not engine.has(method):
            raise NotFoundError(
                f"{model.file!s} has no method {method!r}, so these samples are for another model."
            )
        if model.engine == "lite" and (method in model.not_for_lite or not fits_lite(arguments)):
            raise _NeedsFullEngineError
        start = time.perf_counter_ns()
        try:
            return engine.call(method, arguments)
        except RuntimeError as error:
            if _UNSEEN_OUTPUT.search(str(error)):
                return _UNSEEN, time.perf_counter_ns() - start
            if model.engine == "lite" and any(words in str(error) for words in _LITE_TYPE_ERRORS):
                raise _NeedsFullEngineError from error
            raise

    def _run(self, method: str, index: int, model: Source) -> Trial:
        engine, regenerate = self._engine(model), self._regenerator(model, method, index)
        before = torch.get_rng_state()
        arguments = regenerate()
        between = torch.get_rng_state()
        self._inputs = input_reports(arguments)
        leaves = output_leaves(self._first_call(model, method, arguments)[0])
        randomness = "" if torch.equal(between, torch.get_rng_state()) else "method"
        randomness = randomness if torch.equal(before, between) else "input"
        return Trial(method, index, engine.name, self._inputs, leaves, randomness)

    def _ready(self, method: str, index: int, model: Source) -> Ready:
        self.unload()
        baseline = memory.own_memory()
        engine, load = timed(lambda: self._engine(model))
        load += timed(lambda: engine.has(method))[1]
        regenerate = self._regenerator(model, method, index)
        arguments = regenerate()
        before = input_reports(arguments)
        memory.reset_peak_memory()
        output, first = self._first_call(model, method, arguments)
        if output is _UNSEEN:
            raise InvalidTypeError(
                f"{method} returns an object or an enum, which Python cannot receive, so it cannot "
                "be timed here. Use --device native, or choose another with --method."
            )
        reusable = arguments if input_reports(arguments) == before else None
        return Ready(engine, method, regenerate, reusable, load, first, baseline)
