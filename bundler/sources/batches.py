"""Splits a data loader's batch into the arguments for single examples."""

import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bundler.sources.depth import shallow
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.tensors import is_tensor
from mobile_runtime.support import choices

Example = tuple[tuple[Any, ...], dict[str, Any]]  # arguments by position, and by name
_LABEL = re.compile(
    r"(.*_)?(labels?|targets?)|label_ids|(start|end)_positions|y|class|id|idx|index", re.IGNORECASE
)


def examples(batch: Any, inputs: int | Sequence[str] | None) -> Iterator[Example]:
    """Yield each example of `batch` without its labels, as a batch of one that shares memory."""
    arguments, labels = _without_labels(shallow(batch), inputs)
    shapes: list[tuple[int, ...]] = []
    map_tensors(lambda x: shapes.append(tuple(x.shape)), arguments)
    if not shapes:
        raise InvalidTypeError(
            "A batch has no tensor among its inputs. Have the loader turn images and text into "
            "tensors, or say which parts the model takes with inputs=."
        )
    if labels and all(map(_is_one_number, labels)):  # a single example, not a batch
        yield map_tensors(lambda x: x[None], arguments)
    elif _is_for_detection(arguments, labels):
        yield from ((([image],), {}) for image in arguments[0][0])
    else:
        sizes = {shape[0] for shape in shapes if shape}
        if len(sizes) != 1:
            raise InvalidValueError(
                f"A batch has tensors of shapes {', '.join(str(list(x)) for x in shapes)}, which "
                "share no first axis to split. Put the batch first, or choose with inputs=."
            )
        yield from (_row(arguments, row) for row in range(sizes.pop()))


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    if is_tensor(value):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _row(arguments: Example, row: int) -> Any:
    return map_tensors(lambda x: x[row : row + 1] if x.ndim else x, arguments)


def _without_labels(batch: Any, inputs: int | Sequence[str] | None) -> tuple[Example, list[Any]]:
    if isinstance(batch, Mapping):
        labels = [value for key, value in batch.items() if _LABEL.fullmatch(str(key))]
        return _from_dict(batch, inputs), labels
    items = list(batch) if isinstance(batch, list | tuple) else [batch]
    taken = max(len(items) - 1, 1) if inputs is None else inputs
    if not isinstance(taken, int) and items and isinstance(items[0], Mapping):
        return _from_dict(items[0], inputs), items[1:]
    if not isinstance(taken, int) or not 1 <= taken <= len(items):
        raise InvalidValueError(
            f"A batch has {len(items)} items, so inputs must be a number from 1 to that, "
            f"not {inputs!r}."
        )
    if inputs is None and taken == 1 and isinstance(items[0], Mapping):  # (encoding, labels)
        return _from_dict(items[0], None), items[1:]
    return (tuple(items[:taken]), {}), items[taken:]


def _from_dict(batch: Mapping[str, Any], inputs: int | Sequence[str] | None) -> Example:
    if isinstance(inputs, int):
        raise InvalidValueError(f"A batch is a dict, so inputs must list keys of {list(batch)}.")
    if inputs is not None:
        for key in inputs:
            if key not in batch:
                raise InvalidValueError(
                    f"A batch has no key {key!r}. {choices(str(key), map(str, batch))}"
                )
        return tuple(batch[key] for key in inputs), {}
    named = {
        key: value
        for key, value in batch.items()
        if is_tensor(value) and not _LABEL.fullmatch(str(key))
    }
    # A lone input fits whatever the model calls its argument.
    return (tuple(named.values()), {}) if len(named) == 1 else ((), named)


def _is_one_number(label: Any) -> bool:
    return isinstance(label, numbers.Number) or getattr(label, "ndim", None) == 0


def _is_for_detection(arguments: Example, labels: list[Any]) -> bool:
    """Recognise a torchvision detection batch: a list of images, and a dict for each."""
    match arguments[0], labels:
        case [[*pictures]], [[*targets]] if len(pictures) == len(targets):
            return all(isinstance(target, Mapping) for target in targets)
    return False
