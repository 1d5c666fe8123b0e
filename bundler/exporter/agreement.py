"""Runs the eager model, and holds an export's recorded answers to its own."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from bundler.exporter.folding import eval_copy
from bundler.exporter.input_specs import mapped
from bundler.exporter.methods import ExportedMethod
from bundler.targets.arguments import unconverted
from inflaters.dtypes import as_dtype
from inflaters.errors import CheckError, Error, InvalidTypeError, InvalidValueError
from inflaters.pictures import Image
from inflaters.templates import Template
from inflaters.tensors import HostTensor, TensorRecipe, capture
from inflaters.user_code import user_code
from inflaters.wrappers import Custom, Exact
from mobile_runtime.checks import default_rtol, judge_leaves, with_tolerances
from mobile_runtime.manifest import Expectation, Manifest, StoredSample
from mobile_runtime.support import cause, quantized_engine
from mobile_runtime.wire import output_leaves


def concrete(value: Any) -> Any:
    """Return `value` with fresh torch tensors for whatever stands for one."""

    def leaf(x: Any) -> Any:
        if isinstance(x, Custom):
            raise InvalidTypeError(
                "The eager model cannot take inflaters.custom. Bundle it afterwards."
            )
        if isinstance(x, Exact):
            return concrete(x.value)
        x = x.resolve(0) if isinstance(x, Template) else x
        if isinstance(x, TensorRecipe | Image | HostTensor | np.ndarray):
            return _tensor(
                x.regenerate()
                if isinstance(x, TensorRecipe)
                else x.host
                if isinstance(x, Image)
                else capture(x)
            )
        return x.detach().cpu().clone() if isinstance(x, torch.Tensor) else x

    return mapped(value, leaf)


def _tensor(host: HostTensor) -> torch.Tensor:
    values = torch.from_numpy(np.array(host.array)).view(getattr(torch, host.dtype.plain.name))
    if scheme := host.quantization:
        scales, points = map(torch.from_numpy, scheme.arrays)
        if scheme.axis is None:
            return torch._make_per_tensor_quantized_tensor(values, scales.item(), int(points))
        return torch._make_per_channel_quantized_tensor(values, scales, points, scheme.axis)
    return values


@contextlib.contextmanager
def running(place: str) -> Iterator[None]:
    def explain(error: Exception) -> Error:
        return InvalidValueError(
            f"The eager model fails on {place}: {cause(error)}. Check the specs: a free size can "
            "be a tuple of sizes to try, and integers take low= and high=."
        )

    with user_code(explain, keep_ours=True), torch.no_grad(), torch.random.fork_rng(devices=[]):
        yield


def check(
    module: torch.nn.Module, methods: Sequence[ExportedMethod], manifest: Manifest, dtype: object
) -> None:
    """Raise unless the user's own `module` agrees, so that folding is checked too.

    The export's weights were rounded to `dtype`, if that is not None.
    """
    with quantized_engine(manifest.quantized_engine):
        reference = None
        for method in methods:
            stored = manifest.method(method.name)
            for index, sample in enumerate(stored.samples):
                # Arguments as the device will make them. Those that were pruned are not stored.
                own = method.samples[index].args
                kept = dict(zip(stored.argument_names, sample.arguments, strict=True))
                arguments = [
                    _like(given, unconverted(kept[name], name)) if name in kept else given
                    for name, given in zip(method.names, own, strict=True)
                ]
                reference = eval_copy(module) if reference is None or stored.stateful else reference
                with running(method.place(index)):
                    leaves = output_leaves(method.call(reference, concrete(arguments)))
                judgement = judge_leaves(_allowing(dtype, sample), leaves)
                if not judgement.passes:
                    place = method.place(index)
                    raise CheckError(f"On {place}, the eager model's {judgement.detail}.")


def _allowing(dtype: object, sample: StoredSample) -> Expectation | None:
    expectation = sample.expectation
    if expectation is None or dtype is None or sample.check_options.rtol is not None:
        return expectation
    recorded = (output.rtol for output in expectation.outputs)
    return with_tolerances(expectation, max([default_rtol([as_dtype(dtype).name]), *recorded]))


def _like(given: Any, stored: Any) -> Any:
    """Return `stored` in the containers that were given, which may be NamedTuples."""
    given = given.value if isinstance(given, Exact) else given
    if isinstance(given, dict) and isinstance(stored, dict):
        return {key: _like(item, stored[key]) for key, item in given.items()}
    if isinstance(given, tuple | list) and isinstance(stored, tuple | list):
        items = list(map(_like, given, stored))
        return type(given)(*items) if hasattr(given, "_fields") else type(given)(items)
    return stored
