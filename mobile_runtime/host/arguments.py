"""Checks a call's arguments against the method's signature, and packs them for a worker."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.tensors import capture, is_tensor
from inflaters.units import format_tensor
from mobile_runtime.formats.executorch.plans import FlatValue
from mobile_runtime.formats.signatures import ANY, Signature, ValueType
from mobile_runtime.wire.protocol import Argument, Group, Scalar, Tensor

Arguments = Sequence[Any] | Mapping[str, Any]  # by position or by name
_SCALARS: dict[type, Any] = {x: x.__name__ for x in (bool, int, float, str, type(None))}


def packed(signature: Signature, arguments: Arguments, place: str) -> list[Argument]:
    """Return the arguments as the engine takes them. `place` is what errors call the input."""
    names = signature.names
    if isinstance(arguments, Mapping):
        given, extra = arguments, [repr(name) for name in arguments if name not in names]
    else:
        given = dict(zip(names, arguments, strict=False))
        extra = [f"number {len(names) + 1}"] if len(arguments) > len(names) else []
    if extra:
        raise InvalidTypeError(
            f"{place} has an argument {extra[0]}, which {signature} lacks. Leave it out."
        )
    result: list[Argument] = []
    for parameter in signature.parameters:
        if parameter.name in given:
            value = given[parameter.name]
        elif parameter.fallback:
            value = parameter.fallback()
        else:
            raise InvalidTypeError(f"{place} lacks {parameter.name} for {signature}. Add it.")
        where = f"{place}: {parameter.name}"
        if parameter.exported is None:
            result.append(_typed(value, parameter.type, where))
        else:
            result += _flat(value, parameter.exported, where)
    return result


def _typed(value: Any, declared: ValueType, place: str) -> Argument:
    """Pack a value for TorchScript, which takes it nested and with its own memory format."""
    value = value.item() if isinstance(value, np.generic) else value
    options = {option.kind: option for option in declared.alternatives()}
    anything = "Any" in options
    if is_tensor(value) and (anything or "Tensor" in options):
        return _tensor(value, None, place)
    if type(value) in _SCALARS and (anything or _SCALARS[type(value)] in options):
        return _scalar(value, place)
    if type(value) is int and "float" in options:
        return _scalar(float(value), place)
    if isinstance(value, Mapping) and (anything or "Dict" in options):
        key_type = ValueType("int" if any(type(key) is int for key in value) else "str")
        own = options.get("Dict", ValueType("Dict", (key_type, ANY)))
        keys = [_typed(key, own.items[0], f"{place}'s key {key!r}") for key in value]
        items = [_typed(item, own.items[1], f"{place}[{key!r}]") for key, item in value.items()]
        return Group("Dict", str(own), items, [key for key in keys if isinstance(key, Scalar)])
    if isinstance(value, tuple | list):
        if anything:
            kind, count = ("List", 1) if isinstance(value, list) else ("Tuple", len(value))
            options[kind] = ValueType(kind, (ANY,) * count)
        if "Tuple" in options and len(options["Tuple"].items) == len(value):
            return Group("Tuple", "", _items(value, options["Tuple"].items, place))
        if own_list := options.get("List"):
            return Group("List", str(own_list), _items(value, own_list.items * len(value), place))
    raise _misfit(value, declared, place)


def _items(values: Sequence[Any], types: Sequence[ValueType], place: str) -> list[Argument]:
    return [_typed(value, types[i], f"{place}[{i}]") for i, value in enumerate(values)]


def _flat(value: Any, exported: Any, place: str) -> Iterator[Argument]:
    """Pack a value for a .pte, which takes its leaves in the order and format of the export."""
    if isinstance(exported, dict):
        if not isinstance(value, Mapping) or set(value) != set(exported):
            raise _misfit(value, f"a dict with the keys {list(exported)}", place)
        for key, item in exported.items():
            yield from _flat(value[key], item, f"{place}[{key!r}]")
    elif not isinstance(exported, FlatValue):
        if not isinstance(value, tuple | list) or len(value) != len(exported):
            raise _misfit(value, f"a {type(exported).__name__} of {len(exported)}", place)
        for index, item in enumerate(exported):
            yield from _flat(value[index], item, f"{place}[{index}]")
    elif exported.type != "Tensor":
        if is_tensor(value) or value != exported.value:
            raise _misfit(value, f"only {exported}, with which it was exported", place)
        yield _scalar(exported.value, place)
    elif is_tensor(value) and _fits(value, exported):
        yield _tensor(value, exported.order, place)
    else:
        raise _misfit(value, exported, place)


def _fits(value: Any, exported: FlatValue) -> bool:
    tensor = capture(value)
    shape, most = tensor.layout.shape, exported.shape
    within = len(shape) == len(most) and all(map(int.__le__, shape, most))
    return tensor.dtype.name == exported.dtype and (within if exported.dynamic else shape == most)


def _tensor(value: Any, order: tuple[int, ...] | None, place: str) -> Tensor:
    tensor = capture(value)
    if tensor.quantization:
        raise InvalidTypeError(
            f"{place} is a quantized tensor, which cannot be sent to a device. "
            "Store it as a sample, or let the model quantize its input."
        )
    order = tensor.layout.order if order is None else order
    data = tensor.array.transpose(order).tobytes()
    return Tensor(tensor.dtype.name, tensor.layout.shape, order, data)


def _scalar(value: object, place: str) -> Scalar:
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise InvalidValueError(f"{place} is {value}, which does not fit in 64 bits. Change it.")
    return Scalar(_SCALARS[type(value)], str(value))


def _misfit(value: Any, wanted: object, place: str) -> InvalidValueError:
    if is_tensor(value):
        tensor = capture(value)
        given = format_tensor(tensor.dtype.name, tensor.layout.shape)
    elif isinstance(value, Mapping):
        given = f"a dict with the keys {list(value)}"
    elif isinstance(value, tuple | list):
        given = f"a {type(value).__name__} of {len(value)}"
    else:
        given = f"{value!r:.60}"
    return InvalidValueError(
        f"{place} is {given}, but the method takes {wanted}. Change the input."
    )
