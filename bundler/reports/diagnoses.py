"""Builds the report and chart of `diagnose`, and the hints to run it in other reports."""

import collections
import math
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bundler.diagnosis.records import Diagnosis, Layer, percent
from bundler.gate.records import Gate
from bundler.reports.layout import WORDS, Case, Mark, Table, View
from inflaters.units import format_bytes
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Reason
from mobile_runtime.wire import Batch, Candidates, Comparison, Verification

_SHOWN = 10  # unpaired layers, in the terminal
_WRONG = ("wrong-answers", "changed-answers", "nan-output", "low-agreement", "lower-accuracy")
_LEAST = 1e-7  # the error at the bottom of a chart


def diagnosis_view(result: Diagnosis) -> View:
    outcome = result.verdict.outcome
    leading = [*_input_tables(result), *_suspect_tables(result)]
    cases = list(map(Case.of, result.reasons)) or [Case("answers", "passed", _headline(result))]
    tabled = ("suspect-layer", "wrong-preprocessing")
    remarks = [Case.of(one).remark for one in result.reasons if one.kind not in tabled]
    parts = [counted(len(result.suspects), "suspect")] if result.call else []
    parts += ["without a reference"] if result.call and not result.against else []
    mistakes = sum(len(own.mistakes) for own in result.inputs)
    parts += [counted(mistakes, "preprocessing mistake")] if result.inputs else []
    parts += [f"{counted(len(result.unpaired), 'layer')} unpaired"] if result.unpaired else []
    parts += [one.kind for one in result.reasons if one.kind not in tabled]
    brief = [*leading, *_unpaired_tables(result, _SHOWN)]
    return View(
        title=result.model,
        against=result.against,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {', '.join(parts)}",
        headline=_headline(result),
        cases=cases,
        summary={"answers": Mark(", ".join(parts), outcome)},
        tables=[*leading, *_unpaired_tables(result, None), *_layer_tables(result)],
        essential=brief or [Table("", (), [])],
        remarks=[*_remarks(result), *remarks],
        records=[result],
    )


def _headline(result: Diagnosis) -> str:
    if result.call is None:
        return ", ".join(f"{own.file} against {own.sample}" for own in result.inputs)
    device = "" if result.device == "local" else f" on {result.device}"
    subject, count = f"{result.model}{device}, {result.call}", counted(len(result.layers), "layer")
    if result.output_error is None:
        return f"{subject}: looked for NaN, infinity and saturation in {count}."
    off = "not finite" if math.isinf(result.output_error) else f"{percent(result.output_error)} off"
    return (
        f"{subject}: the output is {off} against {result.against}; up to "
        f"{percent(result.tolerance)} is normal at this precision. Paired {count}."
    )


def _cells(layer: Layer) -> tuple[str, ...]:
    errors = map(percent, (layer.error, layer.own_error, layer.effect))
    return layer.name, layer.operator, layer.dtype, *errors


_HEADER = ("layer", "operator", "dtype", "error", "own error", "effect")


def _suspect_tables(result: Diagnosis) -> Iterator[Table]:
    shown = len(_HEADER) if result.against else 3
    if rows := [(*_cells(x)[:shown], x.cause or "-") for x in result.suspects]:
        yield Table("Suspects", (*_HEADER[:shown], "likely cause"), list(rows), area="answers")


def _layer_tables(result: Diagnosis) -> Iterator[Table]:
    if rows := list(map(_cells, result.layers)):
        yield Table("All layers", _HEADER, list(rows), folded=True, area="answers")


def _unpaired_tables(result: Diagnosis, most: int | None) -> Iterator[Table]:
    """With `most`, there are that many rows at most, and one for all layers of an operator."""
    groups = collections.defaultdict(list)
    for at, layer in enumerate(result.unpaired):
        groups[(layer.operator, layer.side) if most else at].append(layer)
    shown = list(groups.values())[:most]
    rows: list[tuple[object, ...]] = [
        (first.name + f" and {len(others):,} like it" * bool(others), first.side, first.reason)
        for first, *others in shown
    ]
    if rest := len(result.unpaired) - sum(map(len, shown)):
        rows.append((f"{rest:,} more", "", "see --json or -o report.html"))
    if rows:
        title = "Unpaired, and so not checked on their own"
        yield Table(title, ("layer", "side", "why"), rows, area="answers")


