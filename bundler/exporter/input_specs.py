"""`InputSpec`: what a method takes. Samples are made from it."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, is_dataclass
from typing import Any

import inflaters
from inflaters.dtypes import as_dtype
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.templates import Template
from inflaters.tensors import capture, is_tensor
from mobile_runtime.manifest import FREE, StoredInputSpec
from mobile_runtime.wire import path_of, walk

_BATCHES, _LENGTHS = (1, 5), (32, 64)  # for a free first dimension, and for any other
_SMALL_BYTES = 1024


@dataclass(frozen=True)
class InputSpec:
    """The shape and dtype of one tensor that a method takes, for `export`.

    shape: sizes. None or -1 makes one dynamic, and so does a tuple of the sizes to try.
    name: the argument's name in the export. The name of another parameter binds it to that one.
    low, high: the values of an integer tensor, without `high`. By default they are 0 and 1.
    """

    shape: Sequence[int | Sequence[int] | None]
    dtype: object = "float32"
    name: str | None = None
    _: KW_ONLY
    low: int = 0
    high: int = 2

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Sequence) or isinstance(self.shape, str):
            raise InvalidTypeError(
                f"InputSpec needs a shape, such as (None, 3), not {self.shape!r}."
            )
        for size in self.shape:
            tried = (
                size if isinstance(size, tuple | list) else [0 if size in (None, FREE) else size]
            )
            if not tried or not all(type(n) is int and n >= 0 for n in tried):
                raise InvalidValueError(
                    f"InputSpec cannot have the size {size!r}. Use a whole number, None or -1 for "
                    "a free size, or a tuple of the sizes to try."
                )
        if not isinstance(self.name, str | None):
            raise InvalidTypeError(f"InputSpec needs text as its name, not {self.name!r}.")
        kind = as_dtype(self.dtype)
        if not (kind.integer or kind.name == "bool") and (self.low, self.high) != (0, 2):
            raise InvalidValueError(f"low and high are for integers, not {kind.name}. Drop them.")
        if self.low >= self.high:
            raise InvalidValueError(f"InputSpec needs a high above low={self.low}. Set high=.")
        _template(self, 0)  # which checks the dtype and the range


def _sizes(input_spec: InputSpec) -> list[Sequence[int]]:
    return [
        (_LENGTHS if axis else _BATCHES)
        if size is None or size == FREE
        else [size]
        if isinstance(size, int)
        else size
        for axis, size in enumerate(input_spec.shape)
    ]


def _template(input_spec: InputSpec, turn: int) -> Template:
    kind, shape = (
        as_dtype(input_spec.dtype),
        [sizes[turn % len(sizes)] for sizes in _sizes(input_spec)],
    )
    if kind.integer or kind.name == "bool":
        return inflaters.randint(input_spec.low, input_spec.high, shape, dtype=kind)
    return inflaters.randn(shape, dtype=kind)


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of nested tuples, lists and dicts, with `change` applied to each leaf."""
    if isinstance(tree, Mapping):
        return {key: mapped(item, change) for key, item in tree.items()}
    if not isinstance(tree, tuple | list):
        return change(tree)
    items = [mapped(item, change) for item in tree]
    if hasattr(tree, "_fields"):
        return type(tree)(*items)
    return tuple(items) if isinstance(tree, tuple) else items


def samples_from(input_specs: Sequence[Any]) -> Iterator[list[Any]]:
    """Yield enough samples to give each free dimension each of its sizes. All change in step."""
    leaves = (leaf for _, leaf in walk(list(input_specs)) if isinstance(leaf, InputSpec))
    turns = max(map(len, itertools.chain.from_iterable(map(_sizes, leaves))), default=1)
    for turn in range(turns):
        yield mapped(list(input_specs), lambda leaf, turn=turn: _value(leaf, turn))  # type: ignore[misc]


def _value(leaf: Any, turn: int) -> Any:
    """Return a sample's value for one leaf. An example's own values are never stored.

    The noise takes an example's statistics only if it is large, as they could reveal a small one.
    """
    if isinstance(leaf, InputSpec):
        return _template(leaf, turn)
    if is_dataclass(leaf) and any(isinstance(x, InputSpec) for x in vars(leaf).values()):
        raise InvalidTypeError(
            "No runtime takes a dataclass. Have the method take a dict or a tuple."
        )
    if not is_tensor(leaf):
        return leaf
    example = capture(leaf)
    if example.array.nbytes > _SMALL_BYTES or example.quantization:
        return inflaters.like(leaf)
    return _template(InputSpec(example.layout.shape, example.dtype.name), turn)


def stored(input_specs: Sequence[Any], names: Sequence[str]) -> tuple[StoredInputSpec, ...]:
    found = []
    for name, tree in zip(names, input_specs, strict=True):
        for keys, leaf in walk(tree):
            path = name + path_of(keys)
            if isinstance(leaf, InputSpec):
                kind = as_dtype(leaf.dtype)
                shape = tuple(n if isinstance(n, int) else FREE for n in leaf.shape)
                values = (leaf.low, leaf.high) if kind.integer else ()
                found.append(StoredInputSpec(path, kind.name, shape, leaf.name or "", values))
            elif isinstance(leaf, Template) or is_tensor(leaf):
                example = leaf if isinstance(leaf, Template) else capture(leaf)
                found.append(StoredInputSpec(path, example.dtype.name, example.layout.shape))
    return tuple(found)
