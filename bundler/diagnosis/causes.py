"""Decides which layers are suspects, and infers the likely cause from their values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from bundler.diagnosis.names import row_distances
from bundler.diagnosis.records import CauseKind, percent
from bundler.layers.effects import Effects, Pair
from bundler.layers.pairing import operators
from bundler.layers.traces import MASKED, Grid, Node, Trace, coarsest, relative_error, span

# By precision: the output error that rounding accounts for, and the own error of one layer.
TOLERANCES = {"float32": 1e-4, "float16": 0.02, "bfloat16": 0.05, "int8": 0.1, "int4": 0.2}
_ROUNDING = {"float32": 5e-5, "float16": 0.01, "bfloat16": 0.03, "int8": 0.02, "int4": 0.15}
QUANTIZED = ("int8", "int4")
FLOAT16_MAX = 65504
_STEP_ERROR = 12**-0.5  # the mean error of rounding, in steps
_FEW_LEVELS = 24
_GROSS = 0.1
_ACTIVATIONS = {"relu", "gelu", "sigmoid", "tanh", "hardswish", "leaky_relu", "elu"}
_OUTLIER = 8  # times the usual channel's range


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    text: str = ""
    node: Node | None = None  # to blame, if not the layer's principal one

    @property
    def is_mistake(self) -> bool:
        """Whether the two models compute different things, rather than differ in precision."""
        return self.kind not in ("clipped-range", "wide-range", "outlier-channel", "rounding")


def precision_of(*traces: Trace) -> str:
    return coarsest(node.precision for trace in traces for node in trace.nodes)


def suspects_in(effects: Effects, output_error: float) -> list[tuple[Pair, Cause]]:
    """Return the suspects: mistakes first, then badly clipped layers, then precision losses.

    Each group is sorted by its effect on the output.
    """
    broken = {pair.node for pair in effects.layers if math.isinf(pair.own_error)}
    overall = TOLERANCES[precision_of(effects.ours, effects.theirs)]
    too_far, negligible = output_error > overall, min(overall / 10, output_error / 2)
    found = []
    for pair in effects.layers:
        precision = coarsest(
            node.precision for node in (*pair.ours, *pair.theirs, *pair.rounded_again)
        )
        tolerance = TOLERANCES[precision]
        effect = min(pair.own_error if pair.effect is None else pair.effect, output_error)
        if effect <= max(tolerance / 10, negligible):
            continue
        if pair.node in broken:
            if not pair.sources & broken and _finite(effects.ours, pair.sources):
                found.append((pair, _not_finite(pair)))
            continue
        cause = _cause(pair, effects, precision)
        if cause.is_mistake or (too_far and effect > max(tolerance, min(output_error, 1)) / 4):
            found.append((pair, cause))

    def rank(pair: Pair, cause: Cause) -> tuple[bool, bool, float]:
        """Return the sort key.

        Gross mistakes tie, so the earliest leads: it may cause the others.
        """
        most = max(output_error / 2, _GROSS) if cause.is_mistake else math.inf
        miscalibrated = cause.kind == "clipped-range" and pair.own_error > 2 * _GROSS
        return not cause.is_mistake, not miscalibrated, -min(pair.effect or 0, most)

    return sorted(found, key=lambda x: rank(*x))


def _finite(trace: Trace, nodes: set[Node]) -> bool:
    return all(bool((trace.values[node] < math.inf).all()) for node in nodes)


def _not_finite(pair: Pair) -> Cause:
    largest = float(pair.expected.nan_to_num(0, 0, 0).abs().max())
    if pair.dtype == "float16" and largest > FLOAT16_MAX:
        text = f"float16 overflow: its values reach {largest:.3g}, and float16 ends at 65,504"
        return Cause("float16-overflow", text)
    return not_finite(pair.value, pair.dtype)


def not_finite(value: torch.Tensor, dtype: str) -> Cause:
    what, share = "NaN" if value.isnan().any() else "infinite", 1 - value.isfinite().float().mean()
    text = f"{percent(float(share))} of its values are {what}, and none of its inputs"
    if dtype == "float16" and what == "infinite":
        return Cause("float16-overflow", f"float16 overflow: {text}")
    hint = "; a sum inside it may overflow float16" if dtype == "float16" else ""
    return Cause("not-finite", text + hint)


def _cause(pair: Pair, effects: Effects, precision: str) -> Cause:
    unexplained = pair.own_error > _rounding(pair, effects, precision)
    if (unexplained or precision in QUANTIZED) and (cause := _other_weights(pair)):
        return cause
    # Without its activation, a layer's input also leaves the range that was calibrated with it.
    lost = _ACTIVATIONS & {*operators(pair.theirs)} - {*operators(pair.ours)}
    if lost and pair.own_error > _GROSS and (cause := _other_operators(pair)):
        return cause
    clipped = _clipped(pair, effects)
    if clipped and clipped[0] > pair.own_error / 2:
        return clipped[1]
    if unexplained and (cause := _other_operators(pair) or _other_constants(pair)):
        return cause
    if not unexplained and not clipped and (cause := _too_wide(pair, effects)):
        return cause
    if cause := (clipped[1] if clipped else _outlier(pair, effects)):
        return cause
    return Cause("unknown") if unexplained else Cause("rounding", f"{precision} rounding")


def _rounding(pair: Pair, effects: Effects, precision: str) -> float:
    """Return the largest own error that rounding in the two models' dtypes can explain."""
    if precision not in QUANTIZED:
        return _ROUNDING[precision]
    sides = (pair.ours, effects.ours), ([*pair.theirs, *pair.rounded_again], effects.theirs)
    steps = [
        _STEP_ERROR * node.grid.scale / max(float(trace.values[node].square().mean().sqrt()), 1e-30)
        for nodes, trace in sides
        for node in nodes
        if node.grid and node in trace.values
    ]
    formats = [
        [(x.precision, x.grid) for x in nodes if x.precision in QUANTIZED] for nodes, _ in sides
    ]
    if formats[0] == formats[1]:  # then only a few values may fall on the next step
        return max([*steps, _ROUNDING["int8"] / 2])
    dynamic = any(node.dtype == "dynamic" for nodes, _ in sides for node in nodes)
    return 3 * math.hypot(*steps, _ROUNDING[precision], 0.05 * dynamic)


