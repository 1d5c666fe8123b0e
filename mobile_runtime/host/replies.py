"""What a worker said, checked against what it was asked."""

import collections
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from inflaters.errors import DeviceError
from mobile_runtime.formats.executorch.plans import Plan
from mobile_runtime.formats.executorch.slots import nested
from mobile_runtime.support.torch_errors import cause
from mobile_runtime.wire import protocol
from mobile_runtime.wire.leaves import Leaf
from mobile_runtime.wire.protocol import Event, Job, OutputReport
from mobile_runtime.wire.trials import Trial


@dataclass
class Reply:
    data: IO[bytes]  # the outputs of every `Ran`, one after another
    plans: Mapping[str, Plan]  # of a .pte, whose worker knows only flat lists
    events: list[Event] = field(default_factory=list)

    @property
    def started(self) -> protocol.Started:
        return next(event for event in self.events if isinstance(event, protocol.Started))

    def trials(self) -> Iterator[Trial]:
        self.data.seek(0)
        for ran in self.events:
            if isinstance(ran, protocol.Ran):
                data = self.data.read(ran.data_bytes)
                leaves = [_leaf(report, data) for report in ran.outputs]
                error = ran.error and cause(ran.error)
                facts = ran.method, ran.index, ran.engine, ran.inputs
                trial = Trial(*facts, leaves, ran.randomness, error)
                yield nested(self.plans[ran.method], trial) if ran.method in self.plans else trial


def _leaf(report: OutputReport, data: bytes) -> Leaf:
    if report.stored_as is None:
        return Leaf(report.keys, report.dtype, None)
    try:
        values = np.frombuffer(data, report.stored_as, math.prod(report.shape), report.offset)
        return Leaf(report.keys, report.dtype, values.reshape(report.shape))
    except (ValueError, OverflowError) as error:
        raise _garbled("an output is cut short") from error


def _garbled(how: str) -> DeviceError:
    return DeviceError(
        f"The runner's reply is not understood: {how}. "
        "Check the connection, or build the runner again."
    )


def check_answers(job: Job, events: list[Event]) -> None:
    """A sample that a reply left out must not count as passed."""
    if not isinstance(events[0], protocol.Started):
        raise _garbled("its start is missing")
    answers = [event for event in events if isinstance(event, protocol.Ran | protocol.Timed)]
    for timed in (answer for answer in answers if isinstance(answer, protocol.Timed)):
        rounds = [len(one.times_ns) for one in timed.subjects]
        if not job.timing or len(rounds) != len(job.subjects) or len(set(rounds)) != 1:
            raise _garbled("it has times that were not asked for")
    counts = collections.Counter((answer.method, answer.index) for answer in answers)
    asked = collections.Counter(
        (task.method, index) for task in job.tasks or () for index in task.indices or ()
    )
    open_ended = {task.method for task in job.tasks or () if task.indices is None}
    times = job.timing.processes if job.timing else 1
    for method, index in {*asked, *counts} if job.tasks else ():
        if method not in open_ended and counts[method, index] != times * asked[method, index]:
            raise _garbled(f"it has {counts[method, index]} answers for {method}[{index}]")
