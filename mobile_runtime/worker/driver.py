"""Makes the calls of a request in this process. It judges nothing."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from msgspec.structs import replace

from inflaters.errors import Error, ModelError, NotFoundError
from mobile_runtime.support.torch_messages import cause, quiet_torch, torch_errors
from mobile_runtime.support.torch_setup import load_libraries
from mobile_runtime.support.wording import no_method_for_samples
from mobile_runtime.wire.leaves import input_reports, output_leaves, written_leaves
from mobile_runtime.wire.protocol import (
    Call,
    HostCall,
    ModelFile,
    Probing,
    Request,
    Scenario,
    Started,
    Workload,
)
from mobile_runtime.wire.trials import Trial
from mobile_runtime.worker.contender import Callee, Contender
from mobile_runtime.worker.engines.base import Method, Model, OtherEngineError
from mobile_runtime.worker.engines.table import ENGINES
from mobile_runtime.worker.feeds import Feeder, FeedError, unpacked

T = TypeVar("T")


@contextlib.contextmanager
def started(request: Request) -> Iterator[Started]:
    """Set this process up for the request's engines."""
    load_libraries(request.libraries)
    engines = [ENGINES[workload.model.engine] for workload in request.workloads]
    for engine, workload in zip(engines, request.workloads, strict=True):
        engine.load_kernels(workload.kernels)
    with contextlib.ExitStack() as settings, torch.no_grad(), quiet_torch():
        files = (file for x in request.workloads for file in (x.model, x.bundle))
        for file in {file.path: file for file in files}.values():
            settings.enter_context(ENGINES[file.engine].prepared(file))
        in_force = [
            settings.enter_context(engine.quantized_engine(request.quantized_engine))
            for engine in engines
        ]
        yield Started(" and ".join(dict.fromkeys(x.runtime() for x in engines)), in_force[0])


class Driver:
    """Holds one workload's loaded models between its scenarios."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._models: dict[ModelFile, Model] = {}
        self._in_session: ModelFile | None = None  # whose loaded model holds a session's state

    def counts(self) -> dict[str, int]:
        """Ask the file how many samples each of its methods has."""
        bundle = self._loaded(self._workload.bundle)
        return {method: bundle.count(method) for method in bundle.methods_with_samples()}

    def run(self, scenario: Scenario, heartbeat: Callable[[], None]) -> list[Trial]:
        """Make the scenario's calls in order, up to the first that fails."""
        if scenario.reset:
            self._unload_model()
        return self._on_some_engine(functools.partial(self._run, scenario, heartbeat))

    def answer(self, call: HostCall) -> Trial:
        """Make one call of a session."""
        if call.reset:
            self._unload_model()
        arguments = tuple(map(unpacked, call.arguments))

        def run(file: ModelFile) -> Trial:
            if self._in_session not in (None, file):
                raise ModelError(
                    f"Python cannot pass these arguments of {call.method} to the lite interpreter, "
                    "which holds the state of the calls before; use --device native"
                )
            method = self._method(file, call.method)
            try:
                leaves = output_leaves(method.run(arguments))
            except torch_errors() as error:
                if isinstance(error, Error):
                    raise
                self._unload_model()
                return Trial(call.method, 0, "", None, [], error=cause(error))
            self._in_session = file
            return Trial(call.method, 0, self._loaded(file).engine, None, leaves)

        return self._on_some_engine(run, self._in_session)

    def contender(self, scenario: Scenario, heartbeat: Callable[[], None]) -> Contender:
        """Load the model again and run the scenario once, so that it is ready to be timed."""
        return self._on_some_engine(functools.partial(self._contender, scenario, heartbeat))

    def _on_some_engine(self, work: Callable[[ModelFile], T], file: ModelFile | None = None) -> T:
        try:
            return work(file or self._workload.model)
        except OtherEngineError as other:
            return work(replace(self._workload.model, engine=other.engine))

    def _unload_model(self) -> None:
        model, self._in_session = self._workload.model.path, None
        self._models = {file: x for file, x in self._models.items() if file.path != model}

    def _loaded(self, file: ModelFile) -> Model:
        if file not in self._models:
            self._models[file] = ENGINES[file.engine].load(file)
        return self._models[file]

    def _method(self, file: ModelFile, name: str) -> Method:
        method = self._loaded(file).method(name)
        if method is None:
            raise NotFoundError(no_method_for_samples(file.path, name))
        return method

    def _bundle(self, file: ModelFile) -> Model:
        bundle = self._workload.bundle
        return self._loaded(file if bundle.path == file.path else bundle)

    def _run(
        self, scenario: Scenario, heartbeat: Callable[[], None], file: ModelFile
    ) -> list[Trial]:
        feeder, trials = Feeder(self._bundle(file).inputs), []
        for call in scenario.calls:
            heartbeat()
            trials.append(self._call(file, feeder, call, scenario.probing))
            if trials[-1].error is not None:
                break
        return trials

    def _call(self, file: ModelFile, feeder: Feeder, call: Call, probing: Probing | None) -> Trial:
        method, inputs = self._method(file, call.called), None
        try:
            before = torch.get_rng_state()
            stored = feeder.advance(call)
            between = torch.get_rng_state()
            inputs = input_reports(stored or ())
            arguments = feeder.arguments(call)
            given = inputs if arguments is stored else input_reports(arguments)
            result, seen = (
                method.probe(arguments, probing) if probing else (method.run(arguments), ())
            )
            leaves = output_leaves(feeder.finish(call, result))
            if call.row is None:
                leaves += written_leaves(arguments, given)
        except torch_errors() as error:
            if isinstance(error, Error) and not isinstance(error, FeedError):
                raise
            return Trial(call.method, call.index, "", inputs, [], error=cause(error))
        randomness = "" if torch.equal(between, torch.get_rng_state()) else "method"
        randomness = randomness if torch.equal(before, between) else "input"
        engine = self._loaded(file).engine
        return Trial(call.method, call.index, engine, inputs, leaves, randomness, seen=seen)

    def _contender(
        self, scenario: Scenario, heartbeat: Callable[[], None], file: ModelFile
    ) -> Contender:
        def load() -> Callee:
            self._unload_model()
            methods = {call.called: self._method(file, call.called) for call in scenario.calls}
            return Callee(methods, lambda *sample: self._bundle(file).inputs(*sample))

        self._models.clear()
        return Contender(file.engine, scenario, load, heartbeat)
