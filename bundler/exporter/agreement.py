"""Runs the eager model: on the specs and samples, and twice in a row to find its state."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from bundler.exporter import input_specs as input_specs
from bundler.exporter.folding import eval_copy
from bundler.exporter.input_specs import mapped
from bundler.exporter.methods import ExportedMethod
from bundler.support.tensors import as_torch
from bundler.targets.arguments import unconverted
from bundler.targets.input_specs import check_sample
from inflaters.dtypes import as_dtype
from inflaters.errors import Error, InvalidTypeError, InvalidValueError
from inflaters.pictures import Image
from inflaters.templates import Template
from inflaters.tensors import HostTensor, TensorRecipe
from inflaters.user_code import user_code
from inflaters.wrappers import Custom, Exact
from mobile_runtime.manifest import StoredSample
from mobile_runtime.support import cause
from mobile_runtime.wire import output_leaves, path_of, walk


def concrete(value: Any) -> Any:
    """Return `value` with new torch tensors in place of templates, arrays and recipes."""

    def leaf(x: Any) -> Any:
        if isinstance(x, Custom):
            raise InvalidTypeError(
                "The eager model cannot take inflaters.custom. Bundle it afterwards."
            )
        if isinstance(x, Exact):
            return concrete(x.value)
        if isinstance(x, Template | TensorRecipe | Image | HostTensor | np.ndarray):
            return as_torch(x)
        return x.detach().cpu().clone() if isinstance(x, torch.Tensor) else x

    return mapped(value, leaf)


def rows(method: ExportedMethod) -> list[list[Any]]:
    """Return the arguments of each sample, and then of those from the specs that are not stored."""
    return [concrete(list(sample.args)) for sample in (*method.samples, *method.unstored)]


def regenerated(names: Sequence[str], sample: StoredSample) -> tuple[Any, ...]:
    """Return a stored sample's arguments, as the device will make them."""
    return tuple(concrete(list(map(unconverted, sample.arguments, names))))


def with_pruned(method: ExportedMethod, kept: Mapping[str, Any], own: Sequence[Any]) -> list[Any]:
    """Return all arguments, taking the ones that the export dropped from `own`."""
    return [
        _like(given, kept[name]) if name in kept else concrete(given)
        for name, given in zip(method.names, own, strict=True)
    ]


@contextlib.contextmanager
def running(place: str) -> Iterator[None]:
    def explain(error: Exception) -> Error:
        return InvalidValueError(
            f"The eager model fails on {place}: {cause(error)}. Check the specs: a free size can "
            "be a tuple of sizes to try, or 16..256 in --input, and integers take low= and high=."
        )

    with user_code(explain, keep_ours=True), torch.no_grad(), torch.random.fork_rng(devices=[]):
        yield


def check_fits(method: ExportedMethod, row: Sequence[Any], place: str) -> None:
    tensors = {
        name + path_of(keys): (as_dtype(x.dtype).name, tuple(x.shape))
        for name, tree in zip(method.names, row, strict=True)
        for keys, x in walk(tree)
        if isinstance(x, torch.Tensor)
    }
    check_sample(input_specs.stored(method.input_specs, method.names), tensors, place)


def first_answers(original: torch.nn.Module, methods: Sequence[ExportedMethod]) -> list[Any]:
    """Raise on a sample that does not fit. Return one whole result of each method."""
    answers, module = [], eval_copy(original)
    for method in methods:
        for index, row in enumerate(rows(method)):
            check_fits(method, row, method.place(index))
            with running(method.place(index)):
                answer = method.answer(module, row)
        method.keys(answer)
        answers.append(answer)
    return answers


def refuse_lost_state(
    original: torch.nn.Module, methods: Sequence[ExportedMethod], tool: str, or_else: str = ""
) -> None:
    """Raise if a method keeps state in a plain attribute, which `tool` would make a constant.

    A cache, or a copy of the last result, is the same after each of two equal calls. So state is an
    attribute that goes on changing, or one after whose change the answer differs.
    """
    module = eval_copy(original)
    for method in methods:
        states, answers = [_attributes(module)], []
        buffers = [x.clone() for x in module.buffers()]
        for _ in range(2):
            with running(method.place(0)):
                answers.append(method.call(module, concrete(list(method.samples[0].args))))
            states.append(_attributes(module))
        before, first, second = states
        lost = [name for name in second if not _same(first.get(name), second[name])]
        if not lost and not _same(*answers) and _same(buffers, list(module.buffers())):
            lost = [name for name in first if not _same(before.get(name), first[name])]
        if lost:
            raise InvalidValueError(
                f"{method.name} assigns to {lost[0]}, and {tool} does not keep that, so later "
                "calls could be wrong. Make it a buffer with register_buffer and write into it "
                f"with copy_(), or pass it in and return it{or_else}."
            )


def _attributes(module: torch.nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if not isinstance(part, torch.jit.ScriptModule) and name != "_flat_weights"
        if isinstance(value, torch.Tensor | int | float | tuple | None)
    }


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    ours, theirs = output_leaves(first), output_leaves(second)
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.asarray(a.values).tobytes() == np.asarray(b.values).tobytes()
        for a, b in zip(ours, theirs, strict=True)
    )


def _like(given: Any, stored: Any) -> Any:
    """Return `stored` in the containers that were given, which may be NamedTuples."""
    given = given.value if isinstance(given, Exact) else given
    if isinstance(given, dict) and isinstance(stored, dict):
        return {key: _like(item, stored[key]) for key, item in given.items()}
    if isinstance(given, tuple | list) and isinstance(stored, tuple | list):
        items = list(map(_like, given, stored))
        return type(given)(*items) if hasattr(given, "_fields") else type(given)(items)
    return stored