def _other_weights(pair: Pair) -> Cause | None:
    stored = [
        node.weight.read() if node.weight else None for node in (pair.principal, pair.counterpart)
    ]
    ours, theirs = stored
    if ours is None or theirs is None or ours.shape != theirs.shape or ours.dtype == torch.uint8:
        return None
    if ours.dim() < 2:
        distance, rounding = relative_error(ours.float(), theirs.float()), 0.0
    else:
        distances = row_distances(ours, theirs)
        distance = float(distances.square().mean().sqrt().nan_to_num(0))
        sizes = [
            x.flatten(1).float().square().mean(1) for x in (ours, theirs) if x.dtype == torch.int8
        ]
        rounding = sum(_STEP_ERROR * float(x[x > 0].reciprocal().mean().sqrt()) for x in sizes)
    exact = all(x.dtype == torch.float32 for x in (ours, theirs))
    if not distance > 1.5 * rounding + (1e-5 if exact else 0.005):
        return None
    return Cause("different-weights", f"different weights: they are {percent(distance)} off")


def _other_operators(pair: Pair) -> Cause | None:
    ours, theirs = operators(pair.ours), operators(pair.theirs)
    missing, extra = theirs - ours, ours - theirs

    def listed(names: Sequence[str], nodes: Sequence[Node]) -> str:
        places = {node.operator: f" ({node.module})" for node in nodes if node.module}
        return ", ".join(name + places.get(name, "") for name in names)

    lacks, adds = listed(list(missing), pair.theirs), listed(list(extra), pair.ours)
    if missing and extra:
        text = f"different operators: the model has {adds} where the reference has {lacks}"
    elif missing:
        text = f"missing operator: only the reference has {lacks}"
    else:
        text = f"extra operator: only the model has {adds}"
    odd = next((node for node in reversed(pair.ours) if node.operator in extra), None)
    return Cause("different-operators", text, odd) if missing or extra else None


