"""Flattens arguments and outputs into leaves that can be compared without torch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inflaters.dtypes import Array
from inflaters.tensors import capture, is_tensor
from mobile_runtime.manifest.model import WRITTEN
from mobile_runtime.wire.protocol import InputReport, Keys, path_of

_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


@dataclass(frozen=True)
class Leaf:
    """One tensor, number or string in a nested result, with its path as `keys`."""

    keys: Keys
    dtype: str  # a tensor's dtype, or the Python type of anything else
    values: Array | None  # None for an object, whose insides cannot be seen
    joined: tuple[tuple[int, ...], ...] = ()  # if it joins many calls' outputs: each shape they had

    @property
    def path(self) -> str:
        return path_of(self.keys)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.values is None else self.values.shape


def walk(value: Any, keys: Keys = (), *, whole_lists: bool = False) -> Iterator[tuple[Keys, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from walk(
                item,
                (*keys, key if isinstance(key, int | float) else str(key)),
                whole_lists=whole_lists,
            )
    elif isinstance(value, tuple | list) and value and not (whole_lists and _is_numbers(value)):
        for index, item in enumerate(value):
            yield from walk(item, (*keys, index), whole_lists=whole_lists)
    else:
        yield keys, value


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and {type(item) for item in value} in ({t} for t in _SCALARS)


def replaced(tree: Any, keys: Keys, value: Any) -> Any:
    """Return a copy of `tree` that has `value` at `keys`."""
    if not keys:
        return value
    copy: Any = dict(tree) if isinstance(tree, dict) else list(tree)
    copy[keys[0]] = replaced(copy[keys[0]], keys[1:], value)
    return type(tree)(*copy) if hasattr(tree, "_fields") else type(tree)(copy)


def output_leaves(output: Any) -> list[Leaf]:
    return [_leaf(keys, value) for keys, value in walk(output, whole_lists=True)]


def written_leaves(arguments: tuple[Any, ...], before: list[InputReport]) -> list[Leaf]:
    """Return the arguments that a call has changed since they were reported, as outputs."""
    values = dict(walk(list(arguments))) if arguments else {}
    now = {report.keys: report for report in input_reports(arguments)}
    changed = (values[x.keys] for x in before if now.get(x.keys, x).checksum != x.checksum)
    return [_leaf((WRITTEN, number), value) for number, value in enumerate(changed)]


def _leaf(keys: Keys, value: Any) -> Leaf:
    name = type(value).__name__
    if isinstance(value, Leaf):
        return replace(value, keys=keys)
    if is_tensor(value):
        if value.is_nested:
            return Leaf(keys, "object", None)
        return Leaf(keys, str(value.dtype).removeprefix("torch."), _numbers(value))
    if type(value) in _SCALARS:
        return Leaf(keys, name, np.array(value, _SCALARS[type(value)]))
    if _is_numbers(value):
        first = type(value[0])
        return Leaf(keys, first.__name__, np.array(value, _SCALARS[first]))
    if isinstance(value, str) or name == "device":
        return Leaf(keys, name, np.frombuffer(str(value).encode(), np.uint8))
    if value is None or isinstance(value, tuple | list | dict):
        return Leaf(keys, "None" if value is None else "empty", np.zeros(0, np.uint8))
    return Leaf(keys, "object", None)


def _numbers(tensor: Any) -> Array:
    import torch

    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    return np.array(tensor.numpy(force=True), order="C")  # a copy: the model may reuse its buffer


def input_reports(arguments: tuple[Any, ...]) -> list[InputReport]:
    """Describe what was regenerated, for the host to compare with the manifest."""
    reports = []
    for keys, value in walk(list(arguments)) if arguments else ():
        try:
            tensor = capture(value)
        except TypeError:  # not a tensor, or one that only custom code can make
            reports.append(InputReport(keys, type(value).__name__, text=scalar_text(value)))
        else:
            layout, dtype = tensor.layout, tensor.dtype.name
            reports.append(
                InputReport(keys, dtype, layout.shape, layout.strides, tensor.checksum())
            )
    return reports


def scalar_text(value: object) -> str:
    plain = isinstance(value, bool | int | float | str) or type(value).__name__ == "device"
    return str(value) if plain else ""
