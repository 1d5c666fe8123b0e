"""Chooses which call of the model to examine, and turns its layers' errors into findings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from bundler.diagnosis.causes import QUANTIZED, TOLERANCES, Cause, precision_of, suspects_in
from bundler.diagnosis.names import display_names, name_from_checkpoint
from bundler.diagnosis.records import Layer, Prediction, Suspect, UnpairedLayer, percent
from bundler.diagnosis.symptoms import first_not_finite, symptoms_of
from bundler.layers.effects import Effects, Pair, check_comparable, measure
from bundler.layers.traces import Node, Trace, Traced, output_error
from mobile_runtime.api import MadeCall
from mobile_runtime.support import Progress, silent
from mobile_runtime.verdicts import Reason, reason, sentence

Run = Sequence[MadeCall]  # a sample's one call, or the calls of a scenario
State = Mapping[str, Any]  # of a checkpoint


@dataclass
class Findings:
    """The fields of a `Diagnosis` that come from examining the layers."""

    call: str
    output_error: float | None = None
    tolerance: float | None = None
    suspects: list[Suspect] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    unpaired: list[UnpairedLayer] = field(default_factory=list)
    prediction: Prediction | None = None
    notes: list[str] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    def suspect(self, layer: Layer, cause: Cause) -> None:
        fields = {name: getattr(layer, name) for name in Layer.__struct_fields__}
        self.suspects.append(Suspect(**fields, cause=cause.text, cause_kind=cause.kind))
        said = cause.text or f"its own error is {percent(layer.own_error)}"
        message = sentence(layer.name, said)
        self.reasons.append(
            reason("suspect-layer", message, sample=self.call, measured=layer.effect)
        )

    def check_taps(self, trace: Trace, plain: Sequence[Any]) -> None:
        """Warn if reading the layers changed the output, as it can prevent operator fusion."""
        if not (error := output_error(trace.outputs, plain)):
            return
        message = (
            f"Reading the model's layers changes its output by {percent(error)}, as the runtime "
            "fuses fewer operators, or draws random numbers"
        )
        if error > max(TOLERANCES[precision_of(trace)], self.output_error or 0) / 2:
            self.reasons.append(reason("partly-checked", f"{message}. The layers may mislead."))
        elif error > TOLERANCES["float32"] / 100:
            self.notes.append(f"{message}.")

    def use_checkpoint(self, trace: Trace, state: State | None) -> None:
        if state is not None and not name_from_checkpoint(trace.nodes, state):
            self.notes.append("No weight in --names matches one that can be read in the model.")


def against_reference(
    model: Traced,
    reference: Traced,
    runs: Sequence[Run],
    state: State | None = None,
    progress: Progress = silent,
) -> Findings:
    """Examine the sample with the largest output error. In a scenario, take its first bad call."""
    outputs, errors = [], []
    for run in runs:
        progress(f"Running {run[0].place}")
        outputs.append(model.plain(run))
        expected = reference.plain(run)
        for call, ours, theirs in zip(run, outputs[-1], expected, strict=True):
            check_comparable(ours, theirs, call.place)
        errors.append(list(map(output_error, outputs[-1], expected)))
    spoiled = [any(x.isnan().any() for own in run for x in own) for run in outputs]
    worst = max(range(len(runs)), key=lambda at: (max(errors[at]), spoiled[at]))
    run, own = runs[worst], errors[worst]
    precision = precision_of(*(x.trace(run[:1], {}) for x in (model, reference))) if run[1:] else ""
    failing = (at for at, error in enumerate(own) if error > TOLERANCES.get(precision, 0))
    at = next(failing, own.index(max(own)))
    trace = model.trace(run[: at + 1], {})
    effects = measure(trace, reference, run[: at + 1], progress)
    found = Findings(run[at].place, own[at], TOLERANCES[precision_of(trace, effects.theirs)])
    found.use_checkpoint(trace, state)
    _describe(found, effects, own[at])
    found.check_taps(trace, outputs[worst][at])
    return found


def _describe(found: Findings, effects: Effects, error: float) -> None:
    trace = effects.ours
    nodes = [*trace.nodes, *trace.ends]
    names = display_names(nodes, {pair.principal: pair.module for pair in effects.layers})
    places = {node: at for at, node in enumerate(nodes)}
    layers = {
        pair: Layer(
            index=places[pair.principal],
            name=names[pair.principal],
            operator=pair.operator,
            dtype=pair.dtype,
            error=pair.error,
            own_error=pair.own_error,
            effect=pair.effect,
        )
        for pair in effects.layers
    }
    suspects = suspects_in(effects, error)
    found.layers, found.unpaired = list(layers.values()), list(_unpaired(effects, names))
    found.prediction = _prediction(effects, error, suspects, names)
    for pair, cause in suspects:
        node = cause.node or pair.principal
        own = replace(layers[pair], index=places[node], name=names[node], operator=node.operator)
        found.suspect(own, cause)
    if not suspects and any(x.isnan().any() for x in trace.outputs):  # the reference has it too
        _add_symptoms(found, trace, first_not_finite(trace), names)
    if not found.reasons and error > (found.tolerance or 0):
        message = f"{found.call} is {percent(error)} off, and no layer stands out."
        found.reasons.append(reason("changed-answers", message, sample=found.call, measured=error))


def _unpaired(effects: Effects, names: Mapping[Node, str]) -> Iterator[UnpairedLayer]:
    """List the model's layers that have no counterpart, and those of the reference in no pair."""
    paired = {node for pair in effects.layers for node in (pair.node, pair.principal)}
    within = {node: pair for pair in reversed(effects.layers) for node in pair.ours}
    for node in effects.ours.nodes:
        if node.computes and node not in paired and (node.hidden or node in effects.ours.values):
            why = node.hidden or "the reference has no value like it"
            if node in within:
                why += f"; its error counts under {names[within[node].principal]}"
            yield UnpairedLayer(name=names[node], operator=node.operator, side="model", reason=why)
    covered = {node for pair in effects.layers for node in pair.theirs}
    theirs = display_names(effects.theirs.nodes, {})
    for node in (node for node in effects.theirs.layers if node not in covered):
        why = "the model has no value like it, and no paired layer reads it"
        yield UnpairedLayer(name=theirs[node], operator=node.operator, side="reference", reason=why)


