"""What each model needs of a data set: its float dtype, its batch size, and resets."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bundler.sources.batches import map_tensors
from bundler.sources.options import Context, TensorOptions
from bundler.sources.tensors import as_tensor
from bundler.targets.table import kind_of
from inflaters.errors import NotFoundError
from inflaters.tensors import HostTensor, capture
from mobile_runtime.data import Contestant, Example
from mobile_runtime.formats import ModelInfo, Signature
from mobile_runtime.manifest import FREE
from mobile_runtime.support import no_method
from mobile_runtime.wire import walk

_CONVERTED = ("float32", "float64")


def contestant(model: ModelInfo) -> Contestant:
    model.check_is_model()
    floats = functools.cache(functools.partial(_floats, model))

    def fitted(example: Example) -> Sequence[Any] | Mapping[str, Any]:
        convert = functools.partial(_as_floats, floats(example.method))
        arguments: Sequence[Any] | Mapping[str, Any] = map_tensors(convert, example.arguments)
        return arguments

    changes_state = functools.cache(functools.partial(_changes_state, model))
    return Contestant(model, fitted, changes_state)


def signature_of(model: ModelInfo, method: str) -> Signature:
    if method not in model.signatures:
        raise NotFoundError(no_method(model.path, method, model.signatures))
    return model.signatures[method]


def known_inputs(model: ModelInfo, method: str) -> list[tuple[str, tuple[int, ...]]]:
    """Return the dtype and shape of each tensor that the file shows the method to take.

    A size that may differ is `FREE`.
    """
    exported = [x for _, x in walk([p.exported for p in signature_of(model, method).parameters])]
    tensors = [x for x in exported if getattr(x, "type", None) == "Tensor"]
    if tensors:
        return [(x.dtype, (FREE,) * len(x.shape) if x.dynamic else x.shape) for x in tensors]
    stored = model.bundle.manifest.method(method)
    if stored.input_specs:
        return [(spec.dtype, spec.shape) for spec in stored.input_specs]
    recipes = (tensor for sample in stored.samples[:1] for tensor in sample.tensors())
    return [(x.dtype.name, (FREE,) * len(x.layout.shape)) for x in recipes]


def batch_size(model: ModelInfo, method: str) -> int:
    """Return the size of batch that the method requires, or `FREE`."""
    return next((shape[0] for _, shape in known_inputs(model, method) if shape), FREE)


def rows_of(arguments: Any, start: int, stop: int) -> Any:
    """Return rows `start` to `stop` of a batch, without copying."""

    def cut(value: Any) -> HostTensor:
        tensor = capture(value)
        if not tensor.layout.shape:
            return tensor
        array = tensor.array[start:stop]
        return replace(tensor, array=array, layout=replace(tensor.layout, shape=array.shape))

    return map_tensors(cut, arguments)


def shapes_in(arguments: Any) -> list[tuple[int, ...]]:
    shapes: list[tuple[int, ...]] = []
    map_tensors(lambda x: shapes.append(capture(x).layout.shape), arguments)
    return shapes


def _floats(model: ModelInfo, method: str) -> list[str]:
    taken = [dtype for dtype, _ in known_inputs(model, method) if "float" in dtype]
    return taken or [*model.precision.floats[:1]] or ["float32"]


def _as_floats(taken: Sequence[str], value: Any) -> Any:
    dtype = capture(value).dtype.name
    if dtype in taken or dtype not in _CONVERTED:
        return value
    return as_tensor(capture(value), TensorOptions(dtype=taken[0]), Context(), typed=True)


def _changes_state(model: ModelInfo, method: str) -> bool:
    """Return whether a call changes the model's state, which forces a slow reload.

    Reading the code may give a false yes, so what the samples recorded is used first.
    """
    signature_of(model, method)
    recorded = [x.expectation for x in model.bundle.manifest.method(method).samples]
    if recorded and all(x and x.next_call and not x.leaves_state for x in recorded):
        return False
    return kind_of(model).for_file(model, False).changes_state(method)
