"""Reads classes and signatures from the TorchScript source that a file holds."""

import ast
import functools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from mobile_runtime.formats.signatures import Parameter, Signature, ValueType, parse_type

DEFINITION = re.compile(r"^(?:class|def) (\w+).*\n(?:(?!class |def ).*\n)*", re.MULTILINE)
METHOD = re.compile(r"^  def (\w+)\(", re.MULTILINE)
QUALIFIED_NAME = re.compile(r"__torch__(?:\.\w+)+")  # of a class or function of the model
STRING = r'"(?:[^"\\\n]|\\.)*"'  # for patterns that must pass over a literal
# Each argument's name and type; and the result's type, which the oldest bytecode leaves out.
Declaration = tuple[Sequence[tuple[str, str]], Sequence[str]]
_HEADER = re.compile(r"^  (def .*?:)$", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"^  (\w+) : ([^=\n]+)", re.MULTILINE)
_NEXT_MEMBER = re.compile(r"^ {0,2}\S|\Z", re.MULTILINE)
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan}


class Unstorable:
    """Stands for a default value that no sample can hold, such as a member of an enum."""


def definitions_in(sources: Mapping[str, str]) -> dict[str, str]:
    """Return the source of each class and function, by its qualified name."""
    return {
        f"{qualifier}.{found[1]}": found[0]
        for qualifier, source in sources.items()
        for found in DEFINITION.finditer(source)
    }


def method_spans(text: str) -> dict[str, tuple[int, int]]:
    return {
        found[1]: (found.start(), next(_NEXT_MEMBER.finditer(text, found.end())).start())
        for found in METHOD.finditer(text)
    }


def outline(class_name: str, functions: Mapping[str, Declaration]) -> dict[str, str]:
    """Return source that has only the signatures of a class's methods, by its qualifier.

    `functions` has each declaration, by the function's qualified name.
    """
    qualifier, _, name = class_name.rpartition(".")
    lines = [f"class {name}(Module):"]
    for function, (arguments, results) in functions.items():
        owner, _, method = function.rpartition(".")
        if owner == class_name:
            typed = ", ".join(f"{argument}: {kind}" for argument, kind in arguments)
            lines += [f"  def {method}({typed}) -> {next(iter(results), 'Any')}:", "    pass"]
    return {qualifier: "\n".join([*lines, ""])}


def type_resolver(definitions: Mapping[str, str]) -> Callable[[str], ValueType]:
    """Return a function from a qualified name to its type, with the fields of a NamedTuple."""

    @functools.cache
    def named(name: str) -> ValueType:
        source = definitions.get(name, "")
        if not source.partition("\n")[0].endswith("(NamedTuple):"):
            return ValueType(name)
        fields = dict(_FIELD.findall(source))
        items = tuple(parse_type(annotation, named) for annotation in fields.values())
        return ValueType("Tuple", items, name, tuple(fields))

    return named


def signatures_of(
    class_name: str,
    definitions: Mapping[str, str],
    constant: Callable[[int], Any],
    skipped: Collection[str],
) -> dict[str, Signature]:
    """Return a class's methods that are not `skipped`. `constant` gives CONSTANTS.c<index>."""
    named = type_resolver(definitions)

    def parameters(text: str, arguments: ast.arguments) -> Iterator[Parameter]:
        defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
        for argument, default in list(zip(arguments.args, defaults, strict=True))[1:]:
            annotation = ast.unparse(argument.annotation) if argument.annotation else "Tensor"
            yield Parameter(
                argument.arg,
                parse_type(annotation, named),
                ast.get_source_segment(text, default) if default else None,
                functools.partial(literal_value, default, constant) if default else None,
            )

    found = {}
    for header in _HEADER.findall(definitions[class_name]):
        text = f"{header} pass"
        function = ast.parse(text).body[0]
        if not isinstance(function, ast.FunctionDef):
            raise ValueError("a method's source is malformed")
        if not function.name.startswith("__") and function.name not in skipped:
            found[function.name] = Signature(function.name, tuple(parameters(text, function.args)))
    return found


def result_types(class_source: str, definitions: Mapping[str, str]) -> dict[str, ValueType]:
    """Return the type that each of a class's methods declares for its result."""
    named = type_resolver(definitions)
    functions = (ast.parse(f"{header} pass").body[0] for header in _HEADER.findall(class_source))
    return {
        function.name: parse_type(ast.unparse(function.returns), named)
        for function in functions
        if isinstance(function, ast.FunctionDef) and function.returns
    }


def literal_value(
    node: ast.expr,
    constant: Callable[[int], Any],
    other: Callable[[ast.expr], Any] = lambda node: Unstorable(),
) -> Any:
    """Evaluate a literal, in any of the forms that torch prints. `other` evaluates the rest."""

    def each(nodes: list[Any]) -> list[Any]:
        return [literal_value(item, constant, other) for item in nodes]

    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name) if name in _NAMED_NUMBERS:
            return _NAMED_NUMBERS[name]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) | ast.Name()):
            magnitude = literal_value(node.operand, constant)
            return magnitude if isinstance(magnitude, Unstorable) else -magnitude
        case ast.List(elts=items):
            return each(items)
        case ast.Tuple(elts=items):
            return tuple(each(items))
        case ast.Dict(keys=keys, values=values) if all(map(_is_scalar, keys)):
            return dict(zip(each(keys), each(values), strict=True))
        case ast.Attribute(value=ast.Name(id="CONSTANTS"), attr=name) if name[1:].isdecimal():
            return constant(int(name[1:]))
        case ast.Call(func=function, args=[*_, last]):
            called = ast.unparse(function)
            if called in ("annotate", "torch.device"):
                return literal_value(last, constant, other)
            if called.startswith("__torch__."):  # a NamedTuple
                return tuple(each(node.args))
    return other(node)


def _is_scalar(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant | ast.UnaryOp)
