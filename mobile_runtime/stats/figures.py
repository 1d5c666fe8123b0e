"""The statistics besides the median that can have a limit, such as p90, with their intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mobile_runtime.stats.intervals import Estimate
from mobile_runtime.wire.results import Process, SampleTiming

_LEAST = 1e-3  # stands in for a figure of zero, which has no logarithm


@dataclass(frozen=True)
class Reading:
    value: float
    interval: tuple[float, float] | None  # None: too few processes


@dataclass(frozen=True)
class Figure:
    """A statistic that has one value for each process."""

    of_process: Callable[[Process], float | None]
    paired: bool = True  # whether two models in one process met the same conditions

    def level(self, value: float, timing: SampleTiming, alpha: float) -> Reading:
        """Return `value`, which is this statistic of `timing`, with its confidence interval."""
        logs = self._logs(timing.processes)
        interval = None if logs is None else _estimate(logs).interval(alpha)
        return Reading(value, interval and (min(interval[0], value), max(interval[1], value)))

    def ratio(
        self, old: Sequence[Process], new: Sequence[Process], alpha: float, *, interleaved: bool
    ) -> Reading | None:
        """Return new over old, or None if a process lacks the figure."""
        before, after = self._logs(old), self._logs(new)
        if before is None or after is None:
            return None
        if interleaved and self.paired:
            ratio = _estimate(np.subtract(after, before).tolist())
        else:
            ratio = _estimate(after).minus(_estimate(before))
        return Reading(float(np.exp(ratio.value)), ratio.interval(alpha))

    def _logs(self, processes: Sequence[Process]) -> list[float] | None:
        values = [value for value in map(self.of_process, processes) if value is not None]
        if not values or len(values) < len(processes):
            return None
        return list(np.log(np.maximum(values, _LEAST)))


def _estimate(logs: Sequence[float]) -> Estimate:
    return Estimate.of([[value] for value in logs])


MEAN = Figure(lambda process: float(np.mean(process.own_times_us)))
P90 = Figure(lambda process: float(np.percentile(process.own_times_us, 90)))
LOAD = Figure(lambda process: process.load_us, paired=False)
TOKENS = Figure(lambda process: process.decode_tokens_per_s)
