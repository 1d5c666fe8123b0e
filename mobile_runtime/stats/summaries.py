"""Turns a sample's raw times into its statistics, and into warnings about noise."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from inflaters.dtypes import Array, numbers
from mobile_runtime.formats.executorch.etdump import operator_times
from mobile_runtime.manifest.digest import input_digest
from mobile_runtime.manifest.model import Method, StoredSample
from mobile_runtime.stats.intervals import Estimate
from mobile_runtime.wire.protocol import Measurement
from mobile_runtime.wire.results import OperatorTime, Process, SampleTiming

_DRIFT, _OUTLIERS, _WIDE = 0.05, 0.05, 0.1


def summarise(
    device: str, method: Method, index: int, threads: int, runs: Sequence[Measurement]
) -> SampleTiming:
    processes = [
        Process(
            load_us=run.load_ns / 1000,
            first_us=run.first_ns / 1000,
            warmup_us=[time / 1000 for time in run.warmup_ns],
            times_us=[max(time, 1) / 1000 for time in run.times_ns],
            waits_us=[time / 1000 for time in run.waits_ns],
        )
        for run in runs
    ]
    times = np.concatenate([process.times_us for process in processes])
    median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    interval = estimate(processes).interval()
    sample = None if method.opaque else method.samples[index]
    warnings = [
        *_timing_warnings(processes, interval[1] / interval[0] if interval else math.inf),
        *(_denormals(method, sample) if sample else ()),
    ]
    return SampleTiming(
        device=device,
        method=method.name,
        sample=method.label(index),
        index=index,
        threads=threads,
        engine=runs[0].engine,
        inputs=input_digest(sample) if sample else None,
        median_us=median,
        median_low_us=interval and min(interval[0], median),
        median_high_us=interval and max(interval[1], median),
        p90_us=p90,
        p99_us=p99,
        load_us=float(np.median([process.load_us for process in processes])),
        first_us=float(np.median([process.first_us for process in processes])),
        regenerate_us=float(np.median([run.regenerate_ns for run in runs])) / 1000,
        peak_memory_bytes=max(
            (run.peak_memory_bytes for run in runs if run.peak_memory_bytes is not None),
            default=None,
        ),
        warnings=warnings,
        operators=_operators(runs),
        processes=processes,
        restores=sum(run.restores for run in runs),
    )


def _operators(runs: Sequence[Measurement]) -> list[OperatorTime]:
    """Return the time by operator, scaled down to fit the call, as a profiler adds overhead."""
    profile = runs[0].profile
    rows = operator_times(profile) if isinstance(profile, bytes) else profile
    total = sum(time for _, _, time in rows) or 1
    last_calls = [row[-1] for run in runs for row in run.calls_ns or [[x] for x in run.times_ns]]
    scale = min(float(np.median(last_calls)) / total, 1)
    return [
        OperatorTime(name=name, calls=calls, time_us=scale * time / 1000, share=time / total)
        for name, calls, time in sorted(rows, key=lambda row: -row[2])
        if calls
    ]


def estimate(processes: Sequence[Process]) -> Estimate:
    return Estimate.of([np.log(process.times_us).tolist() for process in processes])


def _timing_warnings(processes: Sequence[Process], width: float) -> Iterator[str]:
    series = [np.array(process.times_us) for process in processes]
    whole = np.concatenate(series)
    # A trend shows as thirds that are in order: over the whole run, or in every process alike.
    trends = [_trend(times) for times in series]
    drift = _trend(whole) or (
        float(np.median(trends)) if abs(np.sign(trends).sum()) == len(trends) else 0
    )
    if drift > 0:
        yield f"Calls slowed by {drift:.0%} during the run. Let the device cool, or add --pause."
    elif drift < 0:
        yield f"Calls sped up by {-drift:.0%} during the run. Raise --warmup, or fix the governor."
    median = np.median(whole)
    far = np.mean(whole > median + max(7.5 * np.median(np.abs(whole - median)), 0.25 * median))
    if far > _OUTLIERS:
        yield f"{far:.0%} of calls are outliers. Stop other work on the device, or pin with --cpus."
    if math.sqrt(width) > 1 + _WIDE and not drift:
        yield (
            "The median is uncertain by over 10%. Raise --processes, or stop other work on the "
            "device."
        )


def _trend(times: Array) -> float:
    if times.size < 15:
        return 0.0
    first, middle, last = (float(np.median(third)) for third in np.array_split(times, 3))
    change = last / first - 1
    steps = (middle / first - 1, last / middle - 1)
    gradual = min(step / change for step in steps) > 0.1 if change else False
    return change if gradual and abs(change) > _DRIFT else 0.0


def _denormals(method: Method, sample: StoredSample) -> Iterator[str]:
    for name, argument in zip(method.argument_names, sample.arguments, strict=True):
        for path, value in argument.leaves(name):
            tensor = value.tensor
            if tensor and tensor.dtype.name in ("bfloat16", "float32", "float64"):
                values = np.abs(
                    numbers(tensor.layout.collapse(tensor.regenerate().array), tensor.dtype)
                )
                if ((values > 0) & (values < np.finfo(values.dtype).tiny)).any():
                    yield (
                        f"{path} has denormal values, which are many times slower on some CPUs. "
                        "Set them to zero, unless real inputs have them too."
                    )
