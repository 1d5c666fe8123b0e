"""Turns templates, recipes and the values from `read_input` into torch tensors."""

from typing import Any

import numpy as np

from inflaters.costs import Costs
from inflaters.packing import Packer
from inflaters.pictures import Image
from inflaters.templates import Template
from inflaters.tensors import TensorRecipe, capture
from inflaters.wrappers import Exact

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "pow", "matmul", "and", "or")
_OTHERS = ("getitem", "len", "neg", "invert", "lt", "le", "gt", "ge", "eq", "ne")


def as_torch(value: Any) -> Any:
    """Return a new tensor with the values that the device gets: a lossy image is decoded."""
    import torch

    value = value.value if isinstance(value, Exact) else value
    value = value.resolve(0) if isinstance(value, Template) else value
    if isinstance(value, Image):
        value = Packer(None).pack(value, "The image", Costs(), exact=False).recipe
    host = value.regenerate() if isinstance(value, TensorRecipe) else capture(value)
    values = torch.from_numpy(np.array(host.array)).view(getattr(torch, host.dtype.plain.name))
    if scheme := host.quantization:
        scales, points = map(torch.from_numpy, scheme.arrays)
        if scheme.axis is None:
            return torch._make_per_tensor_quantized_tensor(values, scales.item(), int(points))
        return torch._make_per_channel_quantized_tensor(values, scales, points, scheme.axis)
    return values


class _TensorLike:
    """Acts as its tensor in torch's functions, and for attributes and operators."""

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch.utils._pytree import tree_map_only

        args, kwargs = tree_map_only(_TensorLike, as_torch, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(as_torch(self), name)


def _passed_on(name: str) -> Any:
    return lambda self, *others: getattr(as_torch(self), name)(*others)


for _name in (*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_OTHERS):
    setattr(_TensorLike, f"__{_name}__", _passed_on(f"__{_name}__"))


class _ExactTensor(_TensorLike, Exact):
    def __bool__(self) -> bool:
        return True


class _ImageTensor(_TensorLike, Image):
    def __bool__(self) -> bool:
        return True


def tensor_like(value: Any) -> Any:
    """Return a value that is stored as `value` is, and that an eager model can also take."""
    if isinstance(value, Image):
        return _ImageTensor(value.host, value.psnr)
    return _ExactTensor(value.value) if isinstance(value, Exact) else value
