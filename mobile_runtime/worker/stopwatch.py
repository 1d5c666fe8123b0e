"""Times one scenario, on one model or on two by turns. native/measure.h is its twin."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence

from mobile_runtime.wire.protocol import Measurement, Timing
from mobile_runtime.worker import memory
from mobile_runtime.worker.contender import Contender
from mobile_runtime.worker.engines.base import Meter, timed

_BLOCK, _MOST_WARMUP, _LEAST_RUNS, _MOST_RUNS, _REGENERATIONS = 5, 200, 5, 10_000, 5


def _take_turns(
    contenders: Sequence[Contender], timing: Timing, heartbeat: Callable[[], None], meter: Meter
) -> list[list[int]]:
    """Warm up and measure. The contenders keep their readings; return those of the warm-up."""

    def rounds(done: Callable[[int, float], bool]) -> list[list[int]]:
        """Call the contenders in an order that flips each round: AB, BA, AB, ..."""
        for contender in contenders:
            contender.times, contender.call_times, contender.waits = [], [], []
        start = time.monotonic()
        while not done(count := len(contenders[0].times), time.monotonic() - start):
            heartbeat()
            for contender in contenders[:: -1 if count % 2 else 1]:
                if timing.pause:
                    time.sleep(timing.pause)
                contender.run(meter)
        return [contender.times for contender in contenders]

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
    warmups = rounds(warm)
    rounds(enough)
    gc.enable()
    return warmups


def measure(
    contenders: Sequence[Contender],
    timing: Timing,
    heartbeat: Callable[[], None],
    profile: bool,
    meter: Meter,
) -> list[Measurement]:
    warmups = _take_turns(contenders, timing, heartbeat, meter)
    peak = memory.own_memory(peak=True)
    regenerations = 1 if timing.counter else _REGENERATIONS  # each is slow under Callgrind
    return [
        Measurement(
            contender.engine,
            contender.load_ns,
            [timed(contender.regenerate)[1] for _ in range(regenerations)],
            contender.first_ns,
            warmup,
            contender.times,
            None
            if peak is None or contender.baseline is None
            else max(peak - contender.baseline, 0),
            contender.profile() if profile else [],
            contender.call_times,
            contender.restores,
            contender.waits,
        )
        for contender, warmup in zip(contenders, warmups, strict=True)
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
