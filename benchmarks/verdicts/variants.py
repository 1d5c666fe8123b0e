"""Every variant's outputs, computed once and then kept in a folder."""

import copy
import functools
import pickle
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

from benchmarks.verdicts import runs, tasks
from benchmarks.verdicts.faults import CALIBRATIONS, FAULTS, Fault
from benchmarks.verdicts.tasks import Task
from inflaters.dtypes import Array
from mobile_runtime.checks.tolerances import PROBES
from mobile_runtime.worker.probe import Probe
from samples.pretrained import trace

T = TypeVar("T")
PRECISIONS = ("float32", "float16", "int8")
_CALIBRATION_PHOTOS = ("astronaut", "rocket", "chelsea", "coffee")
# Lowering and emulating take minutes, so not every model has those variants.
_COSTLY_RUNS = {
    "float32": (
        (
            "ExecuTorch with XNNPACK",
            runs.executorch,
            (tasks.CLASSIFIER, tasks.ENCODER, tasks.SENTIMENT),
        ),
        ("arm64 with XNNPACK", runs.arm64_xnnpack, (tasks.ENCODER,)),
    ),
    "float16": (("ExecuTorch with XNNPACK", runs.executorch, (tasks.ENCODER,)),),
    "int8": (("arm64", runs.arm64, (tasks.CLASSIFIER, tasks.ENCODER, tasks.SENTIMENT)),),
}


@dataclass(frozen=True)
class Variant:
    name: str
    healthy: bool
    held_out: bool  # not looked at until the check's design was fixed
    outputs: Callable[[], list[Array]]  # for each sample


@dataclass(frozen=True)
class Original:
    """What recording sees of one sample."""

    output: Array
    probed: list[Array]
    seen: tuple[str, ...]


@dataclass(frozen=True)
class Family:
    """One model in one precision."""

    task: Task
    precision: str
    cache: Path

    def originals(self) -> list[Original]:
        def original(sample: torch.Tensor) -> Original:
            output, probed = self._traced(sample).numpy(), []
            for seed in PROBES:
                with Probe(seed) as probe:
                    moved = self._traced(sample)
                probed.append(moved.numpy())
            return Original(output, probed, probe.seen)

        return self._cached("original", lambda: list(map(original, self._samples())))

    def variants(self) -> Iterator[Variant]:
        for name, run in self._healthy_runs():
            yield self._variant(name, functools.partial(self._healthy, run), healthy=True)
        calibrated = (self.task, self.precision) == (tasks.CLASSIFIER, "int8")
        for fault in FAULTS[self.task] + (CALIBRATIONS if calibrated else ()):
            yield self._variant(fault.name, functools.partial(self._broken, fault), healthy=False)

    def unload(self) -> None:
        for name in ("_model", "_traced"):
            vars(self).pop(name, None)

    def _healthy_runs(self) -> Iterator[tuple[str, runs.Run]]:
        yield "four threads", runs.four_threads
        yield "frozen", runs.frozen
        yield "kernels without AVX", runs.without_avx
        if self.task in (tasks.CLASSIFIER, tasks.DETECTOR):
            yield "channels last", runs.channels_last
        else:
            yield "fused attention", runs.fused_attention
        for name, run, chosen in _COSTLY_RUNS[self.precision]:
            if self.task in chosen:
                yield name, run

    def _variant(self, name: str, run: Callable[[], runs.Tensors], *, healthy: bool) -> Variant:
        drawn = zlib.crc32(f"{self.task.name} {self.precision} {name}".encode()) % 4 == 0
        outputs = functools.partial(self._cached, name, lambda: [x.numpy() for x in run()])
        return Variant(name, healthy, drawn or self.task is tasks.SENTIMENT, outputs)

    def _healthy(self, run: runs.Run) -> runs.Tensors:
        return run(self._model, self._traced, self._samples())

    def _broken(self, fault: Fault) -> runs.Tensors:
        if fault.model or fault.calibration:
            model = self._built(fault)
        elif fault.inputs is Fault.inputs:
            return [fault.outputs(torch.tensor(x.output)) for x in self.originals()]
        else:
            model = self._model
        return [model(sample) for sample in self._samples(fault)]

    def _samples(self, fault: Fault | None = None) -> runs.Tensors:
        samples = [fault.inputs(x) if fault else x for x in self.task.samples()]
        half = self.precision == "float16"
        return [x.half() if half and x.is_floating_point() else x for x in samples]

    @functools.cached_property
    def _model(self) -> Any:
        return self._built(Fault("none"))

    @functools.cached_property
    def _traced(self) -> Any:
        return trace(self._model, self._samples()[0])

    def _built(self, fault: Fault) -> Any:
        model = copy.deepcopy(_network(self.task))
        if fault.model:
            fault.model(model)
        if self.precision != "int8":
            return model.to(getattr(torch, self.precision))
        if self.task is not tasks.CLASSIFIER:
            # With its head in int8, rounding alone changes a third of DistilGPT-2's tokens.
            weights = {
                torch.nn.Linear: quantization.per_channel_dynamic_qconfig,
                "model.lm_head": None,
            }
            return quantization.quantize_dynamic(model, weights, inplace=True)
        pictures = tasks.photos(_CALIBRATION_PHOTOS)
        config = quantization.QConfig(
            quantization.MinMaxObserver, quantization.default_per_channel_weight_observer
        )
        mapping = quantization.QConfigMapping().set_global(config)
        observed = quantize_fx.prepare_fx(model, mapping, (pictures[0],))
        for picture in pictures:
            observed(fault.calibration(picture) if fault.calibration else picture)
        return quantize_fx.convert_fx(observed)

    def _cached(self, name: str, compute: Callable[[], T]) -> T:
        path = self.cache / f"{self.task.name}, {self.precision}, {name}.pickle"
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(compute()))
        kept: T = pickle.loads(path.read_bytes())
        return kept


@functools.lru_cache(maxsize=1)
def _network(task: Task) -> torch.nn.Module:
    return task.network().eval()
