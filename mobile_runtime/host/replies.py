"""Checks a worker's events against its request, so that a missing result cannot pass."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from inflaters.errors import DeviceError
from mobile_runtime.host.executors import Reply
from mobile_runtime.host.jobs import Subject
from mobile_runtime.support.torch_messages import cause
from mobile_runtime.wire.leaves import Leaf
from mobile_runtime.wire.protocol import (
    Call,
    Cooled,
    Counted,
    Event,
    OutputReport,
    Ran,
    Request,
    Started,
    Timed,
)
from mobile_runtime.wire.trials import Trial


def garbled(how: str) -> DeviceError:
    return DeviceError(
        f"The runner's reply is not understood: {how}. "
        "Check the connection, or build the runner again."
    )


def checked_reply(
    request: Request, events: list[Event], data: IO[bytes], subject: Subject
) -> Reply:
    """Return the reply, or raise if events are missing. `data` has each `Ran`'s outputs in turn."""
    if not isinstance(events[0], Started):
        raise garbled("its start is missing")
    runs = [event for event in events if isinstance(event, Ran)]
    timings = [event for event in events if isinstance(event, Timed)]
    counts = [event.counts for event in events if isinstance(event, Counted)]
    _check_timings(request, timings)
    _check_complete(request, runs, timings)
    if len(counts) != (0 if request.workloads[0].scenarios else 1):
        raise garbled("it counts other samples than were asked for")
    trials = _trials(request, runs, data, subject)
    cooling_s = sum(event.seconds for event in events if isinstance(event, Cooled))
    return Reply(events[0], trials, timings, counts[0] if counts else {}, cooling_s)


def _check_timings(request: Request, timings: Sequence[Timed]) -> None:
    for timed in timings:
        rounds = [len(one.times_ns) for one in timed.subjects]
        if not request.timing or len(rounds) != len(request.workloads) or len(set(rounds)) != 1:
            raise garbled("it has times that were not asked for")
        if request.timing.counter and (
            rounds[0] != request.timing.runs or not all(min(x.times_ns) for x in timed.subjects)
        ):
            raise garbled("it has counts that were not asked for")
        for workload, one in zip(request.workloads, timed.subjects, strict=True):
            calls = (
                len(workload.scenarios[timed.scenario].calls)
                if timed.scenario < len(workload.scenarios)
                else 1
            )
            if list(map(len, one.calls_ns)) != ([calls] * rounds[0] if calls > 1 else []):
                raise garbled("it has times for other calls than were asked for")
            waits = zip(one.waits_ns, one.times_ns, strict=False)
            if len(one.waits_ns) not in (0, rounds[0]) or any(a and a >= b for a, b in waits):
                raise garbled("its waits do not fit its times")


def _check_complete(request: Request, runs: Sequence[Ran], timings: Sequence[Timed]) -> None:
    scenarios = request.workloads[0].scenarios
    answers = collections.Counter([*(x.scenario for x in runs), *(x.scenario for x in timings)])
    if max(answers, default=-1) >= len(scenarios):
        raise garbled("it answers for a sample that was not asked for")
    if request.timing and any(ran.error is None for ran in runs):
        raise garbled("it has outputs that were not asked for")
    if not request.timing and [ran.scenario for ran in runs] != sorted(answers.elements()):
        raise garbled("its answers are out of order")
    failed = {ran.scenario for ran in runs if ran.error is not None}
    for number, scenario in enumerate(scenarios):
        wanted = request.timing.processes if request.timing else len(scenario.calls)
        cut_short = number in failed and not request.timing and answers[number] < wanted
        if answers[number] != wanted and not cut_short:
            first = scenario.calls[0]
            raise garbled(f"it has {answers[number]} answers for {first.method}[{first.index}]")


def _trials(
    request: Request, runs: Sequence[Ran], data: IO[bytes], subject: Subject
) -> Iterator[Trial]:
    def trial(call: Call, ran: Ran) -> Trial:
        leaves = leaves_of(ran, data.read(ran.data_bytes))
        if call.row is not None and ran.error is None and len(leaves) != 1:
            raise garbled("a token's logits are missing")
        error = None if ran.error is None else cause(ran.error)
        facts = ran.engine, ran.inputs, leaves, ran.randomness, error, ran.seen
        return Trial(call.method, call.index, *facts)

    data.seek(0)
    for number, own in itertools.groupby(runs, lambda ran: ran.scenario):
        calls = map(trial, request.workloads[0].scenarios[number].calls, own)
        # Timing reports only that a run failed, and not in which of its calls.
        yield next(calls) if request.timing else subject.trial(number, calls)


def leaves_of(ran: Ran, data: bytes) -> list[Leaf]:
    """Read a call's outputs from the bytes that followed its event."""
    return [_leaf(report, data) for report in ran.outputs]


def _leaf(report: OutputReport, data: bytes) -> Leaf:
    if report.stored_as is None:
        return Leaf(report.keys, report.dtype, None)
    try:
        values = np.frombuffer(data, report.stored_as, math.prod(report.shape), report.offset)
        return Leaf(report.keys, report.dtype, values.reshape(report.shape))
    except (ValueError, OverflowError) as error:
        raise garbled("an output is cut short") from error
