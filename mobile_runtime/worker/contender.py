"""One model with its scenario, as the stopwatch times it. native/contender.h is its twin."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mobile_runtime.support.torch_messages import torch_errors
from mobile_runtime.wire.leaves import input_reports
from mobile_runtime.wire.protocol import Profile, Scenario
from mobile_runtime.worker import memory
from mobile_runtime.worker.engines.base import Arguments, Meter, Method, timed
from mobile_runtime.worker.engines.torchscript import stop_optimising
from mobile_runtime.worker.feeds import Feeder
from mobile_runtime.worker.meters import QueueClock

_PROFILED = 5


@dataclass(frozen=True)
class Callee:
    """A freshly loaded model."""

    methods: Mapping[str, Method]  # those that the scenario calls
    regenerate: Callable[[str, int], Arguments]


class Contender:
    """A model that is being timed. Creating one loads the model, and runs the scenario once."""

    def __init__(
        self,
        engine: str,
        scenario: Scenario,
        load: Callable[[], Callee],
        heartbeat: Callable[[], None],
    ) -> None:
        self.engine, self._calls = engine, scenario.calls
        self._load, self._heartbeat = load, heartbeat
        self._lifetime, self._age = scenario.lifetime, 1  # in runs since the model was loaded
        self.restores = 0
        self.times: list[int] = []  # of each run, or its instructions if the meter counts those
        self.call_times: list[list[int]] = []  # of each call in each run, if there are several
        self.waits: list[int] = []  # for a CPU, in each run, if the meter tells
        self.baseline = memory.own_memory()
        self._callee, self.load_ns = timed(load)
        self._reusable: Arguments | None = None  # the arguments of a lone call that spares them
        first = self._calls[0]
        if len(self._calls) > 1 or first.feeds:
            memory.reset_peak_memory()
            self.first_ns = sum(self._run(timed, first=True))
            return
        arguments = self.regenerate()
        before = input_reports(arguments)
        memory.reset_peak_memory()
        self.first_ns = self._callee.methods[first.called].time(arguments, first=True)[1]
        self._reusable = arguments if input_reports(arguments) == before else None

    def regenerate(self) -> Arguments:
        return self._callee.regenerate(self._calls[0].method, self._calls[0].index)

    def run(self, meter: Meter) -> None:
        """Measure the scenario once. A model whose state overruns is loaded again, unmeasured."""
        if self._age == self._lifetime:
            self._restore()
        try:
            times = self._run(meter)
        except torch_errors():
            if not self._age:
                raise
            self._lifetime = self._age
            self._restore()
            times = self._run(meter)
        self._age += 1
        self.times.append(sum(times))
        if isinstance(meter, QueueClock):
            self.waits.append(meter.waited)
        if len(times) > 1:
            self.call_times.append(times)

    def profile(self) -> Profile:
        """Profile the scenario's last call, from the saved state if that has to be restored."""
        if self._lifetime:
            self._restore()
        feeder, (*earlier, last) = Feeder(self._callee.regenerate), self._calls
        for call in earlier:
            feeder.advance(call)
            feeder.finish(call, self._callee.methods[call.called].run(feeder.arguments(call)))
        calls = []
        for _ in range(min(self._lifetime or _PROFILED, _PROFILED)):
            feeder.forget_sample()
            feeder.advance(last)
            calls.append(feeder.arguments(last))
        return self._callee.methods[last.called].profile(calls)

    def _restore(self) -> None:
        stop_optimising()  # or every run would pay for that again
        del self._callee  # first, or two models would count as its memory
        self._callee, self._age = self._load(), 0
        self.restores += 1

    def _run(self, meter: Meter, *, first: bool = False) -> list[int]:
        methods = self._callee.methods
        if isinstance(meter, QueueClock):
            meter.waited = 0
        if self._reusable is not None:
            return [methods[self._calls[0].called].time(self._reusable, meter)[1]]
        feeder, times = Feeder(self._callee.regenerate), []
        for call in self._calls:
            self._heartbeat()
            feeder.advance(call)
            result, elapsed = methods[call.called].time(feeder.arguments(call), meter, first=first)
            if call.keep is not None:
                feeder.finish(call, result())
            times.append(elapsed)
        return times
