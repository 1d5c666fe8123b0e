"""Compiles the TorchScript of `inflaters.custom` values into methods of the bundled copy."""

import re
import textwrap
from collections.abc import Mapping

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module
from inflaters.errors import InvalidValueError
from inflaters.wrappers import Custom
from mobile_runtime.formats.signatures import ValueType, parse_type
from mobile_runtime.formats.torchscript.source import type_resolver
from mobile_runtime.manifest.model import CUSTOM_HELPER, Helper
from mobile_runtime.support.torch_errors import cause, torch_errors

_HEADER = re.compile(r"^def\s+(?:\w+|\{\})\s*\(\s*(?:self\s*,\s*)?", re.MULTILINE)
_USAGE = "Pass one function of one argument, or an expression in which {} stands for the value."


class ScriptHelpers:
    def __init__(self, module: Module, definitions: Mapping[str, str]) -> None:
        self.defined: list[Helper] = []
        self._module, self._named = module, type_resolver(definitions)
        self._names: dict[str, str] = {}

    def compile(
        self, custom: Custom, takes: ValueType | None, place: str
    ) -> tuple[str, ValueType, ValueType]:
        source = textwrap.dedent(custom.source).strip()
        if takes:
            source = f"def f(value: {takes}):\n  return ({custom.source.strip()})"
        name = self._define(source, custom.name, place)
        schema = private.method(self._module, name).schema
        own, gives = (
            parse_type(x.type.annotation_str, self._named)
            for x in (schema.arguments[1], schema.returns[0])
        )
        return name, own, gives

    def restore(self, helper: Helper) -> None:
        self._define(helper.source.strip(), helper.name, "a sample that the file already has")

    def _define(self, source: str, name: str | None, place: str) -> str:
        if name is None and source in self._names:
            return self._names[source]
        name = name or f"{CUSTOM_HELPER}{len(self.defined)}"
        text, functions = _HEADER.subn(f"def {name}(self, ", source)
        try:
            private.define(self._module, text + "\n")
        except torch_errors() as error:
            reason = "it has several functions" if functions > 1 else cause(error)
            raise InvalidValueError(
                f"The custom source for {place} does not compile: {reason}. {_USAGE}"
            ) from error
        if len(private.method(self._module, name).schema.arguments) != 2:
            raise InvalidValueError(f"The custom source for {place} has other arguments. {_USAGE}")
        self._names[source] = name
        self.defined.append(Helper(name, text))
        return name
