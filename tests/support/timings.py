"""Made-up times, whose truth is known."""

import numpy as np

from mobile_runtime.api.criteria import Criteria, judged
from mobile_runtime.api.pairs import Runs
from mobile_runtime.manifest.model import Method
from mobile_runtime.stats.summaries import summarise
from mobile_runtime.verdicts import Limit
from mobile_runtime.wire import SampleTiming
from mobile_runtime.wire.protocol import Measurement


def timing(processes, name="forward"):
    """A summary of times in microseconds."""
    runs = [
        Measurement("lite", 1, [1], 1, [], [round(1000 * t) for t in p], 1, []) for p in processes
    ]
    return summarise("local", Method(name, opaque=True), 0, 1, runs)


def noisy(generator, processes=12, runs=60, spread=0.01):
    """Times around 1,000, with an offset in each process, and a tail of slow calls."""
    times = 1000 * np.exp(
        generator.normal(0, spread, (processes, 1)) + generator.normal(0, 0.03, (processes, runs))
    )
    return times * np.where(generator.random(times.shape) < 0.02, 3, 1)


def judged_row(old, new, limit, *, interleaved=True):
    """The row that `compare` makes of two timings or two counts, under a limit on the slowdown."""
    sides = {"timings" if isinstance(old, SampleTiming) else "counts": [(old, new)]}
    criteria = Criteria((), Limit.parse("max-slowdown", limit), [], None, frozenset())
    runs = Runs(interleaved=interleaved, **sides)
    return judged("old", "new", runs, criteria, "time").results[0]
