"""The view of `compare`."""

from collections.abc import Iterator

from bundler.reports import answers
from bundler.reports.layout import WORDS, Area, Case, Mark, Outcome, Table, View, worst
from bundler.reports.runs import device_cases, device_parts, run_remarks
from bundler.reports.timings import detail_tables, groups, row_names
from bundler.support.text import format_time
from inflaters.units import format_bytes
from mobile_runtime.wire import Comparison, SampleComparison


def comparison_view(result: Comparison) -> View:
    speed, agreement = list(_speed_cases(result)), list(_answer_cases(result))
    parts = [*_verdict_parts(result), *device_parts(result)]
    outcome: Outcome = "failed" if not result.ok else "passed" if parts else "measured"
    summary: dict[Area, Mark] = {
        "answers": Mark(answers.agreement(result), worst(case.outcome for case in agreement)),
        "size": Mark(_sizes(result), "measured"),
        "speed": Mark(answers.speed_change(result), worst(case.outcome for case in speed)),
    }
    return View(
        title=result.new,
        against=result.old,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {', '.join(parts)}" if parts else "",
        headline=answers.headline(result),
        cases=[*device_cases(result), *agreement, *speed],
        summary={area: mark for area, mark in summary.items() if mark.text},
        tables=[*_ratio_tables(result), *answers.answers_tables(result), *detail_tables(result)],
        remarks=run_remarks(result),
        records=[result],
    )


def _sizes(result: Comparison) -> str:
    change = answers.size_change(result)
    return f"{format_bytes(result.new_bytes)}, {change}" if change and result.new_bytes else ""


def _speed_cases(result: Comparison) -> Iterator[Case]:
    for name, row in zip(row_names(result), result.results, strict=True):
        outcome: Outcome = "failed" if row.too_slow else "measured"
        yield Case(f"speed of {name}", outcome, f"ratio {row.ratio:.3f}, {row.verdict}")


def _answer_cases(result: Comparison) -> Iterator[Case]:
    gated = bool(result.checks) or result.strict
    for name, row in zip(row_names(result), result.results, strict=True):
        if result.interleaved:
            same = row.answers.status == "same"
            outcome: Outcome = "passed" if same else "failed" if gated else "partial"
            yield Case(f"answers of {name}", outcome, answers.answer_text(row))


def _ratio_tables(result: Comparison) -> list[Table]:
    def cells(r: SampleComparison) -> tuple[object, ...]:
        amounts = [format_time(side.median_us) for side in (r.old, r.new) if side]
        amounts += [f"{side.instructions:,}" for side in (r.old_count, r.new_count) if side]
        interval = f"{r.ratio_low:.3f} to {r.ratio_high:.3f}" if r.ratio_high else "-"
        verdict = Mark(f"{r.verdict}, over the limit", "failed") if r.too_slow else r.verdict
        return r.method, r.sample, *amounts, f"{r.ratio:.3f}", interval, verdict

    unit = " instructions" if result.measure == "instructions" else ""
    header = ("method", "sample", f"old{unit}", f"new{unit}", "ratio", "interval", "verdict")
    return [
        Table(title, header, [cells(r) for r in result.results if (r.device, r.threads) == key])
        for title, key in groups(result, f"{result.new} against {result.old}")
    ]


def _verdict_parts(result: Comparison) -> Iterator[str]:
    if result.max_slowdown is not None:
        over = sum(row.too_slow for row in result.results)
        worse = "slower" if result.measure == "time" else "up in instructions"
        limit = f"clearly more than {100 * result.max_slowdown:g}% {worse}"
        yield f"{over:,} of {len(result.results):,} {limit}"
    if result.checks or (result.strict and result.interleaved):
        rows = answers.once_each(result)
        passing = sum(row.answers.status == "same" for row in rows)
        yield f"{passing:,} of {len(rows):,} pass {', '.join(result.checks) or 'their checks'}"
    if result.strict and not result.ok:
        yield "and with --strict, nothing may be left in doubt"
