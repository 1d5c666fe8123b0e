"""Makes the calls of a request in this process. It judges nothing."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from msgspec.structs import replace

from inflaters.errors import Error, NotFoundError
from mobile_runtime.support.torch_errors import cause, quiet_torch, torch_errors
from mobile_runtime.wire.leaves import input_reports, output_leaves
from mobile_runtime.wire.protocol import (
    Call,
    ModelFile,
    Probing,
    Request,
    Scenario,
    Started,
    Subject,
)
from mobile_runtime.wire.trials import Trial
from mobile_runtime.worker import memory
from mobile_runtime.worker.engines.base import Arguments, Method, Model, OtherEngineError, timed
from mobile_runtime.worker.engines.table import ENGINES
from mobile_runtime.worker.engines.torchscript import load_libraries
from mobile_runtime.worker.stopwatch import Contender

T = TypeVar("T")


@contextlib.contextmanager
def started(request: Request) -> Iterator[Started]:
    """Set this process up for the request's engines."""
    load_libraries(request.libraries)
    engines = [ENGINES[subject.model.engine] for subject in request.subjects]
    with contextlib.ExitStack() as settings, torch.no_grad(), quiet_torch():
        in_force = [
            settings.enter_context(engine.quantized_engine(request.quantized_engine))
            for engine in engines
        ]
        yield Started(" and ".join(dict.fromkeys(x.runtime() for x in engines)), in_force[0])


class Driver:
    """Holds one subject's loaded models between its scenarios."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._models: dict[ModelFile, Model] = {}

    def counts(self) -> dict[str, int]:
        """Ask the file how many samples each of its methods has."""
        bundle = self._loaded(self._subject.bundle)
        return {method: bundle.count(method) for method in bundle.methods_with_samples()}

    def run(self, scenario: Scenario) -> list[Trial]:
        """Make the scenario's calls in order, up to the first that fails."""
        if scenario.reset:
            self._unload_model()
        return self._on_some_engine(functools.partial(self._run, scenario))

    def contender(self, scenario: Scenario) -> Contender:
        """Load the model afresh and call it once, so that it is ready to be timed."""
        return self._on_some_engine(functools.partial(self._contender, scenario))

    def _on_some_engine(self, work: Callable[[ModelFile], T]) -> T:
        try:
            return work(self._subject.model)
        except OtherEngineError as other:
            return work(replace(self._subject.model, engine=other.engine))

    def _unload_model(self) -> None:
        model = self._subject.model.path
        self._models = {file: x for file, x in self._models.items() if file.path != model}

    def _loaded(self, file: ModelFile) -> Model:
        if file not in self._models:
            self._models[file] = ENGINES[file.engine].load(file)
        return self._models[file]

    def _method(self, file: ModelFile, name: str) -> Method:
        method = self._loaded(file).method(name)
        if method is None:
            raise NotFoundError(
                f"{file.path} has no method {name!r}, so these samples are for another model."
            )
        return method

    def _regenerator(self, file: ModelFile, call: Call) -> Callable[[], Arguments]:
        bundle = self._subject.bundle
        maker = self._loaded(file if bundle.path == file.path else bundle)
        return functools.partial(maker.inputs, call.method, call.index)

    def _run(self, scenario: Scenario, file: ModelFile) -> list[Trial]:
        trials = []
        for call in scenario.calls:
            trials.append(self._call(file, call, scenario.probing))
            if trials[-1].error is not None:
                break
        return trials

    def _call(self, file: ModelFile, call: Call, probing: Probing | None) -> Trial:
        method, regenerate = self._method(file, call.method), self._regenerator(file, call)
        inputs = None
        try:
            before = torch.get_rng_state()
            arguments = regenerate()
            between = torch.get_rng_state()
            inputs = input_reports(arguments)
            result, seen = (
                method.probe(arguments, probing) if probing else (method.run(arguments), ())
            )
            leaves = output_leaves(result)
        except Error:
            raise
        except torch_errors() as error:
            return Trial(call.method, call.index, "", inputs, [], error=cause(error))
        randomness = "" if torch.equal(between, torch.get_rng_state()) else "method"
        randomness = randomness if torch.equal(before, between) else "input"
        engine = self._loaded(file).engine
        return Trial(call.method, call.index, engine, inputs, leaves, randomness, seen=seen)

    def _contender(self, scenario: Scenario, file: ModelFile) -> Contender:
        (call,) = scenario.calls
        self._models.clear()
        baseline = memory.own_memory()
        method, load_ns = timed(lambda: self._method(file, call.method))
        regenerate = self._regenerator(file, call)
        arguments = regenerate()
        before = input_reports(arguments)
        memory.reset_peak_memory()
        first_ns = method.time(arguments, first=True)
        reusable = arguments if input_reports(arguments) == before else None
        return Contender(file.engine, method, regenerate, reusable, load_ns, first_ns, baseline)
