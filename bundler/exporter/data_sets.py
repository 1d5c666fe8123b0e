"""Reads a data set for a model that has no file yet."""

import os
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, cast

import torch

from bundler.data.reading import read_data
from bundler.exporter import agreement
from bundler.exporter import input_specs as input_specs
from bundler.exporter.methods import ExportedMethod
from bundler.sources.spec import read_whole_spec
from bundler.targets.binding import bind
from inflaters.dtypes import as_dtype
from inflaters.errors import InvalidValueError
from mobile_runtime.data import DataSet, Example
from mobile_runtime.formats import ANY, ModelInfo, Parameter, Signature, ValueType
from mobile_runtime.manifest import Manifest, Method
from mobile_runtime.support import as_path
from mobile_runtime.wire import replaced, walk


def open_data(data: Any, methods: Sequence[ExportedMethod], checks: tuple[str, ...]) -> DataSet:
    is_spec = isinstance(data, str | os.PathLike)
    if is_spec and as_path(data).suffix == ".toml" and read_whole_spec(as_path(data)).texts:
        raise InvalidValueError(
            f"{data}: export takes a data set of samples, not of texts. Judge the file on a text "
            "afterwards, with `model-bundler compare --data`."
        )
    stored = (
        Method(x.name, input_specs=input_specs.stored(x.input_specs, x.names)) for x in methods
    )
    # All that the readers ask of a model: what its methods take.
    outline = SimpleNamespace(
        path="The model",
        signatures={method.name: _signature(method) for method in methods},
        bundle=SimpleNamespace(manifest=Manifest(tuple(stored))),
    )
    only = None if is_spec or "forward" in outline.signatures else methods[0].name
    return read_data(data, [cast(ModelInfo, outline)], only, checks, None)[0]


def _signature(method: ExportedMethod) -> Signature:
    def parameter(name: str, spec: Any) -> Parameter:
        if isinstance(spec, bool | int | float | str | None):
            return Parameter(name, ValueType(type(spec).__name__), None, lambda: spec)
        return Parameter(
            name, ANY if isinstance(spec, tuple | list | dict) else ValueType("Tensor")
        )

    return Signature(method.name, tuple(map(parameter, method.names, method.input_specs)))


def examples(
    data: DataSet, methods: Sequence[ExportedMethod], largest: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[ExportedMethod, Example, list[Any]]]:
    """Yield each example with its arguments, which must fit into those of `largest`."""
    by_name = {method.name: method for method in methods}
    for example in cast(Iterator[Example], data.items):
        method, given = by_name[example.method], example.arguments
        args, kwargs = ((), given) if isinstance(given, Mapping) else (given, {})
        row = agreement.concrete(bind(_signature(method), args, kwargs, example.name))
        bounds = dict(walk(list(largest[method.name])))
        for keys, value in list(walk(row)):
            most = bounds.get(keys)
            if not isinstance(value, torch.Tensor) or not isinstance(most, torch.Tensor):
                continue
            if as_dtype(value.dtype).floating and as_dtype(most.dtype).floating:
                row = replaced(row, keys, value.to(most.dtype))
            if value.dim() == most.dim() and any(map(int.__gt__, value.shape, most.shape)):
                raise InvalidValueError(
                    f"In {example.name}, {method.names[int(keys[0])]} has the shape "
                    f"{list(value.shape)}, and the export takes at most {list(most.shape)}. Give "
                    "that size a range that holds it, as 1..256 in --input, or shorten the input."
                )
        agreement.check_fits(method, row, example.name)
        yield method, example, row
