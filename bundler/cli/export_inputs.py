"""Reads the inputs of `export` as `add` does, by the signature of a Python method."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import click
import msgspec
import torch

from bundler.api.entries import read_samples
from bundler.cli.add_flags import entries_of
from bundler.exporter.input_specs import InputSpec
from bundler.exporter.methods import method_of, parameters_of
from bundler.exporter.saved_programs import ProgramModule
from bundler.sources.inputs import Reader
from bundler.sources.notation import is_file, parse_input
from bundler.sources.options import Context, validated
from bundler.sources.scenarios import read_scenario
from bundler.sources.spec import Entry, ScenarioEntry
from bundler.support.samples import Sample
from bundler.support.scenarios import Scenario
from bundler.targets.draft import Draft
from inflaters.errors import InvalidValueError
from mobile_runtime.formats import ANY, ModelInfo, Parameter, Signature, ValueType
from mobile_runtime.manifest import CheckOptions

_SIZE = r"(?:[0-9]+(?:\.\.[0-9]+)?|-1|[N?]|None)"
_SHAPE = re.compile(rf"(?:(randn|randint):)?((?:{_SIZE}(?:\s*[xX×]\s*{_SIZE})*)?)")
_TENSOR = ValueType("Tensor")


class _ShapeOptions(msgspec.Struct, kw_only=True):
    dtype: str | None = None
    low: int | None = None
    high: int | None = None


@dataclass
class Inputs:
    """The specs, samples and scenarios that the flags give for a module."""

    module: torch.nn.Module
    attribute: str  # the module's name for the export's forward
    context: Context
    specs: dict[str, list[Any]] = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    scenarios: list[Scenario] = field(default_factory=list)
    _generations: list[tuple[ScenarioEntry, Path]] = field(default_factory=list)

    def read(self, flags: dict[str, Any]) -> None:
        method, texts = flags["method"] or "forward", flags["inputs"]
        signature = self._signature(method) if texts else Signature(method, ())
        shapes = [self._shape(text, at, signature) for at, text in enumerate(texts)]
        describes = flags["name"] or flags["note"] or flags["chunk"]
        if any(shapes) and not (describes and all(":" in text for text in texts)):
            self.specs[method] = [
                shape or self._beside_shapes(text, at, signature)
                for at, (text, shape) in enumerate(zip(texts, shapes, strict=True))
            ]
            flags = flags | {"inputs": (), "method": flags["method"] if flags["prompt"] else None}
        named = (text.partition("=")[0] for text in flags["inputs"] if "=" in text)
        known = (
            {method: self._signature(method, [x for x in named if x.isidentifier()])}
            if flags["inputs"]
            else {}
        )
        for entry, folder in entries_of(known, flags["spec"], flags):
            self._add(entry, folder)

    def _add(self, entry: Entry, folder: Path) -> None:
        if entry.expect == "none":
            raise InvalidValueError('export always stores outputs. Leave expect = "none" out.')
        # The settings travel in the place of the check, which holds no more than that.
        settings = cast(Any, entry.options())
        if not isinstance(entry, ScenarioEntry):
            args, kwargs = entry.arguments()
            whole = self._signature(entry.method, list(kwargs))
            used = [
                x for at, x in enumerate(whole.parameters) if at < len(args) or x.name in kwargs
            ]
            used += [Parameter(f"arg{at}", ANY) for at in range(len(used), len(args))]
            rows = self.samples.setdefault(entry.method, [])
            signature = Signature(entry.method, tuple(used))
            for x in read_samples(entry, folder, signature, len(rows), self.context):
                named = dict(zip(signature.names[len(args) :], x.args[len(args) :], strict=True))
                rows.append(replace(x, args=x.args[: len(args)], kwargs=named, check=settings))
        elif any(call.prompt is not None for call in entry.calls()):
            self._generations.append((entry, folder))
        else:  # only a prompt asks anything of the file
            no_file = cast(ModelInfo, None)
            scenario = read_scenario(entry, folder, no_file, self._signature, self.context)
            self.scenarios.append(replace(scenario, check=settings))

    def generations(self, draft: Draft) -> list[tuple[Scenario, CheckOptions]]:
        model = draft.target.model
        return [
            (read_scenario(entry, folder, model, draft.signature, self.context), entry.options())
            for entry, folder in self._generations
        ]

    def _signature(self, method: str, keywords: Any = ()) -> Signature:
        """Return a method's signature. If it takes **kwargs, `keywords` count as parameters."""
        if isinstance(self.module, ProgramModule):
            kinds = (_type_of(inspect.Parameter.empty, spec) for spec in self.module.specs)
            return Signature(method, tuple(map(Parameter, self.module.names, kinds)))
        own = parameters_of(
            method_of(self.module, self.attribute if method == "forward" else method)
        )
        named = {x.name: x for x in own if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
        found = [Parameter(x.name, _type_of(x.annotation, x.default)) for x in named.values()]
        if any(x.kind is x.VAR_KEYWORD for x in own):
            found += [Parameter(name, ANY) for name in keywords if name not in named]
        return Signature(method, tuple(found))

    @staticmethod
    def _split(text: str, at: int, signature: Signature) -> tuple[str | None, str, ValueType]:
        name, equals, rest = text.strip().partition("=")
        named = bool(equals) and name.isidentifier()
        own = [
            x
            for i, x in enumerate(signature.parameters)
            if x.name == name or (i == at and name not in signature.names)
        ]
        return name if named else None, rest if named else text.strip(), own[0].type if own else ANY

    def _shape(self, text: str, at: int, signature: Signature) -> InputSpec | None:
        """Return the spec for an input that is only a shape, such as Nx3x224x224."""
        name, rest, kind = self._split(text, at, signature)
        found = _SHAPE.fullmatch(rest.partition(",")[0].strip())
        if not found or kind not in (ANY, _TENSOR) or is_file(Path(), found[0]):
            return None
        given = parse_input(f"randn:1{rest.removeprefix(found[0])}", Path(), f"--input {text}")
        del given["template"]
        if found[1] and given.keys() - set(_ShapeOptions.__struct_fields__):
            return None  # a template, as with seed=
        options = validated(given, _ShapeOptions, "a shape")
        ends = {key: x for key in ("low", "high") if (x := getattr(options, key)) is not None}
        dtype = options.dtype or ("int64" if ends or found[1] == "randint" else "float32")
        return InputSpec(list(_sizes(found[2])), dtype, name, **ends)

    def _beside_shapes(self, text: str, at: int, signature: Signature) -> Any:
        name, rest, kind = self._split(text, at, signature)
        value = Reader(Path(), self.context).argument(rest, kind, f"--input {text}")
        if name or not isinstance(value, bool | int | float | str | None):
            raise click.UsageError(
                f"--input {text} is a sample's input, and another --input is only a shape. Give "
                "shapes with --input, and samples with --spec."
            )
        return value


def _sizes(text: str) -> Iterator[int | tuple[int, ...] | None]:
    for size in re.findall(_SIZE, text):
        ends = tuple(map(int, size.split(".."))) if size[0].isdecimal() else ()
        yield ends if ends[1:] else ends[0] if ends else None


def _type_of(annotation: Any, default: Any) -> ValueType:
    """Infer an argument's type from its annotation or its default, or else return Any."""
    text = getattr(annotation, "__name__", "") if isinstance(annotation, type) else str(annotation)
    words = set(re.findall(r"\w+", text.lower())) - {"typing", "optional", "none", "torch"}
    if any(word.endswith("tensor") for word in words):
        if words & {"list", "sequence"}:
            return ValueType("List", (_TENSOR,))
        if words & {"dict", "mapping"}:
            return ValueType("Dict", (ValueType("str"), _TENSOR))
        return ANY if "tuple" in words or default is None else _TENSOR
    scalars = (
        x for x in ("bool", "int", "float", "str") if words == {x} or type(default).__name__ == x
    )
    return next(map(ValueType, scalars), ANY)
