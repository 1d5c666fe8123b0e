"""A TorchScript model's interface, from its signatures, its attributes and any input specs."""

import ast
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from mobile_runtime.formats.container import Container, StoredObject, StoredTensor
from mobile_runtime.formats.interface import Slot, tensor_value
from mobile_runtime.formats.signatures import Signature, ValueType
from mobile_runtime.formats.torchscript.source import Unstorable, literal_value
from mobile_runtime.manifest.model import FREE, StoredInputSpec

_MOST_ITEMS = 300_000  # of a constant; tuples that share their items could have billions


def input_slots(signature: Signature, specs: Sequence[StoredInputSpec]) -> Iterator[Slot]:
    """Yield the method's inputs. They have shapes only if `export` stored input specs."""
    by_path = {spec.path: spec for spec in specs}
    for parameter in signature.parameters:
        slot = Slot(name=parameter.name, type=str(parameter.type), default=parameter.default)
        if spec := by_path.get(parameter.name):
            shape = [None if size == FREE else size for size in spec.shape]
            slot = replace(slot, dtype=spec.dtype, shape=shape)
        yield slot


def output_slots(result: ValueType | None) -> list[Slot]:
    """Return the method's outputs: one for each item of a tuple, as an app sees them."""
    if result is None or result.kind == "NoneType":
        return []
    if result.kind != "Tuple":
        return [Slot(name="output", type=str(result))]
    names = [f"output.{x}" for x in result.fields]
    names = names or [f"output[{at}]" for at in range(len(result.items))]
    return [Slot(name=name, type=str(x)) for name, x in zip(names, result.items, strict=True)]


def constant_value(source: str, container: Container, constants: Sequence[Any]) -> object:
    """Return what a method gives if it only returns literals and attributes, or else UNSET."""
    function = ast.parse(textwrap.dedent(source)).body[0]
    if not isinstance(function, ast.FunctionDef):
        return UNSET
    names: dict[str, Any] = {function.args.args[0].arg: container.root}

    def value(node: ast.expr) -> Any:
        return literal_value(node, constants.__getitem__, lambda other: _named(other, names))

    for statement in function.body:
        match statement:
            case ast.Assign([ast.Name(name)], given) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as given
            ):
                names[name] = value(given)
                if isinstance(names[name], Unstorable):  # a call, which may change the others
                    return UNSET
            case ast.Return(ast.expr() as given):
                try:
                    return _plain(value(given), container, iter(range(_MOST_ITEMS)))
                except _UnknownError:
                    return UNSET
            case _:
                break
    return UNSET


def _named(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Attribute(owner, name):
            module = _named(owner, names)
            if isinstance(module, StoredObject) and isinstance(module.state, dict):
                return module.state.get(name, Unstorable())
    return Unstorable()


class _UnknownError(Exception):
    """Only running the method would tell its result."""


def _plain(value: object, container: Container, allowance: Iterator[int]) -> object:
    if next(allowance, None) is None:
        raise _UnknownError
    match value:
        case StoredTensor():
            return tensor_value(container, value)
        case list() | tuple():
            return [_plain(item, container, allowance) for item in value]
        case dict():
            return {str(key): _plain(item, container, allowance) for key, item in value.items()}
        case None | bool() | int() | float() | str():
            return value
    raise _UnknownError
