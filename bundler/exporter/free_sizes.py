"""Infers input specs from samples, and the bounds that a .pte needs for its dynamic sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bundler.exporter.input_specs import InputSpec, mapped, samples_from
from inflaters.errors import InvalidValueError
from inflaters.pictures import Image
from inflaters.templates import Template
from inflaters.tensors import capture, is_tensor
from inflaters.wrappers import Exact
from mobile_runtime.manifest import FREE
from mobile_runtime.wire import path_of, replaced, walk


def _form(leaf: Any) -> Any:
    """Return what has a tensor's dtype and layout, or None for any other value."""
    if isinstance(leaf, Image):
        return leaf.host
    return leaf if isinstance(leaf, Template) else capture(leaf) if is_tensor(leaf) else None


def _bare(tree: Any) -> Any:
    return mapped(tree, lambda x: _bare(x.value) if isinstance(x, Exact) else x)


def _shapes(rows: Sequence[Sequence[Any]], keys: Any, rank: int) -> list[tuple[int, ...]]:
    forms = (_form(dict(walk(_bare(list(row)))).get(keys)) for row in rows)
    return [x.layout.shape for x in forms if x and len(x.layout.shape) == rank]


def specs_of(rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Return specs in which the sizes are free that differ between these arguments."""
    specs = _bare(list(rows[0]))
    for keys, leaf in list(walk(specs)) if specs else ():
        if form := _form(leaf):
            columns = map(set, zip(*_shapes(rows, keys, len(form.layout.shape)), strict=True))
            shape = [(min(own), max(own)) if len(own) > 1 else min(own) for own in columns]
            specs = replaced(specs, keys, InputSpec(shape, form.dtype.name))
    return list(specs)


def bounded(specs: list[Any], names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Give each dynamic size without a range the range that the user's samples have."""
    for keys, leaf in list(walk(specs)):
        for axis, size in enumerate(leaf.shape if isinstance(leaf, InputSpec) else ()):
            if size not in (None, FREE):
                continue
            sizes = {shape[axis] for shape in _shapes(rows, keys, len(leaf.shape))}
            if max(sizes, default=0) < 2:
                raise InvalidValueError(
                    f"Size {axis} of {names[int(keys[0])]}{path_of(keys[1:])} is free, and a .pte "
                    "plans its memory for the largest. Give its range, as 1..256 in --input or "
                    "(1, 256) in an InputSpec, or add a sample of the largest size."
                )
            ends = min(sizes) if len(sizes) > 1 else 1, max(sizes)
            leaf = replace(leaf, shape=[*leaf.shape[:axis], ends, *leaf.shape[axis + 1 :]])
            specs = replaced(specs, keys, leaf)
    return specs


def probes(specs: list[Any], *, from_one: bool) -> Iterator[list[Any]]:
    """Yield arguments with sizes inside each range, and maybe below it, to find hidden branches."""

    def inside(leaf: Any) -> Any:
        def sizes(own: Any) -> Any:
            if not isinstance(own, tuple | list):
                return own
            low, high = min(own), max(own)
            return (max(low, high - 1), (low + high) // 2, *([1, 2] if from_one else []))

        is_spec = isinstance(leaf, InputSpec)
        return replace(leaf, shape=list(map(sizes, leaf.shape))) if is_spec else leaf

    changed = mapped(specs, inside)
    if any(isinstance(x, InputSpec) and tuple in map(type, x.shape) for _, x in walk(changed)):
        yield from samples_from(changed)


def ranges(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    """Describe each input that has a free size, as in `ids: 1x1..256`."""
    for keys, leaf in walk(specs_of(rows)):
        if isinstance(leaf, InputSpec) and tuple in map(type, leaf.shape):
            sizes = (f"{x[0]}..{x[1]}" if isinstance(x, tuple) else str(x) for x in leaf.shape)
            yield f"{names[int(keys[0])]}{path_of(keys[1:])} of {'x'.join(sizes)}"
