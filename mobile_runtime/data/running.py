"""Streams a data set once through every model on every device."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inflaters.errors import InvalidValueError
from mobile_runtime.data.examples import Contestant, DataSet, Example, Metric, Window
from mobile_runtime.data.language import add_window
from mobile_runtime.data.limits import check_measurable, checks_of
from mobile_runtime.data.outputs import Scorer
from mobile_runtime.host.devices.base import Device
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.host.sessions import Session
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.verdicts import Limit, Reason
from mobile_runtime.wire.data import DataResult

Item = Example | Window
_GENERATING = ("forward", "prefill", "decode")  # the methods that a text may go to


@dataclass(frozen=True)
class Evaluation:
    """One model's results against the baseline, on one device."""

    result: DataResult
    checks: list[Reason]  # those that passed too


@dataclass(frozen=True)
class Setting:
    """Where and how the models run."""

    devices: Sequence[Device]
    threads: int
    cpus: Sequence[int]
    libraries: Sequence[PathLike]
    timeout: float
    progress: Progress


@dataclass(frozen=True)
class DataRun:
    """The data set's part in comparing two models: its limits, and how to run it."""

    limits: Sequence[Limit]
    classes: Sequence[str]
    notes: Sequence[str]  # complete once it has run
    gives_sample: bool  # whether the models have no samples, and are timed on its first example
    run: Callable[[Setting], list[Evaluation]]  # on each device


@dataclass(frozen=True)
class _Lane:
    """The workers on one device, the baseline's first, and a scorer for each of the others."""

    device: Device
    sessions: Sequence[Session]
    scorers: Sequence[Scorer]

    def start(self, item: Item, models: Sequence[Contestant]) -> Callable[[], None]:
        """Send an item to the workers.

        Return a function that waits for the outputs and scores them.
        """
        if isinstance(item, Window):
            tallies = [scorer.tally for scorer in self.scorers]
            return functools.partial(add_window, item, self.sessions, tallies)
        pending = []
        for model, session in zip(models, self.sessions, strict=True):
            if model.changes_state(item.method):
                session.reset()
            pending.append(session.submit(item.method, model.fitted(item), item.name))

        def finish() -> None:
            old, *others = (result() for result in pending)
            for model, scorer, new in zip(models[1:], self.scorers, others, strict=True):
                try:
                    scorer.add(item, old, new)
                except InvalidValueError as error:
                    where = f"{model.model.path}, on {item.name}"
                    raise InvalidValueError(f"{where}: {error}") from error

        return finish


def evaluate(
    models: Sequence[Contestant],
    data: DataSet,
    setting: Setting,
    limits: Sequence[Limit],
    metrics: Mapping[str, Metric],
) -> list[list[Evaluation]]:
    """Return an evaluation on each device for each model but the first, which is the baseline."""
    jobs = [
        replace(
            Job.of(Subject.of(x.model), libraries=setting.libraries, timeout=setting.timeout),
            threads=setting.threads,
            cpus=tuple(setting.cpus),
        )
        for x in models
    ]
    with contextlib.ExitStack() as workers:
        lanes = [
            _Lane(
                device,
                [workers.enter_context(OnDevice(silent, device).session(x)) for x in jobs],
                [Scorer(data, metrics) for _ in models[1:]],
            )
            for device in setting.devices
        ]

        def start(item: Item) -> list[Callable[[], None]]:
            return [lane.start(item, models) for lane in lanes]

        methods: set[str] = set()
        for done, (item, pending) in enumerate(_one_ahead(data.items, start), 1):
            methods.update([item.method] if item.method else _GENERATING)
            of = f" of {data.count:,}" if data.count else ""
            setting.progress(f"Running {done:,}{of}: {item.name}")
            for lane, finish in zip(lanes, pending, strict=True):
                finish()
                labelled = isinstance(item, Window) or bool(item.labels)
                check_measurable(limits, lane.scorers[0].tally, labelled=labelled)
    return [
        [_evaluation(lane.scorers[at], lane.device, limits, sorted(methods)) for lane in lanes]
        for at in range(len(models) - 1)
    ]


def _one_ahead(items: Iterable[Item], start: Callable[[Item], Any]) -> Iterator[tuple[Item, Any]]:
    """Yield each item with `start(item)`, one item late, so that workers always have input."""
    waiting: list[tuple[Item, Any]] = []
    for item in items:
        waiting.append((item, start(item)))
        if waiting[1:]:
            yield waiting.pop(0)
    yield from waiting


def _evaluation(
    scorer: Scorer, device: Device, limits: Sequence[Limit], methods: list[str]
) -> Evaluation:
    tally = scorer.finished()
    checks = checks_of(tally, limits, each_must_pass=not limits)
    return Evaluation(tally.result(scorer.data.source, device.name, methods), list(checks))
