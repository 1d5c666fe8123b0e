"""Makes the arguments of each call of a scenario or a session. native/feeds.h is its twin."""

from collections.abc import Callable
from typing import Any

import torch

from inflaters.errors import InvalidValueError
from mobile_runtime.wire.leaves import replaced, walk
from mobile_runtime.wire.protocol import (
    Argument,
    Call,
    Chunk,
    Feed,
    Group,
    Integers,
    Keys,
    Link,
    Scalar,
    Tensor,
    path_of,
)
from mobile_runtime.worker.engines.base import Arguments

_SCALARS: dict[str, Callable[[str], Any]] = {
    "bool": "True".__eq__,
    "int": int,
    "float": float,
    "str": str,
    "NoneType": lambda _: None,
}


class FeedError(InvalidValueError):
    """A call's arguments cannot be made from what earlier calls gave."""


class Feeder:
    """Holds what the calls of one run of a scenario pass on to later ones."""

    def __init__(self, regenerate: Callable[[str, int], Arguments]) -> None:
        self._regenerate = regenerate
        self._sample: tuple[str, int] | None = None
        self._stored: Arguments = ()
        self._results: dict[int, Any] = {}
        self._picked: list[int] = []

    def advance(self, call: Call) -> Arguments | None:
        """Regenerate and return the call's sample, unless the call before had the same one."""
        if self._sample == (call.method, call.index):
            return None
        self._stored = self._regenerate(call.method, call.index)
        self._sample = call.method, call.index
        return self._stored

    def forget_sample(self) -> None:
        self._sample = None

    def arguments(self, call: Call) -> Arguments:
        arguments = self._stored
        for feed in call.feeds:
            arguments = replaced(arguments, feed.keys, self._value(feed))
        return arguments

    def finish(self, call: Call, result: Any) -> Any:
        """Keep what later calls need of a result, and return the part that the host wants."""
        if call.keep is not None:
            self._results[call.keep] = result
        if call.row is None:
            return result
        floats = (
            x for _, x in walk(result) if isinstance(x, torch.Tensor) and x.is_floating_point()
        )
        logits = next(floats, None)
        if logits is None or not logits.dim() or not logits.numel():
            raise FeedError("it returns no logits to choose a token from")
        rows = logits.reshape(-1, logits.shape[-1])
        row = rows[min(call.row, len(rows) - 1)]
        self._picked.append(int(row.argmax()))
        return row

    def _value(self, feed: Feed) -> Any:
        match feed:
            case Link():
                return _part(self._results[feed.slot], feed.source)
            case Chunk():
                whole = _part(self._stored, feed.keys)
                sizes = [*whole.shape[: feed.axis], feed.size, *whole.shape[feed.axis + 1 :]]
                length = min(feed.size, whole.shape[feed.axis] - feed.start)
                chunk = whole.new_zeros(sizes)
                chunk.narrow(feed.axis, 0, length).copy_(
                    whole.narrow(feed.axis, feed.start, length)
                )
                return chunk
            case Integers():
                values = [x if x >= 0 else self._picked[-1 - x] for x in feed.values]
                if feed.dtype == "int":
                    return values[0]
                return torch.tensor(values, dtype=getattr(torch, feed.dtype)).reshape(feed.shape)


def unpacked(argument: Argument) -> Any:
    """Return an argument that came from the host."""
    match argument:
        case Tensor(dtype, shape, order, data):
            stored = torch.empty([shape[axis] for axis in order], dtype=getattr(torch, dtype))
            if data:
                stored.view(-1).view(torch.uint8).numpy().data[:] = data
            return stored.permute([order.index(axis) for axis in range(len(shape))])
        case Scalar(kind, text):
            return _SCALARS[kind](text)
        case Group("Dict", _, items, keys):
            return dict(zip(map(unpacked, keys), map(unpacked, items), strict=True))
    return (list if argument.kind == "List" else tuple)(map(unpacked, argument.items))


def _part(value: Any, keys: Keys) -> Any:
    for key in keys:
        present = (
            key in value
            if isinstance(value, dict)
            else isinstance(value, tuple | list) and isinstance(key, int) and key < len(value)
        )
        if not present:
            raise FeedError(f"the earlier result has no part {path_of(keys)}")
        value = value[key]
    return value
