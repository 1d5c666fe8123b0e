"""Binds each method to export to its input specs, its samples and its choice of outputs."""

import dataclasses
import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from bundler.exporter.free_sizes import bounded, specs_of
from bundler.exporter.input_specs import InputSpec, mapped, samples_from
from bundler.support.samples import Sample
from inflaters.errors import InvalidTypeError, InvalidValueError, NotFoundError
from inflaters.templates import Template
from mobile_runtime.manifest import ACCESSORS
from mobile_runtime.support import choices, counted, no_method, sample_place
from mobile_runtime.wire import walk

Choice = str | int | Sequence[str | int] | None


class Function(torch.nn.Module):
    """Wraps a plain function as a module."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


@dataclass(frozen=True)
class ExportedMethod:
    name: str  # the method's name in the export
    attribute: str  # its name in the original module
    input_specs: list[Any]
    names: list[str]  # the arguments' names in the export
    places: list[int | str]  # where each goes in the module's method: a position or a keyword
    samples: list[Sample]  # with one positional argument for each input spec
    choice: Choice
    unstored: list[Sample]  # made from the specs, to export and check with
    real: list[int]  # the indices of the user's samples that are not noise
    open_below: bool  # whether a range is only the samples', so that an app may go below it
    inferred: bool  # whether the specs come from the samples, and so say nothing of values

    def answer(self, module: torch.nn.Module, arguments: Sequence[Any]) -> Any:
        given = dict(zip(self.places, arguments, strict=True))
        args = [value for place, value in given.items() if isinstance(place, int)]
        kwargs = {place: value for place, value in given.items() if isinstance(place, str)}
        method = module if self.attribute == "forward" else getattr(module, self.attribute)
        if self.attribute == "forward" and _returns_a_cache(module):
            kwargs.setdefault("use_cache", False)
        return method(*args, **kwargs)

    def call(self, module: torch.nn.Module, arguments: Sequence[Any]) -> Any:
        """Call the method, and return the chosen outputs in plain containers."""
        result = self.answer(module, arguments)
        keys = self.keys(result)
        result = _plain(result)
        if keys is None:
            return result
        if isinstance(self.choice, str | int):
            return result[keys[0]]
        return (
            {k: result[k] for k in keys}
            if isinstance(result, dict)
            else tuple(result[k] for k in keys)
        )

    def keys(self, result: Any) -> list[Any] | None:
        """Return the keys or positions of the chosen outputs in `result`, or None for all."""
        if self.choice is None:
            return None
        plain = _plain(result)
        known: dict[Any, Any] = {}
        if isinstance(plain, dict):
            known = {key: key for key in plain}
        elif isinstance(plain, tuple | list):
            known = {name: i for i, name in enumerate(getattr(result, "_fields", ()))}
            known |= {i: i for i in range(len(plain))}
        chosen = [self.choice] if isinstance(self.choice, str | int) else list(self.choice)
        if not chosen:
            raise InvalidValueError(f"No output of {self.name} is chosen. Name one, or pass None.")
        if not known:
            raise InvalidValueError(f"{self.name} has only one output. Leave `outputs` out.")
        if isinstance(plain, tuple | list):
            known |= {i - len(plain): i for i in range(len(plain))}
        for key in chosen:
            if key not in known:
                raise NotFoundError(
                    f"{self.name} has no output {key!r}. {choices(str(key), map(str, known))}"
                )
        return [known[key] for key in chosen]

    def place(self, index: int) -> str:
        return sample_place(self.name, [*self.samples, *self.unstored][index].name or index)


def _returns_a_cache(module: torch.nn.Module) -> bool:
    """Return whether a transformers model would return its cache, which cannot be exported."""
    wants = getattr(getattr(module, "config", None), "use_cache", False)
    return bool(wants) and "use_cache" in inspect.signature(module.forward).parameters


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping | type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    return value


def check_name(name: str, what: str) -> str:
    """Return `name` if it is safe to use in generated code, and otherwise refuse it."""
    plain = isinstance(name, str) and name.isascii() and name.isidentifier()
    if (
        not plain
        or keyword.iskeyword(name)
        or name in ("self", "torch")
        or name.startswith(ACCESSORS)
    ):
        raise InvalidValueError(
            f"{name!r} cannot name {what}. Use letters, digits and underscores."
        )
    return name


def parameters_of(method: Any) -> list[inspect.Parameter]:
    schema = getattr(method, "schema", None)
    if schema is None:
        try:
            return list(inspect.signature(method).parameters.values())
        except ValueError:  # one of torch's own, written in C++
            return [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]
    return [
        inspect.Parameter(
            p.name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None if p.has_default_value() else inspect.Parameter.empty,
        )
        for p in schema.arguments
        if p.name != "self"
    ]


def method_of(module: torch.nn.Module, attribute: str) -> Any:
    method = getattr(module, attribute, None) if isinstance(attribute, str) else None
    if not callable(method) or getattr(method, "__name__", "") == "_forward_unimplemented":
        own = [n for n in dir(type(module)) if not hasattr(torch.nn.Module, n) and n[0] != "_"]
        raise NotFoundError(
            no_method("The module", str(attribute), own)
            + " A dict of specs goes by method; for one argument that is a dict, write [{...}]."
        )
    if isinstance(method, torch.nn.Module):
        raise InvalidTypeError(
            f"{attribute} is a submodule. Export it alone, or call it in a method."
        )
    return method


@dataclass(frozen=True)
class Wanted:
    """The specs, samples and outputs that the user gave for one method."""

    name: str
    attribute: str
    specs: Any  # None: as the samples have them
    samples: Sequence[Sample]
    choice: Choice
    calls: Sequence[Sample] = ()  # of scenarios, which show its shapes if nothing else does
    keywords: Sequence[str] = ()  # a name for each spec, if the module's signature has none


def bound(module: torch.nn.Module, wanted: Wanted, *, is_pte: bool) -> ExportedMethod:
    name, given = check_name(wanted.name, "a method"), wanted.specs
    parameters = parameters_of(method_of(module, wanted.attribute))
    keywords: list[str | None] = list(wanted.keywords)
    shown = wanted.samples or wanted.calls
    if given is None:
        named = dict(shown[0].kwargs or {})
        given, keywords = [*shown[0].args, *named.values()], [*[None] * len(shown[0].args), *named]
    several = isinstance(given, tuple | list) and not hasattr(given, "_fields")
    input_specs = mapped(list(given) if several else [given], lambda leaf: leaf)
    names, places = _places(name, parameters, input_specs, keywords)
    own = [_aligned(name, names, input_specs, sample) for sample in wanted.samples]
    stated = input_specs
    if wanted.specs is None:
        input_specs = specs_of([_aligned(name, names, input_specs, x).args for x in shown])
    elif is_pte:
        input_specs = bounded(input_specs, names, [sample.args for sample in own])
    made = []
    if wanted.specs is not None or not own:
        made = [Sample(row, note="made from the specs") for row in samples_from(input_specs)]
    real = [at for at, sample in enumerate(own) if not _is_noise(sample)]
    # A model that is calibrated on real inputs need not be close on noise, and its float twin must
    # have the same samples to be compared with it.
    stored, unstored = ([], made) if is_pte and real else (made, [])
    return ExportedMethod(
        name,
        wanted.attribute,
        input_specs,
        names,
        places,
        stored + own,
        wanted.choice,
        unstored,
        [len(stored) + at for at in real],
        open_below=input_specs is not stated,
        inferred=wanted.specs is None,
    )


def _is_noise(sample: Sample) -> bool:
    leaves = [leaf for _, leaf in walk(list(sample.args))]
    others = (x for x in leaves if not isinstance(x, Template | bool | int | float | str | None))
    return next(others, None) is None or any(isinstance(x, Template) and x.random for x in leaves)


def _places(
    method: str,
    parameters: list[inspect.Parameter],
    input_specs: list[Any],
    keywords: Sequence[str | None],
) -> tuple[list[str], list[int | str]]:
    positional = [
        p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    open_ended = {p.kind for p in parameters}
    names, places, covered = [], list[int | str](), []
    for position, input_spec in enumerate(input_specs):
        own = positional[position] if position < len(positional) else None
        wanted = input_spec.name if isinstance(input_spec, InputSpec) else None
        wanted = wanted or (keywords[position] if keywords else None)
        in_line = all(isinstance(place, int) for place in places)
        fits = in_line and (own or inspect.Parameter.VAR_POSITIONAL in open_ended)
        known = wanted in [p.name for p in named]
        if wanted and (
            (known and (wanted != own or not in_line))
            or (not fits and inspect.Parameter.VAR_KEYWORD in open_ended)
        ):
            places.append(wanted)
        elif fits:
            places.append(position)
        else:
            raise InvalidTypeError(
                f"Spec {position} of {method} has no parameter to go to. "
                f"Name one with name=. {choices(wanted or '', (p.name for p in named))}"
            )
        covered.append(own if isinstance(places[-1], int) else wanted)
        names.append(check_name(wanted or own or f"arg{position}", "an argument"))
        if names[-1] in names[:-1] or (covered[-1] and covered[-1] in covered[:-1]):
            raise InvalidValueError(
                f"{method} has two specs for {names[-1]}. Rename or remove one."
            )
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in covered:
            raise InvalidTypeError(
                f"{method} needs its input {parameter.name!r}, which has no spec. Give it one: if "
                "the chosen outputs do not need it, the export will not have it."
            )
    return names, places


def _aligned(method: str, names: list[str], input_specs: list[Any], sample: Sample) -> Sample:
    place, kwargs = f"A sample of {method}", dict(sample.kwargs or {})
    if len(sample.args) > len(names):
        raise InvalidTypeError(
            f"{place} has {counted(len(sample.args), 'argument')}, "
            f"but there are specs for {len(names)}."
        )
    arguments = list(sample.args)
    for name, input_spec in list(zip(names, input_specs, strict=True))[len(arguments) :]:
        if name not in kwargs and not isinstance(input_spec, bool | int | float | str | None):
            unknown = ""
            if kwargs.keys() - set(names):
                unknown = f" It has {', '.join(map(str, kwargs))}, for which there is no spec."
            raise InvalidTypeError(f"{place} lacks the argument {name!r}.{unknown}")
        arguments.append(kwargs.pop(name, input_spec))
    if kwargs:
        name = next(iter(kwargs))
        raise InvalidTypeError(
            f"{place} has {name!r} twice, or no spec has that name. {choices(str(name), names)}"
        )
    return dataclasses.replace(sample, args=arguments, kwargs=None)
