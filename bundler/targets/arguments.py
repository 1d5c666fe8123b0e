"""Checks a sample against a method's signature, and turns it into manifest values."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from bundler.targets.base import Helpers
from inflaters.costs import Costs
from inflaters.dtypes import as_dtype
from inflaters.errors import Error, InvalidTypeError, InvalidValueError
from inflaters.packing import Packer, is_packable
from inflaters.recipes import Op, steps
from inflaters.wrappers import Custom, Exact
from mobile_runtime.formats import ANY, NONE, TENSOR, ValueType, regenerated
from mobile_runtime.formats.executorch import refusal
from mobile_runtime.manifest import Kind, Role, Value
from mobile_runtime.support import Limits, counted

_SCALAR_KINDS = {type(None): "NoneType", bool: "bool", int: "int", float: "float", str: "str"}


class _MismatchError(InvalidTypeError):
    """A value does not have the type that its place declares."""


@dataclass(frozen=True)
class Placeholder:
    """Marks an argument that a scenario fills in at run time."""


@dataclass(frozen=True)
class Chunked:
    """The tensor that a stream cuts into chunks."""

    whole: Any


def unconverted(value: Value, place: str) -> Any:
    """Turn a manifest value back into a Python one, with recipes in place of its tensors."""
    if value.role is Role.PLACEHOLDER:
        return Placeholder()
    if value.kind is Kind.CUSTOM:
        raise refusal(value.kind, place)
    if value.tensor:
        regenerated(value.tensor, value.checksum, place)  # or damage would get a fresh checksum
    items = [unconverted(item, place) for item in value.items]
    match value.kind:
        case Kind.DICT:
            return dict(zip(items[::2], items[1::2], strict=True))
        case Kind.LIST:
            return items
        case Kind.TUPLE:
            return tuple(items)
    return value.tensor or value.scalar


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidTypeError(f"{what} must be a str, but is {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidValueError(f"{what} is not valid Unicode. Decode it properly first.") from None
    return text


def _is_torch(value: object, name: str) -> bool:
    """Return whether `value` is a torch.device or torch.dtype (`name`), without importing torch."""
    return (type(value).__module__, type(value).__name__) == ("torch", name)


def _bare(value: Any) -> Any:
    while isinstance(value, Exact):
        value = value.value
    return value.item() if isinstance(value, np.generic) else value


def infer_type(value: Any, place: str, depth: int = 1) -> ValueType:
    """Infer the TorchScript type of a value, for an argument that is declared as Any."""
    Limits.current().check("depth", depth, f"Bundled input argument {place}")
    value = _bare(value)

    def common(items: Any, empty: ValueType) -> ValueType:
        found = dict.fromkeys(infer_type(item, place, depth + 1) for item in items)
        kinds = [kind for kind in found if kind != NONE]
        if len(kinds) > 1:
            return ANY
        kind = kinds[0] if kinds else empty
        return ValueType("Optional", (kind,)) if NONE in found else kind

    if is_packable(value) or isinstance(value, Custom | Placeholder):
        return TENSOR
    if isinstance(value, tuple):
        return ValueType("Tuple", tuple(infer_type(item, place, depth + 1) for item in value))
    if isinstance(value, list):
        return ValueType("List", (common(value, TENSOR),))
    if isinstance(value, Mapping):
        return ValueType("Dict", (common(value, ValueType("str")), common(value.values(), TENSOR)))
    if _is_torch(value, "device"):
        return ValueType("Device")
    for python, kind in _SCALAR_KINDS.items():
        if isinstance(value, python):
            return ValueType(kind)
    raise _MismatchError(
        f"Bundled input argument {place} is a {type(value).__name__}, which cannot be stored. "
        "Build it from tensors, numbers and text with inflaters.custom."
    )


class Converter:
    """Converts one method's arguments into manifest values, finding a recipe for each tensor."""

    def __init__(self, packer: Packer, helpers: Helpers | None, code: dict[Op, float]) -> None:
        """`code` is the bytes of code that each primitive adds at its first use.

        `helpers` is None for a runtime that cannot run custom values.
        """
        self._packer, self._helpers = packer, helpers
        self._unpaid = code
        self._limits = Limits.current()

    def convert(
        self, value: Any, declared: ValueType, place: str, *, exact: bool = False, depth: int = 1
    ) -> Value:
        self._limits.check("depth", depth, f"Bundled input argument {place}")
        exact, value = exact or isinstance(value, Exact), _bare(value)
        if isinstance(value, Custom):
            return self._custom(value, declared, place, exact, depth)
        if isinstance(value, Placeholder):
            stand_in = self.convert(_smallest_value(declared), declared, place, depth=depth)
            return replace(stand_in, role=Role.PLACEHOLDER)
        if isinstance(value, Chunked):
            whole = self.convert(value.whole, declared, place, exact=exact, depth=depth)
            return replace(whole, role=Role.CHUNKED)
        options, mismatch = _alternatives(value, declared, place), None
        for kind in options:
            try:
                converted = self._as(kind, value, str(declared), place, exact, depth)
            except _MismatchError as deeper:
                mismatch = deeper
            else:
                if converted:
                    return converted
        raise mismatch or _mismatch(value, declared, place)

    def _as(
        self, kind: ValueType, value: Any, declared: str, place: str, exact: bool, depth: int
    ) -> Value | None:
        def inner(item: Any, item_type: ValueType, step: str) -> Value:
            return self.convert(item, item_type, place + step, exact=exact, depth=depth + 1)

        name, contained = kind.kind, kind.items
        if name == "Tensor" and is_packable(value):
            return self._tensor(value, declared, place, exact)
        if name == "List" and isinstance(value, list | tuple):
            items = [inner(item, contained[0], f"[{i}]") for i, item in enumerate(value)]
            return Value(Kind.LIST, declared, str(kind), items=tuple(items))
        if name == "Dict" and is_dataclass(value) and not is_packable(value):  # as in a .pte
            value = value if isinstance(value, Mapping) else vars(value)
        if name == "Dict" and isinstance(value, Mapping):
            if contained[0].kind == "Tensor":
                raise InvalidTypeError(
                    f"Bundled input argument {place} has tensors as keys, which cannot be "
                    "stored. Build it with inflaters.custom."
                )
            items = []
            for key, item in value.items():
                items.append(inner(key, contained[0], f" (its key {key!r})"))
                items.append(inner(item, contained[1], f"[{key!r}]"))
            return Value(Kind.DICT, declared, str(kind), items=tuple(items))
        if name == "Tuple":
            fields = kind.fields
            given = (
                dict(zip(value._fields, value, strict=True)) if hasattr(value, "_fields") else value
            )
            if fields and isinstance(given, Mapping):
                value = [given[f] for f in fields] if set(given) == set(fields) else None
            if isinstance(value, list | tuple) and len(value) == len(contained):
                suffixes = [f".{f}" for f in fields] or [f"[{i}]" for i in range(len(value))]
                parts = tuple(map(inner, value, contained, suffixes))
                return Value(Kind.TUPLE, declared, str(kind), items=parts, fields=fields)
        return _scalar(name, value, declared, place)

    def _tensor(self, value: Any, declared: str, place: str, exact: bool) -> Value:
        try:
            costs = Costs(self._packer.compressed, self._unpaid)
            packed = self._packer.pack(value, place, costs, exact=exact)
        except Error as error:
            if place in str(error):
                raise
            raise type(error)(f"Bundled input argument {place}: {error}") from error
        tensor = packed.recipe
        self._limits.check("sample_bytes", tensor.memory_bytes, f"Bundled input argument {place}")
        for step in steps(tensor.values):
            self._unpaid[step.op] = 0
        checksum = tensor.regenerate().checksum() if packed.checksum is None else packed.checksum
        return Value(Kind.TENSOR, declared, tensor=tensor, checksum=checksum)

    def _custom(
        self, custom: Custom, declared: ValueType, place: str, exact: bool, depth: int
    ) -> Value:
        if self._helpers is None:
            raise refusal(Kind.CUSTOM, place)
        known = None
        if not custom.is_function:
            # None and empty containers say too little, so they take the type of their place.
            value = _bare(custom.value)
            vague = value is None or (isinstance(value, list | dict) and not value)
            known = declared if custom.typed_by_place or vague else infer_type(value, place)
        name, takes, gives = self._helpers.compile(custom, known, place)
        if not declared.accepts(gives):
            raise InvalidTypeError(
                f"The custom source for {place} returns {gives}, but the method "
                f"takes {declared} there."
            )
        stored = self.convert(custom.value, takes, place, exact=exact, depth=depth + 1)
        return Value(Kind.CUSTOM, str(declared), scalar=name, items=(stored,))


