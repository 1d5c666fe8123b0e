"""A data set on the HTML page: quality against time, and the images that models disagree on."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from bundler.reports.data import Interval, ModelRow, model_rows
from bundler.reports.gallery import thumbnail_url
from bundler.sources.options import Context
from bundler.sources.pictures import PictureOptions, read_picture
from inflaters.errors import Error
from inflaters.units import format_time
from mobile_runtime.wire import Comparison, Disagreement

_ROOM = 0.08  # of the range of values, above and below
_TIME_ROOM = 1.15
_TICKS = 4  # about


@dataclass(frozen=True)
class Point:
    """A model on the plot. Positions run from 0 to 1, from the left and from the bottom."""

    model: str
    words: str
    x: float
    y: float
    low: float
    high: float
    outcome: str


@dataclass(frozen=True)
class QualityPlot:
    title: str
    quality: str
    points: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def quality_plots(results: Sequence[Comparison]) -> Iterator[QualityPlot]:
    for title, models in model_rows(results) if results else ():
        found = [
            (x, x.median_us, quality) for x in models if x.median_us and (quality := _quality(x))
        ]
        if len(found) < 2:
            continue
        ends = [end for _, _, (_, _, interval) in found for end in interval]
        room = (max(ends) - min(ends)) * _ROOM or 1
        low, span = min(ends) - room, max(ends) - min(ends) + 2 * room
        slowest = max(time for _, time, _ in found) * _TIME_ROOM
        name = found[0][2][0]
        unit = "%" if name in ("accuracy", "agreement") else ""
        points = [
            Point(
                own.model,
                f"{value:.4g}{unit}, {format_time(time)}",
                time / slowest,
                (value - low) / span,
                (interval[0] - low) / span,
                (interval[1] - low) / span,
                own.outcome if own.is_new else "baseline",
            )
            for own, time, (_, value, interval) in found
        ]
        x_ticks = [(x / slowest, format_time(x) if x else "0") for x in _ticks(0, slowest)]
        top = min(low + span, 100) if unit else low + span
        y_ticks = [((y - low) / span, f"{y:g}{unit}") for y in _ticks(low, top)]
        yield QualityPlot(title, name, points, x_ticks, y_ticks)


def worst_images(result: Comparison) -> Iterator[tuple[Disagreement, str]]:
    """Yield each listed input that is an image file, as a data URL."""
    for found in result.data.disagreements if result.data else ():
        path = Path(result.data.source if result.data else "").parent / found.input
        with contextlib.suppress(Error):  # it is no image, or it is gone
            pixels = read_picture(path, PictureOptions(dtype="uint8", layout="hwc"), Context())
            yield found, thumbnail_url(Image.fromarray(pixels))


def _quality(own: ModelRow) -> tuple[str, float, Interval] | None:
    """Return the metric to plot for a model: its name, its value and its interval."""
    if not (data := own.data):
        return None
    if "perplexity" in data.figures:
        value, interval = own.figure("perplexity"), data.figures["perplexity"].interval
        if value is None:
            return None
        return "perplexity", value, interval if interval and own.is_new else (value, value)
    if own.accuracy:
        share, (low, high) = own.accuracy
        return "accuracy", 100 * share, (100 * low, 100 * high)
    if data.agreement_interval:
        share, (low, high) = (
            (data.agreement or 0, data.agreement_interval) if own.is_new else (1, (1, 1))
        )
        return "agreement", 100 * share, (100 * low, 100 * high)
    sqnr = data.figures.get("sqnr_db")
    if own.is_new and sqnr and sqnr.value is not None:
        return "SQNR in dB", sqnr.value, sqnr.interval or (sqnr.value, sqnr.value)
    return None


def _ticks(low: float, high: float) -> list[float]:
    """Return round numbers from `low` to `high`, for an axis."""
    rough = (high - low) / _TICKS
    unit = 10.0 ** math.floor(math.log10(rough))
    step = min((unit * x for x in (1, 2, 5, 10)), key=lambda x: abs(math.log(x / rough)))
    return [at * step for at in range(math.ceil(low / step), math.floor(high / step) + 1)]
