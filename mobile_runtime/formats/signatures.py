"""Methods' signatures. TorchScript's type notation is used for every runtime."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_ALIASES = {"None": "NoneType", "Scalar": "number"}  # as older files spell them


@dataclass(frozen=True)
class ValueType:
    kind: str  # such as Tensor, int, Optional, List or Tuple; or the qualified name of a class
    items: tuple["ValueType", ...] = ()
    name: str = ""  # the qualified name of a NamedTuple
    fields: tuple[str, ...] = ()  # of a NamedTuple

    def __str__(self) -> str:
        if self.name or not (self.items or self.kind == "Tuple"):
            return self.name or self.kind
        return f"{self.kind}[{', '.join(map(str, self.items)) or '()'}]"

    def accepts(self, given: "ValueType") -> bool:
        """Return whether a value of the type `given` may stand where this type is declared."""
        if self.kind == "Any" or str(self) == str(given):
            return True
        if given.kind in ("Optional", "Union", "number"):
            return all(map(self.accepts, given.alternatives()))
        if self.kind == given.kind == "Tuple" and not self.name:
            same_length = len(self.items) == len(given.items)
            return same_length and all(map(ValueType.accepts, self.items, given.items))
        return any(own.accepts(given) for own in self.alternatives() if own is not self)

    def alternatives(self) -> list["ValueType"]:
        """Return the types that an Optional, a Union or a number stands for, or else this one."""
        if self.kind == "number":
            return [ValueType("int"), ValueType("float")]
        if self.kind not in ("Optional", "Union"):
            return [self]
        members = (NONE, *self.items) if self.kind == "Optional" else self.items
        return [option for member in members for option in member.alternatives()]


NONE, TENSOR, ANY = ValueType("NoneType"), ValueType("Tensor"), ValueType("Any")


def parse_type(annotation: str, named: Callable[[str], ValueType] = ValueType) -> ValueType:
    """Parse a type such as `List[Tensor]`. `named` resolves the names of the model's classes."""

    def built(node: ast.expr) -> ValueType:
        if isinstance(node, ast.Subscript):
            items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            return ValueType(ast.unparse(node.value), tuple(map(built, items)))
        text = ast.unparse(node)
        return named(text) if "." in text else ValueType(_ALIASES.get(text, text))

    return built(ast.parse(annotation, mode="eval").body)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: ValueType
    default: str | None = None  # as TorchScript
    # Gives the value for a sample that leaves this argument out, if a sample may.
    fallback: Callable[[], Any] | None = field(default=None, compare=False)
    exported: Any = None  # in a .pte: the `FlatValue` of each leaf, nested as the argument is

    def __str__(self) -> str:
        return f"{self.name}: {self.type}" + ("" if self.default is None else f" = {self.default}")


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(str(parameter.type) for parameter in self.parameters)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"