def _smallest_value(declared: ValueType) -> Any:
    """Return the smallest value of a type, to store where a placeholder needs one."""
    kind = declared.alternatives()[0]
    if kind.kind == "Tuple":
        return tuple(map(_smallest_value, kind.items))
    if kind.kind == "Tensor":
        return np.zeros(0, np.float32)
    least = {
        "List": [],
        "Dict": {},
        "int": 0,
        "float": 0,
        "bool": False,
        "str": "",
        "Device": "cpu",
    }
    return least.get(kind.kind)


def _alternatives(value: Any, declared: ValueType, place: str) -> list[ValueType]:
    """Return the concrete types to try for `value`, the closest first."""
    options = [infer_type(value, place) if x == ANY else x for x in declared.alternatives()]
    own = {int: "int", str: "str", list: "List", tuple: "Tuple"}.get(type(value))
    return sorted(options, key=lambda option: option.kind != own)


def _scalar(name: str, value: Any, declared: str, place: str) -> Value | None:
    if name == "NoneType" and value is None:
        return Value(Kind.NONE, declared)
    if isinstance(value, bool):
        return Value(Kind.BOOL, declared, scalar=value) if name == "bool" else None
    if name == "int" and _is_torch(value, "dtype"):  # TorchScript's dtypes are ints
        value = as_dtype(value).code
    if name in ("int", "float") and isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InvalidValueError(f"Bundled input argument {place} does not fit in 64 bits.")
    if name == "int" and isinstance(value, int):
        return Value(Kind.INT, declared, scalar=int(value))
    if name == "float" and isinstance(value, numbers.Real):
        return Value(Kind.FLOAT, declared, scalar=float(value))
    if name == "str" and isinstance(value, str):
        return Value(
            Kind.STR, declared, scalar=checked_text(value, f"Bundled input argument {place}")
        )
    if name == "Device" and (isinstance(value, str) or _is_torch(value, "device")):
        return Value(Kind.DEVICE, declared, scalar=str(value))
    return None


def _mismatch(value: Any, declared: ValueType, place: str) -> Error:
    got = "a tensor" if is_packable(value) else "None" if value is None else type(value).__name__
    if isinstance(value, list | tuple):
        got += f" of {counted(len(value), 'item')}"
    wanted = str(declared)
    if declared.fields:
        wanted = f"NamedTuple({', '.join(map('{} : {}'.format, declared.fields, declared.items))})"
    remedy = "Change the sample to match."
    if declared.kind == "Tensor" and isinstance(value, int | float | list):
        remedy = "Wrap it in torch.tensor(...)."
    elif declared.kind == "complex" or declared.kind.startswith("__torch__"):
        remedy = "Such a value cannot be stored: build it with inflaters.custom."
    return _MismatchError(
        f"Bundled input argument {place} is {got}, but the method takes {wanted} there. {remedy}"
    )
