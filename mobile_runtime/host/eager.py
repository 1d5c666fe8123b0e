"""Runs a job's samples and scenarios on a Python model, in place of the file that holds them."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.jobs import Job
from mobile_runtime.wire.protocol import ModelFile
from mobile_runtime.wire.trials import Trial

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class _Method:
    run: Callable[[Arguments], Any]


@dataclass(frozen=True)
class EagerModel:
    """Takes and gives nested values, whatever the file's engine does."""

    inputs: Callable[[str, int], Arguments]  # of a stored sample, by its method and index
    methods: Mapping[str, Callable[[Arguments], Any]]
    engine: str = "eager"

    def method(self, name: str) -> _Method:
        return _Method(self.methods[name])


def eager_trials(job: Job, load: Callable[[], EagerModel]) -> Iterator[Trial]:
    """Yield a trial for each of the job's keys. `load` gives the model in its first state."""
    from mobile_runtime.worker.driver import Driver  # which imports torch

    class EagerDriver(Driver):
        def _loaded(self, file: ModelFile) -> Any:
            if file not in self._models:
                self._models[file] = cast(Any, load())
            return self._models[file]

    (subject,) = job.subjects
    unflattened = copy.copy(subject.model)
    for name in ("engine_keys", "engine_links", "nested_trial"):
        setattr(unflattened, name, functools.partial(getattr(ModelInfo, name), unflattened))
    subject = replace(subject, model=unflattened)
    (workload,) = replace(job, subjects=(subject,)).request({x: x for x in job.files()}).workloads
    driver = EagerDriver(workload)
    for number, scenario in enumerate(workload.scenarios):
        yield subject.trial(number, driver.run(scenario, lambda: None))
