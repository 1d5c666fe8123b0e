"""Turns the tensors and templates of one bundle into recipes, within its limits."""

import itertools

from inflaters.errors import InvalidValueError
from inflaters.search import search, stored_bytes
from inflaters.templates import Template
from inflaters.tensors import HostTensor, TensorRecipe, capture, is_tensor
from inflaters.units import format_bytes

MAX_SPAN_RATIO = 1024


def is_packable(value: object) -> bool:
    return isinstance(value, Template) or is_tensor(value)


class Packer:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._default_seeds = itertools.count(-1, -1)

    def pack(self, value: object, place: str, *, exact: bool) -> TensorRecipe:
        if isinstance(value, Template):
            return value.resolve(next(self._default_seeds) if value.random else 0)
        host = capture(value)
        if not exact:
            _check_span(host, place)
        found = search(host.layout.pack(host.array), host.dtype.plain)
        cost = stored_bytes(found.recipe)
        if not exact and self._limit is not None and cost > self._limit:
            raise InvalidValueError(
                f"Bundled input argument {place} would store {format_bytes(cost)}; "
                f"the limit is {format_bytes(self._limit)}."
            )
        return TensorRecipe(found.recipe, host.dtype, host.layout, host.quantization, found.words)


def _check_span(host: HostTensor, place: str) -> None:
    layout = host.layout
    if layout.span > MAX_SPAN_RATIO * layout.size:
        raise InvalidValueError(
            f"Bundled input argument {place} is a view of {layout.size:,} elements that spans "
            f"{layout.span:,}, so the device would allocate "
            f"{format_bytes(layout.span * host.dtype.size)} for it.\n"
            "  x.contiguous()       keep the values, drop the gaps\n"
            "  inflaters.exact(x)   keep the strides too"
        )
