"""Quantizes one method, and keeps the fewest layers in float with which it passes its checks."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from bundler.exporter.backends import Backend
from bundler.exporter.cases import Case, Cases, Failure, Run, worst_of
from bundler.exporter.programs import Exported, graph_runner
from bundler.exporter.quantizers import keep_in_float, sparing_integers
from bundler.exporter.simulation import Layer, Simulation, observers_of
from bundler.lowering.xnnpack import quiet
from inflaters.errors import CheckError, Error, ModelError
from inflaters.units import format_bytes
from inflaters.user_code import user_code
from mobile_runtime.support import Progress, cause, counted
from mobile_runtime.wire import output_leaves

MOST_CALIBRATED = 64
_HELD_OUT = 4  # every fourth input joins the calibration only after layers have been chosen
_MOST_RANKED = 3  # inputs on which effects are measured, as each has outliers in other layers
# The share of the allowed error that a choice may use, for the sake of other inputs and of other
# CPUs. If the runtime then fails the check all the same, the next one is tried.
HEADROOM = (0.75, 0.45, 0.2)


def halved(graph: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Return a graph that computes in float16, and still takes and returns float32."""
    nodes, cast = list(graph.graph.nodes), torch.ops.aten.to.dtype

    def is_single(node: torch.fx.Node) -> bool:
        return getattr(node.meta.get("val"), "dtype", None) is torch.float32

    def narrow(value: Any) -> Any:
        return torch.float16 if value is torch.float32 else value

    for node in nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), narrow)
    first = next(x for x in nodes if x.op not in ("placeholder", "get_attr"))
    for node in filter(is_single, nodes):
        if node.op == "get_attr":
            path, _, name = str(node.target).rpartition(".")
            old = getattr(graph.get_submodule(path), name)
            new = old.detach().half()
            new = torch.nn.Parameter(new, False) if isinstance(old, torch.nn.Parameter) else new
            setattr(graph.get_submodule(path), name, new)
        elif node.op == "placeholder" or not node.all_input_nodes:
            place = graph.graph.inserting_before(first if node.op == "placeholder" else node.next)
            with place:
                half = graph.graph.call_function(cast, (node, torch.float16))
            node.replace_all_uses_with(half, lambda user, half=half: user is not half)
    with graph.graph.inserting_before(nodes[-1]):
        for node in nodes[-1].all_input_nodes:
            if is_single(node):
                wide = graph.graph.call_function(cast, (node, torch.float32))
                nodes[-1].replace_input_with(node, wide)
    graph.recompile()
    return graph


