"""A DataLoader, a Dataset or any other iterable of (input…, label) batches as a data set."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bundler.data.classes import Classes
from bundler.data.models import batch_size, known_inputs, rows_of, shapes_in, signature_of
from bundler.sources.batches import map_tensors
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.tensors import is_tensor
from mobile_runtime.data import DataSet, Example
from mobile_runtime.formats import ModelInfo, Signature

_LABEL_KEYS = ("label", "labels", "target", "targets", "y")


def read_loader(
    batches: Any, baseline: ModelInfo, method: str, checks: tuple[str, ...], classes: Classes
) -> DataSet:
    indexed = hasattr(batches, "__getitem__") and hasattr(batches, "__len__")
    if (
        is_tensor(batches)
        or isinstance(batches, Mapping)
        or not (indexed or isinstance(batches, Iterable))
    ):
        raise InvalidTypeError(
            f"data takes a spec's path, a DataLoader or other batches, but got "
            f"{type(batches).__name__}. For one batch, write data=[(inputs, labels)]."
        )
    signature, step = signature_of(baseline, method), max(batch_size(baseline, method), 1)
    rank = next((len(shape) for _, shape in known_inputs(baseline, method)), None)
    items = batches if isinstance(batches, Iterable) else (batches[i] for i in range(len(batches)))

    def examples() -> Iterator[Example]:
        numbers = itertools.count(0, step)
        for batch in items:
            arguments, labels = _batched(*_without_labels(batch, signature), rank)
            sizes = {shape[0] for shape in shapes_in(arguments) if shape}
            if len(sizes) != 1 or (labels is not None and len(labels) not in sizes):
                shapes = ", ".join(str(list(shape)) for shape in shapes_in(arguments)) or "none"
                raise InvalidValueError(
                    f"A batch has tensors of the shapes {shapes}"
                    f"{'' if labels is None else f' and {len(labels):,} labels'}. Put the batch "
                    "on the first axis of each, and the labels last."
                )
            for at in range(0, sizes.pop(), step):
                own = [] if labels is None else [_plain(x) for x in labels[at : at + step]]
                right = tuple(map(classes.number, own)) if all(map(_is_class, own)) else ()
                target = own[0] if len(own) == 1 else own or None
                rows = rows_of(arguments, at, at + step)
                yield Example(f"example {next(numbers)}", method, rows, right, target, checks)

    source = type(batches).__name__
    return DataSet(source, examples(), classes=classes.names, classes_source=classes.source)


def _without_labels(batch: Any, signature: Signature) -> tuple[Any, Any]:
    """Return a batch's arguments, by position or by name, and its labels or None."""
    items = list(batch) if isinstance(batch, list | tuple) else [batch]
    required = sum(parameter.fallback is None for parameter in signature.parameters)
    takes_dict = any("Dict" in str(parameter.type) for parameter in signature.parameters[:1])
    if items and isinstance(items[0], Mapping) and not takes_dict and not items[2:]:
        named = items[0]
        labels = (
            items[1] if items[1:] else next((named[x] for x in _LABEL_KEYS if x in named), None)
        )
        inputs = {k: v for k, v in named.items() if k not in _LABEL_KEYS and is_tensor(v)}
        if inputs.keys() & set(signature.names):
            return {k: v for k, v in inputs.items() if k in signature.names}, labels
        if len(inputs) > 1:
            raise InvalidValueError(
                f"A batch has the keys {list(inputs)}, and the method is {signature}. "
                "Yield (input…, label) tuples, in the order of its arguments."
            )
        return list(inputs.values()), labels
    return (items[:-1], items[-1]) if len(items) > max(required, 1) else (items, None)


def _batched(arguments: Any, labels: Any, rank: int | None) -> tuple[Any, Sequence[Any] | None]:
    """Add a batch axis to a single example, such as an item of a Dataset."""
    lone = isinstance(labels, int | float | str) or getattr(labels, "ndim", None) == 0
    own = next((len(shape) for shape in shapes_in(arguments)), None)
    if lone if rank is None else own == rank - 1:
        return map_tensors(lambda x: x[None], arguments), None if labels is None else [labels]
    return arguments, [labels] if lone else labels


def _plain(label: Any) -> Any:
    """Return a tensor as an array, and one of a single element as Python's number."""
    if hasattr(label, "detach"):
        label = label.detach().cpu().numpy()
    return label.item() if isinstance(label, np.ndarray | np.generic) and label.size == 1 else label


def _is_class(label: Any) -> bool:
    return isinstance(label, int | str)
