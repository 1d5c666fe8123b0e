"""Turns what a user typed into an argument. The parameter's type decides how it is read."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import inflaters
from bundler.sources import templates
from bundler.sources.files import Content, read_file
from bundler.sources.notation import is_file, parse_input, parse_scalar, within
from bundler.sources.options import Context, TensorOptions, validated
from bundler.sources.tensors import as_list, as_tensor
from bundler.support.scenarios import Result
from inflaters.errors import InvalidValueError, MissingFileError
from inflaters.templates import Template
from inflaters.tensors import is_tensor
from mobile_runtime.formats import ValueType
from mobile_runtime.support import choices, is_same_file

_SOURCES = ("file", "template", "values")
_CONTAINERS = ("List", "Tuple", "Dict")
_OUTPUT = ValueType("Any")


@dataclass(frozen=True)
class Reader:
    folder: Path  # what paths are relative to
    context: Context
    locate: Callable[[Path], Path] = lambda path: path  # how a spec expands its globs

    def argument(self, given: Any, kind: ValueType, place: str) -> Any:
        """Read one argument. A value of the wrong type is returned as it is, and refused later."""
        name = kind.kind
        if given is None or given == {"none": True}:
            return None
        if isinstance(given, Result):
            return given
        if name == "Optional":
            inner = kind.items[0]
            nothing = inner.kind != "str" and str(given).lower() in ("none", "null")
            return None if nothing else self.argument(given, inner, place)
        if isinstance(given, str):
            if name in ("str", "Device"):
                return given
            given = self._parsed(given.strip(), name, place)
        if name == "Tensor" or (isinstance(given, Mapping) and self._is_source(given, kind)):
            return self._source(given, kind, place)
        return _each(given, kind, place, self.argument)

    def outputs(self, given: str | Mapping[str, Any], place: str) -> Any:
        """Read expected outputs, as an input is read. A file may hold several tensors."""
        source = parse_input(given.strip(), self.folder, place) if isinstance(given, str) else given
        return self._source(source, _OUTPUT, place)

    def _parsed(self, text: str, wanted: str, place: str) -> Any:
        scalar, loose = parse_scalar(text), wanted in ("Any", "Union")
        if wanted == "bool" and scalar in (0, 1):
            return bool(scalar)
        if wanted not in ("Tensor", *_CONTAINERS):
            names_a_file = is_file(self.folder, text) or is_file(
                self.folder, text.partition(",")[0]
            )
            structured = loose and re.match(r"\w+:\d|[\[{]", text)
            if not isinstance(scalar, str) or not (names_a_file or structured):
                return scalar
        return parse_input(text, self.folder, place)

    @staticmethod
    def _is_source(given: Mapping[str, Any], kind: ValueType) -> bool:
        own_keys = kind.kind == "Dict" or (kind.kind == "Tuple" and kind.fields)
        return "file" in given or (not own_keys and any(key in given for key in _SOURCES))

    def _source(self, given: Any, kind: ValueType, place: str) -> Any:
        options = dict(given) if isinstance(given, Mapping) else {"values": given}
        named = [key for key in _SOURCES if key in options]
        if len(named) != 1:
            near = [(key, choices(key, _SOURCES)) for key in options if key not in _SOURCES]
            hint = next((f" {key!r} is not a key. {tip}" for key, tip in near if "mean" in tip), "")
            raise InvalidValueError(f"{place} needs one of file, template or values.{hint}")
        source = options.pop(named[0])
        if named[0] != "values" and not isinstance(source, str):
            raise InvalidValueError(f"{place}: {named[0]} must be text, but is {source!r}.")

        def read() -> Any:
            if named[0] == "template":
                return templates.read_template(source, options, self.context)
            if named[0] == "values":
                content = Content(source, validated(options, TensorOptions, "typed numbers"))
            else:
                if isinstance(options.get("preprocessor"), str):
                    options["preprocessor"] = str(self._path(options["preprocessor"]))
                content = read_file(self._path(source), options, self.context)
            value = self._fitted(content, content.value, kind)
            if content.options.like:
                _check_like(value, content, kind)
                self.context.lookalikes += 1
            return value

        return within(place, str(source), read)

    def _path(self, name: str) -> Path:
        path = self.folder / os.path.expanduser(name)
        if not path.exists():
            path = self.locate(self.folder / os.path.expanduser(name.replace("\\", "/")))
        if not path.exists():
            near = sorted(p.name for p in path.parent.iterdir()) if path.parent.is_dir() else []
            hint = choices(path.name, near)
            hint = hint if hint.startswith("Did") else "Options follow a comma: a.png,resize=224."
            if re.fullmatch(r"\d+(x\d+)+", name):
                hint = f"For noise of that shape, write randn:{name}."
            raise MissingFileError(f"There is no file {path}. {hint}")
        if self.context.output and is_same_file(path, self.context.output):
            raise InvalidValueError("The model would overwrite it. Name another file with -o.")
        return path

    def _fitted(self, content: Content, value: Any, kind: ValueType) -> Any:
        """Return a file's content, with tensors where the method takes them."""
        name = kind.kind
        if name == "Optional":
            return None if value is None else self._fitted(content, value, kind.items[0])
        typed_numbers = kind is _OUTPUT and not content.typed
        if name == "Tensor" or (name in ("Any", "Union") and is_tensor(value)) or typed_numbers:
            several = isinstance(value, Mapping) or (
                isinstance(value, list | tuple) and any(map(is_tensor, value))
            )
            if several:
                keys = list(value if isinstance(value, Mapping) else range(len(value)))
                if len(keys) != 1:
                    raise InvalidValueError(
                        f"Choose one of its parts with key=. {choices('', map(str, keys))}"
                    )
                return self._fitted(content, value[keys[0]], kind)
            tensor = as_tensor(value, content.options, self.context, typed=content.typed)
            if content.options.like:
                return inflaters.like(tensor)
            # The user named this file, so it is stored however large it is.
            return (
                inflaters.image(tensor, content.psnr) if content.psnr else inflaters.exact(tensor)
            )
        if is_tensor(value):
            if "Tensor" in str(kind):  # such as one image, where a list is taken
                return self._fitted(content, [value], kind) if name == "List" else value
            value = as_list(value)  # a row or a column serves as a list of numbers
            value = [value] if name in _CONTAINERS and not isinstance(value, list) else value
        if str(kind) in ("List[int]", "List[float]") and isinstance(value, list):
            value = value[0] if [type(row) for row in value] == [list] else value  # a batch of one
        return _each(value, kind, "", lambda item, inner, _: self._fitted(content, item, inner))


