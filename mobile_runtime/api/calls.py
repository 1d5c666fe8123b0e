"""Runs a model in this process, and lists the calls that a sample makes with their arguments."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inflaters.errors import ModelError, NotFoundError
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.host.scenarios import calls_of
from mobile_runtime.manifest.model import Key
from mobile_runtime.support.torch_messages import cause, torch_errors
from mobile_runtime.support.wording import no_method
from mobile_runtime.wire.leaves import Leaf, output_leaves
from mobile_runtime.worker import driver
from mobile_runtime.worker.engines.base import LoadError, Model, OtherEngineError
from mobile_runtime.worker.engines.table import ENGINES
from mobile_runtime.worker.engines.torchscript import undisturbed
from mobile_runtime.worker.feeds import Feeder, FeedError


@dataclass(frozen=True)
class MadeCall:
    method: str
    arguments: tuple[Any, ...]  # nested as the method's author had them
    place: str  # what reports call it


class LocalSession:
    """Like `Session`, but runs the model in this process, on the engine's own kind of values."""

    def __init__(self, model: ModelInfo) -> None:
        self.model = model
        self._loaded: dict[str, Model] = {}

    def loaded(self, engine: Any = None) -> Model:
        file = self.model.for_worker
        engine = engine or file.engine
        if engine not in self._loaded:
            self._loaded[engine] = ENGINES[engine].load(file)
        return self._loaded[engine]

    def result(self, method: str, arguments: Sequence[Any], place: str) -> Any:
        with self.explaining(place):
            try:
                return self._run(self.loaded(), method, arguments)
            except OtherEngineError as other:
                return self._run(self.loaded(other.engine), method, arguments)

    def call(self, method: str, arguments: Sequence[Any], place: str = "") -> list[Leaf]:
        return output_leaves(self.result(method, arguments, place or method))

    def reset(self) -> None:
        self._loaded.clear()

    @contextlib.contextmanager
    def explaining(self, place: str) -> Iterator[None]:
        failures: tuple[type[Exception], ...] = (FeedError, *torch_errors())
        try:
            yield
        except LoadError as error:
            raise self.model.load_error(self.model.path, error.reason) from error
        except failures as error:
            raise ModelError(
                f"{self.model.path} failed in {place}: {cause(error)}. "
                "Check that this input is one that the model takes."
            ) from error

    def _run(self, loaded: Model, name: str, arguments: Sequence[Any]) -> Any:
        method = loaded.method(name)
        if method is None:
            raise NotFoundError(no_method(self.model.path, name, self.model.signatures))
        return method.run(tuple(arguments))


@contextlib.contextmanager
def local_session(job: Job) -> Iterator[LocalSession]:
    """Load the job's one model here, with its kernels and its quantized engine."""
    with undisturbed(), driver.started(job.request({path: path for path in job.files()})):
        yield LocalSession(job.subjects[0].model)


def made_calls(job: Job, keys: Sequence[Key]) -> Iterator[list[MadeCall]]:
    """Yield each sample's calls. A scenario is run here, to get the arguments of later calls."""
    (subject,) = job.subjects
    with local_session(job) as session:
        source = LocalSession(subject.source)
        for key in keys:
            session.reset()
            yield list(_calls_of_sample(subject, key, session, source))


def _calls_of_sample(
    subject: Subject, key: Key, session: LocalSession, source: LocalSession
) -> Iterator[MadeCall]:
    model, place = subject.model, subject.manifest.place(key)
    calls, nesting = calls_of(model, subject.manifest, key, timing=False), model.argument_nesting()
    feeder = Feeder(lambda method, index: source.loaded().inputs(method, index))
    for number, call in enumerate(calls, 1):
        where = f"{place}, call {number}" if calls[1:] else place
        with source.explaining(where):
            feeder.advance(call)
            arguments = feeder.arguments(call)
        yield MadeCall(
            call.called, nesting.get(call.called, tuple)(copy.deepcopy(arguments)), where
        )
        if number < len(calls):
            feeder.finish(call, session.result(call.called, arguments, where))