class Quantized:
    """A calibrated method, from which graphs are made with more or fewer layers in float."""

    def __init__(
        self,
        exported: Exported,
        backend: Backend,
        cases: Cases,
        calibration: Iterator[Case],
        progress: Progress,
    ) -> None:
        self._exported, self._backend, self._cases = exported, backend, cases
        self._name, self._progress = exported.method.name, progress
        self._effects: dict[str, float] = {}
        self._ranked: list[Layer] = []
        self.kept = 0  # how many of the ranked layers stay in float
        self._hard: list[Case] = []  # which have failed some choice
        self._calibrated = 0
        self._held_out: list[Case] = []
        with self._stage():
            self._observed = self._prepared(())
            observe = graph_runner(self._observed)
            for self._calibrated, case in enumerate(calibration, 1):
                (observe if self._calibrated % _HELD_OUT else self._held_out.append)(case)
            self._simulation = Simulation(self._observed)
        if not any(layer.growth for layer in self._simulation.layers):
            raise ModelError(
                f"Quantizing {self._name} would change nothing: the {backend.quantize} quantizer "
                f"of {backend.name} takes none of its float32 weights. Leave quantizing out."
            )

    @contextlib.contextmanager
    def _stage(self) -> Iterator[None]:
        def explain(error: Exception) -> Error:
            return ModelError(
                f"Quantizing {self._name} failed: {cause(error)}. Try {self._backend.finer}."
            )

        with user_code(explain, keep_ours=True), quiet(), torch.no_grad():
            yield

    def _prepared(self, in_float: Collection[str]) -> Any:
        from torchao.quantization.pt2e import quantize_pt2e  # type: ignore[import-untyped]

        graph = self._exported.graph()
        keep_in_float(graph, in_float)
        observed = quantize_pt2e.prepare_pt2e(graph, sparing_integers(self._backend.quantizer()))
        # Core ML's observers come inside modules that round, and ours must see float values.
        for node, own in observers_of(observed).items():
            setattr(observed, str(node.target), getattr(own, "activation_post_process", own))
        return observed

    def graph(self, headroom: float) -> torch.fx.GraphModule:
        """Return the quantized graph, or raise if no choice of layers passes."""
        from torchao.quantization.pt2e import quantize_pt2e

        with self._stage():
            observed = self._with_choice(headroom)
            converted: torch.fx.GraphModule = quantize_pt2e.convert_pt2e(observed)
        return converted

    def _with_choice(self, headroom: float) -> Any:
        if self._held_out:
            self._rehearse(headroom)
        self._choose(headroom)
        observed = self._prepared({layer.node for layer in self._ranked[: self.kept]})
        # Each observer has seen float values, so the calibration holds for every choice.
        seen = {x.all_input_nodes[0].name: own for x, own in self._simulation.observers.items()}
        for node in observers_of(observed):
            setattr(observed, str(node.target), seen[node.all_input_nodes[0].name])
        return observed

    def _rehearse(self, headroom: float) -> None:
        """Choose layers while some inputs are new to the ranges, as an app's inputs will be."""
        try:
            self._choose(headroom)
        except CheckError:  # the full calibration may still pass
            self.kept = 0
        observe = graph_runner(self._observed)
        while self._held_out:
            observe(self._held_out.pop())
        self._simulation = Simulation(self._observed)

    def _runner(self, kept: int) -> Run:
        layers = self._ranked[kept:] if self._ranked else self._simulation.layers
        names = {layer.node for layer in layers}
        return lambda case: output_leaves(self._simulation.run(case.arguments, names))

    def _choose(self, headroom: float) -> None:
        """Bisect on the few inputs that are known to be hard, and only then try all."""
        cases, least = self._cases, self.kept
        while failure := self._failure(self.kept, headroom):
            if not self._ranked:
                self._rank(failure.case or next(cases.examples()))
            most = max(at for at, layer in enumerate(self._ranked) if layer.growth)
            if self.kept >= most:  # any more, and no weight would be quantized
                if failure := cases.failure(self._runner(most)):
                    raise self._refusal(failure)
                if least == most:
                    return
                self.kept, headroom = least, 1  # it can pass, though with no room to spare
                continue
            self._hard += [failure.case] if failure.case else []
            self._progress(f"Choosing the layers of {self._name} to keep in float")
            passes = functools.partial(self._passes, headroom=headroom, limits=not failure.case)
            self.kept = bisect.bisect_left(range(most), True, self.kept + 1, key=passes)

    def _failure(self, kept: int, headroom: float) -> Failure | None:
        run = self._runner(kept)
        return worst_of(self._cases.strict(), run, headroom) or self._cases.broken_limit(run)

    def _passes(self, kept: int, headroom: float, limits: bool) -> bool:
        run = self._runner(kept)
        if any(case.score(run(case))[0] > headroom for case in reversed(self._hard)):
            return False
        return not (limits and self._cases.broken_limit(run))

    def _rank(self, case: Case) -> None:
        layers = self._simulation.layers
        self._progress(f"Measuring the effect of {counted(len(layers), 'layer')}")
        spread = self._cases.examples(_MOST_RANKED) if self._cases.count else self._cases.samples
        others = itertools.islice((x for x in spread if x.place != case.place), _MOST_RANKED - 1)
        found = [self._simulation.effects(x.arguments) for x in (case, *others)]
        self._effects = {x.node: max(own[x.node] for own in found) for x in layers}
        self._ranked = sorted(layers, key=lambda layer: -self._effects[layer.node])

    def keep_more(self) -> bool:
        """Keep at least one more layer in float. Return False if no weight would be quantized."""
        if not self._ranked:
            with self._stage():
                self._rank(next(itertools.chain(self._cases.samples, self._cases.examples())))
        possible = any(layer.growth for layer in self._ranked[self.kept + 1 :])
        self.kept += possible
        return possible

    def _refusal(self, failure: Failure) -> CheckError:
        return CheckError(
            f"Quantizing {self._name} to {self._backend.quantize} fails its check, so nothing was "
            f"written. The closest choice keeps {self.kept:,} of "
            f"{counted(len(self._ranked), 'layer')} in float: {failure.detail}.\n"
            f"Loosen the check, or quantize to {self._backend.finer}."
        )

    def report(self) -> str:
        kept, count = self._ranked[: self.kept], len(self._simulation.layers)
        line = f"{self._name} has {count - len(kept):,} of {counted(count, 'layer')} in "
        line += str(self._backend.quantize)
        if self._backend.calibrates:
            line += f", calibrated on {counted(self._calibrated, 'input')}"
        if not kept:
            return f"{line}."
        growth = format_bytes(sum(layer.growth for layer in kept))
        line += f". To pass the check, these stay in float32, which adds {growth}:"
        return "\n".join([line, *self._rows(kept)])

    def _rows(self, kept: Sequence[Layer]) -> Iterator[str]:
        for layer in kept:
            cost = f", +{format_bytes(layer.growth)}" if layer.growth else ""
            yield f"  {layer.name} ({layer.operator}): effect {self._effects[layer.node]:.1%}{cost}"
