"""Runs the samples on a throwaway copy, to catch bad ones and to record the answers."""

from dataclasses import replace
from typing import Any

import torch

from bundler.progress import Step
from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module
from inflaters.errors import InvalidValueError, ModelError
from inflaters.units import format_tensor
from mobile_runtime.engines import quantized_engine
from mobile_runtime.expectations import QUANTIZED_RTOL, Tolerance, default_rtol, outline, record
from mobile_runtime.leaves import Leaf, input_reports, output_leaves
from mobile_runtime.manifest.model import GET_ONE, Expectation, Manifest, Method
from mobile_runtime.torch_errors import TorchFailure, cause, quiet_torch
from mobile_runtime.verification import input_mismatch

PHONE_ENGINE = "qnnpack"


def record_outputs(
    module: Module, manifest: Manifest, tolerance: Tolerance, step: Step, *, full: bool
) -> tuple[Manifest, list[str]]:
    """The manifest with expected outputs, and what the user should be warned of."""
    graphs = [private.method(module, method.name).inlined_graph for method in manifest.methods]
    kinds = {node.kind() for graph in graphs for node in private.nodes(graph)}
    quantized = any("quantize" in kind for kind in kinds)
    dtypes = [str(t.dtype).removeprefix("torch.") for t in module.parameters()]
    floor = max([QUANTIZED_RTOL if quantized else tolerance.floor, *map(default_rtol, dtypes)])
    archive, tolerance = private.serialise(module), replace(tolerance, floor=floor)

    def attempt(wanted: str) -> tuple[Manifest, list[str]]:
        with (
            quantized_engine(wanted) as engine,
            torch.random.fork_rng(devices=[]),
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
            torch.no_grad(),
            quiet_torch(),
        ):
            recorder = _Recorder(archive, tolerance, full, step)
            methods = tuple(map(recorder.record, manifest.methods))
        result = replace(manifest, methods=methods, quantized_engine=engine if quantized else "")
        return result, _notices(result)

    if not quantized:
        return attempt("")
    try:
        return attempt(PHONE_ENGINE)
    except (ModelError, InvalidValueError):
        return attempt("")


def _notices(manifest: Manifest) -> list[str]:
    notices = []
    if manifest.quantized_engine not in ("", PHONE_ENGINE):
        notices.append(
            f"QNNPACK, the phones' engine, cannot run this model here, so its outputs were "
            f"recorded with {manifest.quantized_engine}. Elsewhere, only their shapes and dtypes "
            "will be checked."
        )
    for method in manifest.methods:
        places: dict[str, list[str]] = {}
        for index, sample in enumerate(method.samples):
            if sample.expectation and sample.expectation.reason:
                places.setdefault(sample.expectation.reason, []).append(method.place(index))
        for reason, (first, *others) in places.items():
            more = f" and {len(others)} more" if others else ""
            notices.append(
                f"For {first}{more}, values cannot be compared, only shapes and dtypes: {reason}."
            )
    return notices


class _Recorder:
    def __init__(self, archive: bytes, tolerance: Tolerance, full: bool, step: Step) -> None:
        self._step = step
        self._archive, self._tolerance, self._full = archive, tolerance, full
        self._copy: Module | None = None

    def record(self, method: Method) -> Method:
        samples = (
            sample if sample.expectation else replace(sample, expectation=self._expect(method, i))
            for i, sample in enumerate(method.samples)
        )
        return replace(method, samples=tuple(samples))

    def _expect(self, method: Method, index: int) -> Expectation:
        self._step(f"Running {method.place(index)}")
        leaves, reason = self._run(method, index)
        if reason:
            outlines = tuple(map(outline, leaves))
            if any(tuple(map(outline, self._run(method, index)[0])) != outlines for _ in range(4)):
                return Expectation((), f"{reason}, and even the shapes of its outputs vary")
            return Expectation(outlines, reason)
        inputs = [default_rtol(tensor.dtype.name) for tensor in method.samples[index].tensors()]
        tolerance = replace(self._tolerance, floor=max([self._tolerance.floor, *inputs]))
        hidden = any(leaf.values is None for leaf in leaves)
        return Expectation(
            tuple(record(leaf, tolerance, full=self._full) for leaf in leaves),
            "it returns an object, whose values cannot be seen" if hidden else "",
        )

    def _run(self, method: Method, index: int) -> tuple[list[Leaf], str]:
        """The outputs from the saved state, and the reason if they depend on chance."""
        copy = private.deserialise(self._archive) if self._copy is None else self._copy
        self._copy = None if method.stateful else copy
        place, before = method.place(index), torch.get_rng_state()
        try:
            arguments = tuple(private.method(copy, GET_ONE + method.name)(index))
        except TorchFailure as error:
            raise InvalidValueError(
                f"Sample {place} cannot be regenerated: {cause(error)}. Check its custom source."
            ) from error
        wrong = input_mismatch(method, index, input_reports(arguments))
        if wrong:
            raise ModelError(f"This torch regenerates {place} wrongly: {wrong}. Please report it.")
        between = torch.get_rng_state()
        described = ", ".join(map("{}: {}".format, method.argument_names, map(_brief, arguments)))
        try:
            leaves = output_leaves(private.method(copy, method.name)(*arguments))
        except TorchFailure as error:
            raise InvalidValueError(
                f"Sample {place} ({described}) makes the model fail: {cause(error)}. "
                "Check its shapes and dtypes, or pass expect=None to bundle it without running."
            ) from error
        if not torch.equal(before, between):
            return leaves, "a custom input is random"
        return leaves, "" if torch.equal(between, torch.get_rng_state()) else "the method is random"


def _brief(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return format_tensor(str(value.dtype).removeprefix("torch."), value.shape)
    if isinstance(value, dict):
        parts = [f"{key!r}: {_brief(item)}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        parts = list(map(_brief, value))
    else:
        return f"{value!r:.40}"
    return f"[{', '.join(parts[:6])}{', ...' if len(parts) > 6 else ''}]"
