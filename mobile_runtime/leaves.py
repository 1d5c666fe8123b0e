"""Flattens arguments and outputs into leaves that can be compared without torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from inflaters.dtypes import Array
from inflaters.tensors import HostTensor, capture, is_tensor
from mobile_runtime.protocol import InputReport

_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


@dataclass(frozen=True)
class Leaf:
    path: str
    dtype: str  # a tensor's dtype, or the Python type of anything else
    values: Array | None  # None for an object, whose insides cannot be seen

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.values is None else self.values.shape


def _walk(value: Any, path: str, *, whole_lists: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _walk(item, f"{path}[{key!r}]", whole_lists=whole_lists)
    elif isinstance(value, tuple | list) and value and not (whole_lists and _is_numbers(value)):
        for index, item in enumerate(value):
            yield from _walk(item, f"{path}[{index}]", whole_lists=whole_lists)
    else:
        yield path, value


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and {type(item) for item in value} in ({t} for t in _SCALARS)


def output_leaves(output: Any) -> list[Leaf]:
    return [_leaf(path, value) for path, value in _walk(output, "", whole_lists=True)]


def _leaf(path: str, value: Any) -> Leaf:
    name = type(value).__name__
    if is_tensor(value):
        if value.is_nested:
            return Leaf(path, "object", None)
        return Leaf(path, str(value.dtype).removeprefix("torch."), _numbers(value))
    if type(value) in _SCALARS:
        return Leaf(path, name, np.array(value, _SCALARS[type(value)]))
    if _is_numbers(value):
        first = type(value[0])
        return Leaf(path, first.__name__, np.array(value, _SCALARS[first]))
    if isinstance(value, str) or name == "device":
        return Leaf(path, name, np.frombuffer(str(value).encode(), np.uint8))
    if value is None or isinstance(value, tuple | list | dict):
        return Leaf(path, "None" if value is None else "empty", np.zeros(0, np.uint8))
    return Leaf(path, "object", None)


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


def tensor_report(path: str, tensor: HostTensor, checksum: int) -> InputReport:
    return InputReport(
        path, tensor.dtype.name, tensor.layout.shape, tensor.layout.strides, checksum
    )


def input_reports(arguments: tuple[Any, ...]) -> list[InputReport]:
    """What was regenerated, for the host to compare with the manifest."""
    reports = []
    for path, value in _walk(list(arguments), "", whole_lists=False) if arguments else ():
        try:
            tensor = capture(value)
        except TypeError:  # not a tensor, or one that only custom code can make
            reports.append(InputReport(path, type(value).__name__, text=scalar_text(value)))
        else:
            reports.append(tensor_report(path, tensor, tensor.checksum()))
    return reports


def scalar_text(value: object) -> str:
    plain = isinstance(value, bool | int | float | str) or type(value).__name__ == "device"
    return str(value) if plain else ""
