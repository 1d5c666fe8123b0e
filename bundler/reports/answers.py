"""The parts of reports on a model's outputs: each check's metrics, and how two models agree."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from bundler.reports.layout import Mark, Table
from mobile_runtime.support import counted, sample_place
from mobile_runtime.verdicts import Outcome, Verdict, worst
from mobile_runtime.wire import Comparison, SampleCheck, SampleComparison, TokenDifference

_IDENTICAL_DB = 150
_SHARES = {
    "top1": "top-1",
    "topk": "top-k",
    "mask": "mask",
    "boxes": "boxes",
    "equal": "equal",
    "agreement": "tokens",
}


def metric_columns(rows: Sequence[Mapping[str, float]]) -> tuple[tuple[str, ...], list[list[str]]]:
    """Return the titles of the metrics that any row has, and each row's cells."""
    titles = {"distance": "distance", "sqnr_db": "SQNR", "cosine": "cosine", **_SHARES}
    if any(row.keys() == {"score"} for row in rows):  # which is all that a self-test gives
        titles["score"] = "score"
    names = [name for name in titles if any(name in row for row in rows)]
    cells = [[_metric(name, row[name]) if name in row else "-" for name in names] for row in rows]
    return tuple(titles[name] for name in names), cells


def sqnr_text(decibels: float) -> str:
    return "exact" if decibels >= _IDENTICAL_DB else f"{decibels:.1f} dB"


def _metric(name: str, value: float) -> str:
    if name == "sqnr_db":
        return sqnr_text(value)
    if name in _SHARES:  # rounded down, so that 100% means all
        return f"{int(value * 1000 + 1e-6) / 10:g}%"
    return f"{value:.4f}" if name == "cosine" else f"{value:.2g}"


def check_text(row: SampleCheck) -> str:
    return f"{row.status}: {row.detail}" if row.detail else row.status


def marked_by(verdict: Verdict) -> Callable[[SampleCheck], Mark]:
    return lambda row: Mark(check_text(row), verdict.outcome_of(row.kind))


def checks_table(
    title: str, results: Sequence[SampleCheck], mark: Callable[[SampleCheck], Mark]
) -> Table:
    titles, cells = metric_columns([row.metrics for row in results])
    rows: list[tuple[object, ...]] = [
        (row.method, row.sample, *own, mark(row)) for row, own in zip(results, cells, strict=True)
    ]
    return Table(title, ("method", "sample", *titles, "check"), rows, area="answers")


def check_remarks(results: Sequence[SampleCheck]) -> list[str]:
    """Return each generation's text and first differing token, and each distinct remedy."""
    remarks = []
    for row in results:
        place = sample_place(row.method, row.sample)
        remarks += [] if row.text is None else [f"{place} says: {row.text!r}"]
        remarks += [f"{place}: {_token(row.token)}."] if row.token else []
    remarks += [row.remedy for row in results if row.remedy and not row.ok]
    return list(dict.fromkeys(remarks))


def _token(token: TokenDifference) -> str:
    then, now = (
        str(number) if text is None else f"{text!r} ({number})"
        for number, text in (
            (token.expected, token.expected_text),
            (token.actual, token.actual_text),
        )
    )
    return f"token {token.position} is the first to differ: it was {then}, and is {now}"


def answer_outcome(row: SampleComparison, result: Comparison) -> Outcome:
    """Return a sample's outcome. Without a verdict, outputs that differ still give a warning."""
    if kinds := [finding.kind for finding in row.findings if finding.gate == "answers"]:
        return worst(map(result.verdict.outcome_of, kinds))
    return "measured" if row.answers.status == "same" or result.data else "partial"


def answers_tables(result: Comparison) -> Iterator[Table]:
    """Yield a table for each device. Saved results have no answers."""
    every = answered(result)
    for device in dict.fromkeys(row.device for row in every):
        results = [row for row in every if row.device == device]
        titles, cells = metric_columns([row.metrics for row in results])
        rows: list[tuple[object, ...]] = [
            (row.method, row.sample, *own, Mark(answer_text(row), answer_outcome(row, result)))
            for row, own in zip(results, cells, strict=True)
        ]
        header = ("method", "sample", *titles, "answers")
        yield Table(f"Answers on {device}", header, rows, area="answers")