def _check_like(value: Any, content: Content, kind: ValueType) -> None:
    """Refuse `like` wherever some of the file's content would still be stored."""
    if kind is _OUTPUT or content.psnr:
        what = "psnr=" if content.psnr else "an expected output"
        raise InvalidValueError(f"like= stores noise, so it cannot go with {what}. Leave one out.")
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_like(item, content, kind)
    elif value is not None and not isinstance(value, Template):
        raise InvalidValueError(
            f"like= can only stand in for tensors, and the method takes {kind} here. "
            "Give made-up values, or keep the real ones in a --companion."
        )


def _each(
    given: Any, kind: ValueType, place: str, read: Callable[[Any, ValueType, str], Any]
) -> Any:
    """Apply `read` to the items of a container that has the form of `kind`."""
    name, inner = kind.kind, kind.items
    if name == "Dict" and isinstance(given, Mapping):
        textual = inner[0].kind == "str"
        return {
            key if textual or not isinstance(key, str) else parse_scalar(key): read(
                item, inner[1], f"{place}[{key!r}]"
            )
            for key, item in given.items()
        }
    if name == "Tuple" and isinstance(given, Mapping) and set(given) == set(kind.fields):
        given = [given[field] for field in kind.fields]
    if name in ("List", "Tuple") and isinstance(given, list | tuple):
        kinds = inner * len(given) if name == "List" else inner
        if len(kinds) == len(given):
            return [read(item, kinds[i], f"{place}[{i}]") for i, item in enumerate(given)]
    return given
