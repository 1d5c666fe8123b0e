"""A method's parameters, and how a sample's arguments go to them."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bundler.targets.torchscript.private import JitType, types
from inflaters.errors import InvalidTypeError
from inflaters.wrappers import Exact
from mobile_runtime.support.wording import choices, counted

_LEAF_TYPES = {
    "Tensor": "TensorType",
    "int": "IntType",
    "float": "FloatType",
    "bool": "BoolType",
    "str": "StringType",
    "NoneType": "NoneType",
    "Any": "AnyType",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: JitType  # TorchScript's types describe the arguments of every runtime
    default: tuple[Any, ...] = ()  # one value, or none


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: tuple[Parameter, ...]

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(parameter.type.annotation_str for parameter in self.parameters)

    def __str__(self) -> str:
        parts = (
            f"{p.name}: {p.type.annotation_str}{' = ...' * len(p.default)}" for p in self.parameters
        )
        return f"{self.name}({', '.join(parts)})"


def parse_type(annotation: str) -> JitType:
    """Of tensors, scalars, and plain containers of them."""

    def built(node: ast.expr) -> JitType:
        if not isinstance(node, ast.Subscript):
            return getattr(types, _LEAF_TYPES[ast.unparse(node)]).get()
        inner = map(built, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])
        kind = ast.unparse(node.value)
        return (
            types.TupleType(list(inner))
            if kind == "Tuple"
            else getattr(types, f"{kind}Type")(*inner)
        )

    return built(ast.parse(annotation, mode="eval").body)


def bind(schema: Schema, args: Sequence[Any], kwargs: Mapping[str, Any], place: str) -> list[Any]:
    """One value for each parameter, with keywords sorted in and defaults filled in."""
    parameters = schema.parameters
    names = [parameter.name for parameter in parameters]
    wanted = f"The method is {schema}."
    if len(args) > len(names):
        raise InvalidTypeError(f"Sample {place} has {counted(len(args), 'argument')}. {wanted}")
    for name in kwargs:
        if name not in names:
            raise InvalidTypeError(
                f"Sample {place} has an unknown argument {name!r}. {choices(str(name), names)}"
            )
        if name in names[: len(args)]:
            raise InvalidTypeError(f"Sample {place} has the argument {name!r} twice. {wanted}")
    values = list(args)
    for parameter in parameters[len(args) :]:
        if parameter.name in kwargs:
            values.append(kwargs[parameter.name])
        elif parameter.default:
            values.append(Exact(*parameter.default))
        else:
            raise InvalidTypeError(
                f"Sample {place} lacks the argument {parameter.name!r}. {wanted}"
            )
    return values