def _input_tables(result: Diagnosis) -> Iterator[Table]:
    for own in (own for own in result.inputs if own.mistakes):
        rows: list[tuple[object, ...]] = [(x.kind, x.message) for x in own.mistakes]
        yield Table(f"Preprocessing of {own.file}", ("mistake", "why"), rows, area="answers")


def _remarks(result: Diagnosis) -> Iterator[str]:
    if plan := result.prediction:
        yield (
            f"With the {counted(len(plan.layers), 'quantized suspect')} in float32, the output "
            f"would be about {percent(plan.output_error)} off, and the file "
            f"{format_bytes(plan.added_bytes)} larger."
        )
    for own in (own for own in result.inputs if not own.mistakes):
        yield f"{own.file} is the sample's input, within {percent(own.remaining_error)}."
    if result.call and not result.against and not result.suspects:
        yield "To compare each layer with a reference, pass --against."
    yield from (f"Note: {note}" for note in result.notes)


def pointers(result: object) -> Iterator[str]:
    """Yield, for each model with wrong answers, the command that would explain them."""
    match result:
        case Verification():
            devices = (row.device for row in result.results if not row.ok)
            more = ["--samples", result.samples] if result.samples else []
            yield from _pointer(result.reasons, result.model, None, next(devices, "local"), more)
        case Comparison() if result.old_bytes is not None:  # else they are saved results
            devices = (machine.device for machine in result.machines)
            own = result.samples not in (result.old, result.new)
            more = ["--samples", result.samples] if result.samples and own else []
            yield from _pointer(
                result.reasons, result.new, result.old, next(devices, "local"), more
            )
        case Candidates():
            yield from (text for own in result.comparisons for text in pointers(own))
        case Batch():
            yield from (text for own in result.models for text in pointers(own))
        case Gate():
            for model in result.models:
                against = model.against
                if against and not os.path.exists(against):  # as in origin/main:models/a.pte
                    against = f"git:{against.removesuffix(f':{model.model}')}"
                yield from _pointer(model.reasons, model.model, against, "local")


def _pointer(
    reasons: Iterable[Reason],
    model: str,
    against: str | None,
    device: str,
    more: Sequence[str] = (),
) -> Iterator[str]:
    if any(one.kind in _WRONG and not one.allowed for one in reasons):
        words = [model, *(["--against", against] if against else []), *more]
        words += [] if device == "local" else ["--device", device]
        text = (
            f"To find the layer that goes wrong, run `model-bundler diagnose {shlex.join(words)}`"
        )
        yield text + ("." if against or device != "local" else ", with --against a good model.")


@dataclass(frozen=True)
class Point:
    layer: Layer
    x: float  # these are shares of the chart, from its bottom left
    error: float
    own_error: float
    suspect: bool


@dataclass(frozen=True)
class Chart:
    points: list[Point]
    ticks: list[tuple[float, str]]


def error_chart(result: Diagnosis) -> Chart:
    """Place each layer's errors along the network, on a logarithmic scale."""
    layers = [layer for layer in result.layers if layer.error is not None]
    finite = [e for x in layers for e in (x.error, x.own_error) if e is not None and e < math.inf]
    low = math.floor(math.log10(max(min(finite, default=0), _LEAST)))
    high = max(math.ceil(math.log10(max([*finite, _LEAST]))), low + 1)

    def height(error: float | None) -> float:
        return min((math.log10(max(error or 0, _LEAST)) - low) / (high - low), 1)

    suspects = {(suspect.own_error, suspect.effect) for suspect in result.suspects}
    points = [
        Point(
            x,
            (at + 0.5) / len(layers),
            height(x.error),
            height(x.own_error),
            (x.own_error, x.effect) in suspects,
        )
        for at, x in enumerate(layers)
    ]
    powers = range(low, high + 1, 1 + (high - low) // 8)
    return Chart(points, [(height(10.0**power), f"{100 * 10.0**power:.6g}%") for power in powers])