def _prediction(
    effects: Effects,
    error: float,
    suspects: Sequence[tuple[Pair, Cause]],
    names: Mapping[Node, str],
) -> Prediction | None:
    """Estimate the output error with the quantized suspects in float32.

    The effects of separate layers are taken to add in quadrature.
    """
    kept = [pair for pair, cause in suspects if pair.dtype in QUANTIZED and not cause.is_mistake]
    whole = math.hypot(*(pair.effect or 0 for pair in effects.layers))
    if not kept or not 0 < whole < math.inf or precision_of(effects.theirs) in QUANTIZED:
        return None
    rest = math.hypot(*(pair.effect or 0 for pair in effects.layers if pair not in kept))
    return Prediction(
        layers=[names[pair.principal] for pair in kept],
        output_error=min(rest, error),
        added_bytes=sum(pair.float_growth for pair in kept),
    )


def without_reference(
    model: Traced, runs: Sequence[Run], state: State | None = None, progress: Progress = silent
) -> Findings:
    """Examine the first call that gives NaN or infinity, or else the one that saturates most."""

    def examine_run(run: Run) -> tuple[tuple[bool, int], Run, Trace, Sequence[Any]]:
        progress(f"Running {run[0].place}")
        outputs = model.plain(run)
        spoiled = [not all(bool((x < math.inf).all()) for x in own) for own in outputs]
        at = spoiled.index(True) if any(spoiled) else len(run) - 1
        trace = model.trace(run[: at + 1], {})
        rank = any(spoiled) or bool(first_not_finite(trace)), len(symptoms_of(trace))
        return rank, run[: at + 1], trace, outputs[at]

    _, run, trace, plain = max(map(examine_run, runs), key=lambda x: x[0])
    found = Findings(run[-1].place)
    found.use_checkpoint(trace, state)
    names = display_names(trace.nodes, {})
    found.layers = [_unmeasured(node, trace, names) for node in trace.layers]
    found.unpaired = [
        UnpairedLayer(name=names[node], operator=node.operator, side="model", reason=node.hidden)
        for node in trace.nodes
        if node.hidden
    ]
    _add_symptoms(found, trace, symptoms_of(trace), names)
    found.check_taps(trace, plain)
    return found


def _unmeasured(node: Node, trace: Trace, names: Mapping[Node, str]) -> Layer:
    index = trace.nodes.index(node)
    return Layer(index=index, name=names[node], operator=node.operator, dtype=node.precision)


def _add_symptoms(
    found: Findings, trace: Trace, symptoms: Sequence[tuple[Node, Cause]], names: Mapping[Node, str]
) -> None:
    for node, cause in symptoms:
        found.suspect(_unmeasured(node, trace, names), cause)
    if not symptoms and any(x.isnan().any() for x in trace.outputs):
        message = f"{found.call} gives NaN, and no layer that can be read does."
        found.reasons.append(reason("nan-output", message, sample=found.call))
