"""Converts expected outputs that a user gives into the flat leaves that checks take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from inflaters.dtypes import numbers
from inflaters.errors import InvalidTypeError
from inflaters.tensors import HostTensor, capture
from inflaters.wrappers import Exact
from mobile_runtime.wire import Leaf, output_leaves


def expected_leaves(value: Any, place: str) -> list[Leaf]:
    leaves = output_leaves(_with_leaves(value))
    for leaf in leaves:
        if leaf.values is None:
            raise InvalidTypeError(
                f"The expected output{leaf.path} of {place} is no tensor, array, number or text. "
                "Pass what the method returns, such as model(x).logits."
            )
    return leaves


def _with_leaves(value: Any) -> Any:
    """Return `value` with a `Leaf` for each array, as no model returns those."""
    if isinstance(value, Exact):
        return _with_leaves(value.value)
    if isinstance(value, np.ndarray | np.generic | HostTensor):
        tensor = capture(np.asarray(value) if isinstance(value, np.generic) else value)
        return Leaf((), tensor.dtype.name, np.array(numbers(tensor.array, tensor.dtype), order="C"))
    if isinstance(value, Mapping):
        return {key: _with_leaves(item) for key, item in value.items()}
    return list(map(_with_leaves, value)) if isinstance(value, list | tuple) else value
