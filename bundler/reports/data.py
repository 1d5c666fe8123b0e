"""The parts of reports on a data set, including the table with a row for each model."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bundler.reports.answers import sqnr_text
from bundler.reports.layout import WORDS, Case, Mark, Table
from inflaters.units import format_bytes, format_time
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Outcome
from mobile_runtime.wire import Comparison, DataFigure, DataResult, SampleComparison

Interval = tuple[float, float]
_TITLES = {
    "sqnr_db": "SQNR",
    "kl_divergence": "KL divergence",
    "perplexity_ratio": "perplexity ratio",
    "passing": "examples that pass the checks",
}


@dataclass(frozen=True)
class ModelRow:
    """One model's row: its results on one device, with one number of threads."""

    model: str
    data: DataResult | None
    median_us: float | None
    size: int | None
    memory: int | None
    result: Comparison | None = None  # None for the baseline
    ratio: float | None = None  # of its time, or its instructions, to the baseline's

    @property
    def is_new(self) -> bool:
        return self.result is not None

    @property
    def outcome(self) -> Outcome:
        return "measured" if self.result is None else self.result.verdict.outcome

    @property
    def accuracy(self) -> tuple[float, Interval] | None:
        data = self.data
        if not (data and data.old_accuracy_interval and data.new_accuracy_interval):
            return None
        if self.is_new:
            return data.new_accuracy or 0, data.new_accuracy_interval
        return data.old_accuracy or 0, data.old_accuracy_interval

    def figure(self, name: str) -> float | None:
        figure = self.data.figures.get(name) if self.data else None
        return None if figure is None else figure.value if self.is_new else figure.old


def model_rows(results: Sequence[Comparison]) -> Iterator[tuple[str, list[ModelRow]]]:
    """Yield a title and the models, the baseline first, for each device and number of threads."""
    keys = [(row.device, row.threads) for result in results for row in result.results]
    keys = keys or [(data.device, 0) for result in results for data in result.every_data]
    for device, threads in dict.fromkeys(keys):
        rows = [
            [r for r in x.results if (r.device, r.threads) == (device, threads)] for x in results
        ]
        data = [next((d for d in x.every_data if d.device == device), None) for x in results]
        first, every = results[0], [row for own in rows for row in own]
        models = [ModelRow(first.old, data[0], *_measured(every, "old", first.old_bytes))]
        for result, own, found in zip(results, rows, data, strict=True):
            ratio = _geometric_mean([row.ratio for row in own])
            median, size, memory = _measured(own, "new", result.new_bytes)
            # Each pair was timed at another moment, so the baseline's drift is taken out.
            then, overall = _measured(own, "old", None)[0], models[0].median_us
            median = median * overall / then if median and overall and then else None
            models.append(ModelRow(result.new, found, median, size, memory, result, ratio))
        over = (
            f", over {counted(data[0].count, data[0].unit)} of {data[0].source}" if data[0] else ""
        )
        with_threads = f" with {counted(threads, 'thread')}" if threads else ""
        yield f"On {device}{with_threads}{over}", models


def _measured(
    rows: Sequence[SampleComparison], side: str, size: int | None
) -> tuple[float | None, int | None, int | None]:
    timings = [timing for row in rows if (timing := row.old if side == "old" else row.new)]
    memory = max((timing.peak_memory_bytes or 0 for timing in timings), default=0)
    return _geometric_mean([timing.median_us for timing in timings]), size, memory or None


def _geometric_mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


def choice_tables(results: Sequence[Comparison]) -> list[Table]:
    tables = []
    for title, models in model_rows(results):
        rows = [_cells(standing) for standing in models]
        header = tuple(name for name in rows[0] if any(str(row[name]) for row in rows))
        cells = [tuple(row[name] for name in header) for row in rows]
        tables.append(Table(title, header, cells, area="answers"))
    return tables


def _cells(own: ModelRow) -> dict[str, object]:
    data, outcome = own.data if own.is_new else None, own.outcome
    accuracy = _share(*own.accuracy) if own.accuracy else ""
    if data and data.accuracy_drop is not None:
        accuracy += f" ({0 - 100 * data.accuracy_drop:+.1f})"
    speed = f" {1 / own.ratio:.2f}×" if own.ratio else ""
    perplexity, divergence, sqnr = map(own.figure, ("perplexity", "kl_divergence", "sqnr_db"))
    agrees = data and data.agreement_interval
    return {
        "model": own.model,
        "perplexity": f"{perplexity:.4g}" if perplexity else "",
        "KL divergence": "" if divergence is None else f"{divergence:.3g}",
        "accuracy": accuracy,
        "agreement": _share(data.agreement or 0, agrees)
        if data and agrees
        else _passing_samples(own),
        "SQNR": "" if sqnr is None or agrees else sqnr_text(sqnr),
        "median": format_time(own.median_us) + speed if own.median_us else "",
        "work": f"{own.ratio:.3f}×" if own.ratio and not own.median_us else "",
        "size": format_bytes(own.size) if own.size else "",
        "memory": format_bytes(own.memory) if own.memory else "",
        "result": "" if outcome == "measured" else Mark(WORDS[outcome].lower(), outcome),
    }


