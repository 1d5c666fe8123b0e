"""Compiles the TorchScript of `inflaters.custom` values into methods of the bundled copy."""

import re
import textwrap

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import JitType, Module
from inflaters.errors import InvalidValueError
from mobile_runtime.manifest.model import CUSTOM_HELPER, Helper
from mobile_runtime.support.torch_errors import cause, torch_errors

_HEADER = re.compile(r"^def\s+(?:\w+|\{\})\s*\(\s*(?:self\s*,\s*)?", re.MULTILINE)
_USAGE = "Pass one function of one argument, or an expression in which {} stands for the value."


def is_function(source: str) -> bool:
    return bool(_HEADER.search(textwrap.dedent(source)))


class Helpers:
    def __init__(self, module: Module) -> None:
        self.defined: list[Helper] = []
        self._module = module
        self._names: dict[str, str] = {}

    def compile(self, source: str, name: str | None, takes: JitType, place: str) -> str:
        """Returns the method's name. `takes` types the value, where `source` is an expression."""
        if is_function(source):
            source = textwrap.dedent(source).strip()
        else:
            source = f"def f(value: {takes.annotation_str}):\n  return ({source.strip()})"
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

    def restore(self, helper: Helper) -> None:
        """One that an earlier bundle compiled."""
        self.compile(helper.source, helper.name, None, "a sample that the file already has")

    def signature(self, name: str) -> tuple[JitType, JitType]:
        schema = private.method(self._module, name).schema
        return schema.arguments[1].type, schema.returns[0].type
