"""A scenario's statistics: the time of each step, of a chunk, and of generated tokens."""

import itertools
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from inflaters.dtypes import Array
from mobile_runtime.manifest.model import Key
from mobile_runtime.manifest.steps import Chunks, Decoding, Step
from mobile_runtime.wire.protocol import Measurement
from mobile_runtime.wire.results import SampleTiming, StepTiming


def with_steps(
    timing: SampleTiming, steps: Sequence[tuple[Key, Step]], runs: Sequence[Measurement]
) -> SampleTiming:
    """Add a scenario's statistics to its timing.

    Of several streams or generations, use the last.
    """
    rows = [row for run in runs for row in run.calls_ns or [[time] for time in run.times_ns]]
    times = np.maximum(rows, 1) / 1000  # a row for each run, and a column for each call
    ends = list(itertools.accumulate(step.calls for _, step in steps))
    parts = []
    for ((method, _), step), end in zip(steps, ends, strict=True):
        start = end - step.calls
        parts.append(
            StepTiming(method=method, calls=step.calls, median_us=_total(times[:, start:end]))
        )
        if step.chunks:
            timing = _with_chunks(timing, step.chunks, times[:, start:end])
        if step.decoding:
            timing = _with_tokens(timing, step.decoding, times[:, :end], start)
    return replace(timing, steps=parts)


def _total(times: Array) -> float:
    return float(np.median(times.sum(axis=1)))


def _with_chunks(timing: SampleTiming, chunks: Chunks, times: Array) -> SampleTiming:
    median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    factor = _total(times) / 1e6 / (chunks.length / chunks.rate) if chunks.rate else None
    return replace(
        timing, chunk_us=median, chunk_p90_us=p90, chunk_p99_us=p99, real_time_factor=factor
    )


def _with_tokens(
    timing: SampleTiming, decoding: Decoding, times: Array, start: int
) -> SampleTiming:
    """Add the token rates. Earlier steps count towards the first token, but not towards prefill."""
    prefilled = start + decoding.prefill_calls
    decoding_times = times[:, prefilled:]
    ends = list(itertools.accumulate(len(process.times_us) for process in timing.processes))
    processes = [
        replace(process, decode_tokens_per_s=_rate(own))
        for process, own in zip(timing.processes, np.split(decoding_times, ends[:-1]), strict=True)
    ]
    return replace(
        timing,
        processes=processes,
        first_token_us=_total(times[:, :prefilled]),
        prefill_tokens_per_s=1e6 * len(decoding.prompt) / _total(times[:, start:prefilled]),
        decode_tokens_per_s=_rate(decoding_times),
    )


def _rate(times: Array) -> float | None:
    """Return the calls per second."""
    return 1e6 * times.shape[1] / _total(times) if times.size else None