def answer_text(row: SampleComparison) -> str:
    answers = row.answers
    status: str = answers.status
    if status == "same" and row.metrics.get("distance"):  # not the very same, so say by what rule
        status = f"same by {', '.join(answers.checks)}"
    said = ": ".join(filter(None, [status, answers.detail]))
    return "; ".join([said, *answers.retyped, *([_token(answers.token)] if answers.token else [])])


def one_per_sample(result: Comparison) -> list[SampleComparison]:
    """Return one row for each sample on each device, as threads do not change its answers."""
    return list({(row.device, row.method, row.index): row for row in result.results}.values())


def answered(result: Comparison) -> list[SampleComparison]:
    """Return one row per sample, or none if outputs were not compared, as for saved results."""
    return one_per_sample(result) if result.interleaved and result.samples_compared else []


def headline(result: Comparison, on_answers: Sequence[str]) -> str:
    """Return one line on how speed, size and outputs changed."""
    if not result.results:
        return ""
    parts = filter(None, [speed_change(result), size_change(result), *on_answers])
    return f"{result.new} against {result.old}: {', '.join(parts)}"


def speed_change(result: Comparison) -> str:
    ratios = [row.ratio for row in result.results if row.ratio]
    if not ratios:
        return "not timed" if result.results else ""
    ratio = statistics.geometric_mean(ratios)
    unclear = not any(row.verdict in ("faster", "slower") for row in result.results)
    if result.measure == "instructions":
        return "no clear change in work" if unclear else f"{ratio:.3f} times the work"
    if unclear:
        return "no clear change in speed"
    return f"{1 / ratio:.2f} times as fast" if ratio < 1 else f"{ratio:.2f} times as slow"


def size_change(result: Comparison) -> str:
    old, new = result.old_bytes, result.new_bytes
    if not (old and new):
        return ""
    change = f"{abs(new / old - 1):.1%}"
    return (
        "the same size" if change == "0.0%" else f"{change} {'smaller' if new < old else 'larger'}"
    )


def agreement(result: Comparison) -> list[str]:
    """Return the headline's clauses on the outputs, the most important first."""
    rows = answered(result)
    return list(_agreement(rows, gated=bool(result.checks)))


def _agreement(rows: Sequence[SampleComparison], *, gated: bool) -> Iterator[str]:
    count = counted(len(rows), "sample")
    differing = sum(row.answers.status == "differ" for row in rows)
    unknown = sum(row.answers.status == "not compared" for row in rows)
    if differing:
        yield f"answers {'fail the check' if gated else 'differ'} on {differing:,} of {count}"
    elif unknown < len(rows):
        checks = dict.fromkeys(x for row in rows for x in row.answers.checks)
        moved = any(row.metrics.get("top1", 1) < 1 for row in rows)
        looser = checks.keys() - {"close", "equal"}  # a check for the task passes other numbers too
        same = (
            f"answers pass {', '.join(checks)}" if gated or moved or looser else "the same answers"
        )
        yield f"{same} on {len(rows) - unknown:,} of {count}"
    if unknown:
        yield f"{unknown:,} not compared"
    if shares := [row.metrics["agreement"] for row in rows if "agreement" in row.metrics]:
        yield f"{_metric('agreement', statistics.fmean(shares))} of tokens kept"
    elif best := [row.metrics["top1"] for row in rows if "top1" in row.metrics]:
        yield f"top-1 kept on {sum(share == 1 for share in best):,} of {len(best):,}"
    ratios = [row.metrics["sqnr_db"] for row in rows if "sqnr_db" in row.metrics]
    if ratios and min(ratios) < _IDENTICAL_DB:
        yield f"lowest SQNR {min(ratios):.1f} dB"
