"""Picks a few varied samples from a data loader."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bundler.sources.batches import Example, examples, map_tensors
from bundler.sources.loaders import repeatable, seeded
from bundler.support.samples import Sample
from inflaters import tensors
from inflaters.conversions import decode
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.tensors import HostTensor
from inflaters.wrappers import Exact

MOST_EXAMPLES = 1024
_MOST_BYTES = 2**30
_MOST_TENSORS = 4  # of an example, whose extremes are looked for
# What each measure's highest and lowest are called, in the order in which they are picked.
_EXTREMES = {
    "size": ("most elements", "fewest elements"),
    "max": ("highest value", None),
    "min": (None, "lowest value"),
    "aspect": ("tallest shape", "widest shape"),
    "spread": ("widest spread", "narrowest spread"),
    "mean": ("highest mean", "lowest mean"),
}
Measure = tuple[str, int]  # a key of _EXTREMES, and which of the example's tensors


def capture(
    loader: Iterable[Any], count: int = 8, *, inputs: int | Sequence[str] | None = None
) -> list[Sample]:
    """Return up to `count` varied samples for `bundle`, from a DataLoader or any batches.

    Each sample is one example, as a batch of one. Of the first 1,024 examples, those with the most
    extreme shapes and values are picked first. The same data always gives the same samples.

    inputs: what the model takes from a batch: how many leading items of a tuple, or which keys
        of a dict, in the order of its arguments. By default, everything but the labels.
    """
    if type(count) is not int or count < 1:
        raise InvalidValueError(f"count must be a whole number from 1 up, not {count!r}.")
    if not isinstance(inputs, int | list | tuple | None):
        raise InvalidTypeError(f"inputs must be a number or a list of keys, not {inputs!r}.")
    picker, most = _Picker(count), max(MOST_EXAMPLES, count)
    with seeded():
        batches = itertools.islice(repeatable(loader, most), most)
        found = itertools.chain.from_iterable(examples(batch, inputs) for batch in batches)
        for example in itertools.islice(found, most):
            picker.offer(example)
            if picker.bytes_seen > _MOST_BYTES:
                break
    if not picker.others:
        raise InvalidValueError("The loader gave no examples. If it is used up, make it again.")
    return [
        Sample(*map_tensors(Exact, candidate.example), note=note)
        for candidate, note in picker.picked()
    ]


@dataclass(frozen=True)
class _Candidate:
    example: Example
    digest: bytes  # of its content; it settles ties, so that the order of examples does not
    measures: dict[Measure, float]


class _Picker:
    """Keeps the example at each extreme, and `count` others, picked by their lowest hashes."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._extremes: dict[tuple[Measure, int], _Candidate] = {}  # by measure and sign
        self.others: dict[bytes, _Candidate] = {}
        self.bytes_seen = 0

    def offer(self, example: Example) -> None:
        hosts: list[HostTensor] = []
        outline = map_tensors(lambda x: hosts.append(tensors.capture(x)), example)
        self.bytes_seen += sum(host.array.nbytes for host in hosts)
        content = [(host.dtype.name, host.layout.shape, host.checksum()) for host in hosts]
        digest = hashlib.sha256(repr((outline, content)).encode()).digest()
        new = _Candidate(example, digest, dict(_measures(hosts)))
        won = [key for key in itertools.product(new.measures, (1, -1)) if self._beats(new, *key)]
        if not won and len(self.others) == self._count and digest >= max(self.others):
            return
        new = replace(new, example=map_tensors(_copy, example))  # a loader may reuse its memory
        self._extremes.update(dict.fromkeys(won, new))
        self.others[digest] = new
        if len(self.others) > self._count:
            del self.others[max(self.others)]

    def _beats(self, new: _Candidate, measure: Measure, sign: int) -> bool:
        old = self._extremes.get((measure, sign))
        if old is None:
            return True
        gain = sign * (new.measures[measure] - old.measures[measure])
        return gain > 0 or (gain == 0 and new.digest < old.digest)

    def picked(self) -> list[tuple[_Candidate, str | None]]:
        """Return the best examples, each with the first extreme that it was picked for."""
        chosen: dict[bytes, tuple[_Candidate, str | None]] = {}
        for position, (name, words) in itertools.product(range(_MOST_TENSORS), _EXTREMES.items()):
            measure = (name, position)
            ends = [self._extremes[key] for s in (1, -1) if (key := (measure, s)) in self._extremes]
            if len({end.measures[measure] for end in ends}) < len(words):
                continue  # all examples are alike in this
            for end, note in zip(ends, words, strict=True):
                if note:
                    chosen.setdefault(end.digest, (end, note))
        for digest in sorted(self.others):
            chosen.setdefault(digest, (self.others[digest], None))
        return list(chosen.values())[: self._count]


def _measures(hosts: list[HostTensor]) -> Iterator[tuple[Measure, float]]:
    for position, host in enumerate(hosts[:_MOST_TENSORS]):
        shape, values = host.layout.shape, decode(host.array, host.dtype).ravel()
        values = np.abs(values) if host.dtype.complex else values
        values = values[np.isfinite(values)].astype(np.float64)
        found = {"size": float(host.layout.size)}
        if len(shape) > 2 and shape[-1]:
            found["aspect"] = shape[-2] / shape[-1]
        if values.size:
            with np.errstate(all="ignore"):
                found |= {"max": values.max(), "min": values.min()}
                found |= {"spread": values.std(), "mean": values.mean()}
        yield from (((name, position), x) for name, x in found.items() if np.isfinite(x))


def _copy(tensor: Any) -> Any:
    return tensor.detach().cpu().clone() if tensors.is_torch_tensor(tensor) else tensor.copy()
