"""Plots of timings: a histogram, and each call's time in the order of the calls."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bundler.reports.timings import Sides, timed_samples
from inflaters.units import format_time
from mobile_runtime.wire import Benchmark, Comparison, SampleTiming

WIDTH, HEIGHT, _BINS, _MOST_POINTS = 400, 140, 50, 600


@dataclass(frozen=True)
class Series:
    label: str
    timing: SampleTiming
    bars: str  # SVG paths, within WIDTH by HEIGHT
    dots: str
    median: float  # its position on the time axis, from 0 to 1


@dataclass(frozen=True)
class Figure:
    title: str
    series: list[Series]
    ticks: list[tuple[float, str]]  # shares of the time axis, and their labels
    borders: list[float]  # where each process's calls end, from 0 to 1
    beyond: int  # calls that lie past the axis, and are drawn at its end


def slowest_first(result: Benchmark | Comparison) -> list[tuple[str, Sides]]:
    """Order the timings by their median, or in a comparison by how far that rose."""

    def slowness(row: tuple[str, Sides]) -> float:
        sides = row[1]
        return (
            sides[""].median_us if "" in sides else sides["new"].median_us / sides["old"].median_us
        )

    return sorted(timed_samples(result), key=slowness, reverse=True)


def figure(title: str, sides: Sides) -> Figure:
    every = np.concatenate([timing.times_us for timing in sides.values()])
    low, high = float(every.min()), float(np.percentile(every, 99))
    margin = max(high - low, 0.02 * high) * 0.04
    low, high = max(low - margin, 0), high + margin

    def shares(times: Sequence[float]) -> np.ndarray:
        return np.asarray(np.clip((np.array(times) - low) / (high - low), 0, 1))

    histograms = [
        np.histogram(shares(t.times_us), _BINS, (0, 1))[0] / len(t.times_us) for t in sides.values()
    ]
    tallest = max(histogram.max() for histogram in histograms)
    series = []
    for (label, timing), histogram in zip(sides.items(), histograms, strict=True):
        step, heights = WIDTH / _BINS, histogram / tallest * HEIGHT
        bars = "".join(
            f"M{i * step:g} {HEIGHT}v{-max(height, 1):.1f}h{step - 1:g}V{HEIGHT}z"
            for i, height in enumerate(heights)
            if height
        )
        ys = shares(timing.times_us)
        dots = "".join(
            f"M{(i + 0.5) / len(ys) * WIDTH:.1f} {(1 - ys[i]) * HEIGHT:.1f}h0"
            for i in range(0, len(ys), 1 + len(ys) // _MOST_POINTS)
        )
        series.append(Series(label, timing, bars, dots, float(shares([timing.median_us])[0])))
    counts = np.cumsum([len(process.times_us) for process in series[0].timing.processes])
    ticks = [(share, format_time(low + share * (high - low))) for share in (0, 0.5, 1)]
    return Figure(
        title, series, ticks, (counts[:-1] / counts[-1]).tolist(), int((every > high).sum())
    )
