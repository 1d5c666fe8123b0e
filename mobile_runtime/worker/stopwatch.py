"""Times one sample, on one model or on two by turns. native/measure.h is its twin."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mobile_runtime.wire.protocol import Measurement, Profile, Timing
from mobile_runtime.worker import memory
from mobile_runtime.worker.engines.base import Arguments, Method, timed

_BLOCK, _MOST_WARMUP, _LEAST_RUNS, _MOST_RUNS = 5, 200, 5, 10_000
_REGENERATIONS = _PROFILED = 5


@dataclass
class Contender:
    """One model with its sample, loaded and called once."""

    engine: str
    method: Method
    regenerate: Callable[[], Arguments]
    arguments: Arguments | None  # None if the method writes into them
    load_ns: int
    first_ns: int
    baseline: int | None  # of memory, before loading
    times: list[int] = field(default_factory=list)

    def call(self) -> None:
        arguments = self.regenerate() if self.arguments is None else self.arguments
        self.times.append(self.method.time(arguments))

    def profile(self) -> Profile:
        return self.method.profile([self.regenerate() for _ in range(_PROFILED)])


def measure(
    contenders: Sequence[Contender], timing: Timing, heartbeat: Callable[[], None], profile: bool
) -> list[Measurement]:
    def rounds(done: Callable[[int, float], bool]) -> list[list[int]]:
        """Call the contenders in an order that flips each round: AB, BA, AB, ..."""
        start = next_beat = time.monotonic()
        while not done(count := len(contenders[0].times), (now := time.monotonic()) - start):
            if now >= next_beat:
                heartbeat()
                next_beat = now + 0.5
            for contender in contenders[:: -1 if count % 2 else 1]:
                if timing.pause:
                    time.sleep(timing.pause)
                contender.call()
        taken = [contender.times for contender in contenders]
        for contender in contenders:
            contender.times = []
        return taken

    def warm(count: int, seconds: float) -> bool:
        if timing.warmup is not None:
            return count >= timing.warmup
        out_of_time = count >= _MOST_WARMUP or (count >= 2 and seconds > timing.seconds)
        return out_of_time or all(_steady(contender.times) for contender in contenders)

    def enough(count: int, seconds: float) -> bool:
        if timing.runs is not None or count < _LEAST_RUNS:
            return count >= (timing.runs or _LEAST_RUNS)
        precision = timing.precision
        precise = precision is not None and all(_precise(s.times, precision) for s in contenders)
        return precise or count >= _MOST_RUNS or seconds > timing.seconds

    gc.disable()
    warmups, times = rounds(warm), rounds(enough)
    gc.enable()
    peak = memory.own_memory(peak=True)
    return [
        Measurement(
            contender.engine,
            contender.load_ns,
            [timed(contender.regenerate)[1] for _ in range(_REGENERATIONS)],
            contender.first_ns,
            warmup,
            kept,
            None
            if peak is None or contender.baseline is None
            else max(peak - contender.baseline, 0),
            contender.profile() if profile else [],
        )
        for contender, warmup, kept in zip(contenders, warmups, times, strict=True)
    ]


def _steady(times: list[int]) -> bool:
    """Return whether the last block of calls was no longer faster than the one before."""
    if len(times) < 2 * _BLOCK:
        return False
    return statistics.median(times[-_BLOCK:]) >= 0.98 * statistics.median(
        times[-2 * _BLOCK : -_BLOCK]
    )


def _precise(times: list[int], precision: float) -> bool:
    """Return whether the median's 95% interval is within `precision` of it."""
    if len(times) % (4 * _BLOCK):
        return False
    ordered, middle = sorted(times), len(times) // 2
    reach = math.ceil(0.98 * math.sqrt(len(times)))
    return ordered[middle + reach] - ordered[middle - reach] <= 2 * precision * ordered[middle]