def _passing_samples(own: ModelRow) -> str:
    """Without a data set, say how many samples pass their checks."""
    if own.data or own.result is None:
        return ""
    rows = {(row.method, row.index): row for row in own.result.results}.values()
    return f"{sum(row.answers.status == 'same' for row in rows)} of {counted(len(rows), 'sample')}"


def _share(value: float, interval: Interval) -> str:
    """Format a share as "97.0% ± 1.2", with the longer side of its asymmetric interval."""
    return f"{percent(value)} ± {100 * max(value - interval[0], interval[1] - value):.1f}"


def percent(share: float) -> str:
    """Format a share as a percentage, never rounding up to 100%."""
    return f"{min(100 * share, 100 if share == 1 else 99.9):.1f}%"


def data_tables(result: Comparison) -> Iterator[Table]:
    for data in result.every_data:
        header: Sequence[str] = (
            "figure",
            "baseline",
            "value",
            "95% interval",
            "worst",
            "worst input",
        )
        rows = [(title, *_figure_cells(name, x)) for title, name, x in _figures(data)]
        yield _table(f"{result.new} on {data.source}, on {data.device}", header, rows)
        header = (
            "input",
            "baseline says",
            "model says",
            "label",
            "agreement",
            "SQNR",
            "KL divergence",
        )
        rows = [
            (
                x.input,
                *(text or "" for text in (x.old, x.new, x.label)),
                "" if x.agreement is None else percent(x.agreement),
                "" if x.sqnr_db is None else sqnr_text(x.sqnr_db),
                "" if x.kl_divergence is None else f"{x.kl_divergence:.3g}",
            )
            for x in data.disagreements
        ]
        if rows:
            yield _table(f"Where {result.new} disagrees most, on {data.device}", header, rows)


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    used = [at for at in range(len(header)) if any(row[at] for row in rows)]
    cells: list[tuple[object, ...]] = [tuple(row[at] for at in used) for row in rows]
    return Table(title, tuple(header[at] for at in used), cells, area="answers")


def _figures(data: DataResult) -> Iterator[tuple[str, str, DataFigure]]:
    """Yield each metric as its title, its key and its values."""
    shares = [
        (f"agreement of {data.agreement_of}", data.agreement, data.agreement_interval, None),
        ("accuracy", data.new_accuracy, data.new_accuracy_interval, data.old_accuracy),
        ("accuracy drop", data.accuracy_drop, data.accuracy_drop_interval, None),
    ]
    for title, value, interval, old in shares:
        if value is not None:
            yield title, "", DataFigure(value=value, interval=interval, old=old, is_share=True)
    for name, figure in data.figures.items():
        plain = name.replace("_", " ")
        yield _TITLES.get(name, plain.replace("top", "top-", figure.is_share)), name, figure


def _figure_cells(name: str, figure: DataFigure) -> list[str]:
    def text(value: float | None) -> str:
        if value is None:
            return ""
        if name == "sqnr_db":
            return sqnr_text(value)
        return f"{value:.2%}" if figure.is_share else f"{value:.5g}"

    interval = " to ".join(dict.fromkeys(map(text, figure.interval or ())))
    worst = text(figure.worst), figure.worst_input or ""
    return [text(figure.old), text(figure.value) or "not finite", interval, *worst]


def data_clauses(result: Comparison) -> list[str]:
    """Return the headline's clauses on the data set, for the first device."""
    if not (data := result.data):
        return []
    clauses = []
    if (perplexity := data.figures.get("perplexity")) and perplexity.value and perplexity.old:
        clauses.append(f"perplexity {perplexity.value:.4g} from {perplexity.old:.4g}")
    elif data.new_accuracy is not None and data.old_accuracy is not None:
        clauses.append(f"accuracy {percent(data.new_accuracy)} from {percent(data.old_accuracy)}")
    if data.agreement is not None:
        clauses.append(f"{percent(data.agreement)} agreement")
    elif (sqnr := data.figures.get("sqnr_db")) and sqnr.value is not None:
        clauses.append(f"mean SQNR {sqnr_text(sqnr.value)}")
    return [*clauses[:-1], f"{''.join(clauses[-1:]) or 'run'} on {counted(data.count, data.unit)}"]


def data_cases(result: Comparison) -> Iterator[Case]:
    for own in result.data_findings:
        yield Case(
            f"{own.gate} {own.limit}".strip(), result.verdict.outcome_of(own.kind), own.reason
        )


def data_parts(result: Comparison) -> list[str]:
    """Return the verdict line's clauses on the data set's limits."""
    words = {"pass": "passes {}", "fail": "fails {}", "inconclusive": "{} is inconclusive"}
    parts = (
        words[own.outcome].format(f"{own.gate} {own.limit}") if own.limit else own.gate
        for own in result.data_findings
    )
    return list(dict.fromkeys(parts))