def _other_constants(pair: Pair) -> Cause | None:
    """Return the cause if the error is mostly one scale factor, or a bias for each channel."""
    value, expected = pair.value.float(), pair.expected.float()
    if value.shape != expected.shape or not float(expected.min()) > MASKED:
        return None
    wrong = value - expected
    factor = float((value * expected).sum() / expected.square().sum())
    if (value - factor * expected).norm() < wrong.norm() / 4:
        return Cause("different-scale", f"different scale: it is {factor:.4g} times the reference")
    for axis in {1, wrong.dim() - 1} if pair.principal.weight and wrong.dim() > 1 else ():
        rows = wrong.movedim(axis, -1).flatten(0, -2)
        if len(rows) > 1 and (rows - rows.mean(0)).norm() < wrong.norm() / 4:
            return Cause("different-bias", "different bias: each channel is off by a constant")
    return None


def _quantized(pair: Pair, effects: Effects) -> Iterator[tuple[str, Grid, torch.Tensor]]:
    """Yield what the layer quantizes, with the values that it would have in float."""
    values = effects.ours.values
    last = pair.node
    if last.grid:
        order = pair.match.order
        expected = pair.expected
        if order and expected.dim() == len(order):  # back to the model's layout
            expected = expected.permute([order.index(axis) for axis in range(len(order))])
        yield "output", last.grid, expected
    for node in pair.ours[1:]:
        if (node.grid and node in values and not node.computes) or node.dtype == "dynamic":
            before = next(iter(span(node, values)[1]), None)
            if node.grid and (before or node in values):
                yield "input", node.grid, values[before or node]


def _clipped(pair: Pair, effects: Effects) -> tuple[float, Cause] | None:
    """Return the error from clipping to the quantized range, if it exceeds the rounding error."""
    found = []
    for side, grid, value in _quantized(pair, effects):
        (low, high), value = grid.limits, value[value > MASKED]
        error = relative_error(value.clamp(low, high), value)
        if error * float(value.square().mean().sqrt()) > 2 * _STEP_ERROR * grid.scale:
            text = (
                f"clipped range: its {side} is quantized to [{low:.3g}, {high:.3g}], but needs "
                f"[{float(value.min()):.3g}, {float(value.max()):.3g}]; calibrate on inputs like "
                "this one"
            )
            found.append((error, Cause("clipped-range", text)))
    return max(found, key=lambda x: x[0], default=None)


def _too_wide(pair: Pair, effects: Effects) -> Cause | None:
    for side, grid, value in _quantized(pair, effects):
        levels = float(value.max() - value.min()) / grid.scale + 1
        # A few values, such as ten logits, may lie close by chance. Then the error must be gross.
        enough = value.numel() > (1 if pair.own_error > 2 * _GROSS else _FEW_LEVELS)
        if enough and levels < _FEW_LEVELS:
            text = f"range too wide: its {side} uses {levels:.0f} of 256 levels"
            return Cause("wide-range", f"{text}; calibrate on inputs like this one")
    return None


def _outlier(pair: Pair, effects: Effects) -> Cause | None:
    for side, grid, value in _quantized(pair, effects):
        if value.dim() < 2 or value.shape[-1] < _OUTLIER:
            continue
        peaks = value.masked_fill(value < MASKED, 0).abs().flatten(0, -2).amax(0)
        largest, usual = float(peaks.max()), float(peaks.median())
        if largest > _OUTLIER * usual > 0:
            return Cause(
                "outlier-channel",
                f"outlier channel: channel {int(peaks.argmax())} of its {side} is "
                f"{largest / usual:.0f} times the usual one, which gets "
                f"{min(math.ceil(2 * usual / grid.scale), 256)} of 256 levels",
            )
    return None
