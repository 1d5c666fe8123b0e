"""Reads TorchScript's pickles as data. No name in a pickle is imported or called."""

import pickle
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mobile_runtime.formats.container import StoredObject, StoredTensor

_STORAGE_DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
PUTS, GETS = (pickle.BINPUT, pickle.LONG_BINPUT), (pickle.BINGET, pickle.LONG_BINGET)
TUPLES = (pickle.EMPTY_TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)  # by their length
# How many values an instruction takes from the stack. Those in MARKED take all since the last
# mark besides.
TAKEN = {
    **{code: length for length, code in enumerate(TUPLES)},
    **dict.fromkeys((pickle.BINPERSID, pickle.APPENDS, pickle.SETITEMS), 1),
    **dict.fromkeys((pickle.REDUCE, pickle.NEWOBJ, pickle.BUILD, pickle.APPEND), 2),
    pickle.SETITEM: 3,
}
MARKED = {pickle.TUPLE, pickle.APPENDS, pickle.SETITEMS}
_CONSTANTS = {pickle.NONE: None, pickle.NEWTRUE: True, pickle.NEWFALSE: False}
# The bytes that follow each instruction that torch writes. For text, they count further ones.
_WIDTHS = {
    **dict.fromkeys((*TAKEN, *MARKED, *_CONSTANTS, pickle.MARK, pickle.STOP), 0),
    **dict.fromkeys((pickle.EMPTY_LIST, pickle.EMPTY_DICT, pickle.GLOBAL), 0),
    **dict.fromkeys((pickle.PROTO, pickle.BININT1, pickle.BINPUT, pickle.BINGET), 1),
    **dict.fromkeys((pickle.LONG1, pickle.SHORT_BINSTRING), 1),
    **dict.fromkeys((pickle.BININT, pickle.BINUNICODE, pickle.LONG_BINPUT, pickle.LONG_BINGET), 4),
    pickle.BININT2: 2,
    pickle.BINFLOAT: 8,
}
_IRREGULAR = {pickle.BINUNICODE, pickle.SHORT_BINSTRING, pickle.LONG1, pickle.GLOBAL, pickle.STOP}


def instructions(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each instruction before the last, STOP, with the bytes that belong to it."""
    at = 0
    while (width := _WIDTHS.get(code := data[at : at + 1])) is not None:
        start = at + 1
        at = start + width
        if code in _IRREGULAR:
            if code == pickle.STOP:
                return
            if code == pickle.GLOBAL:
                at = data.index(b"\n", data.index(b"\n", at) + 1) + 1
            else:
                at += int.from_bytes(data[start:at], "little")
        yield code, data[start:at]
    raise ValueError("a pickle is malformed")


def plain_value(code: bytes, argument: bytes) -> Any:
    """Return the number, text, bool or None that one instruction stands for."""
    match code:
        case pickle.BININT1 | pickle.BININT2 | pickle.BININT:
            return int.from_bytes(argument, "little", signed=code == pickle.BININT)
        case pickle.BINUNICODE | pickle.SHORT_BINSTRING:  # torch's strings may hold any bytes
            return argument[_WIDTHS[code] :].decode(errors="replace")
        case pickle.LONG1:
            return int.from_bytes(argument[1:], "little", signed=True)
        case pickle.BINFLOAT:
            return struct.unpack(">d", argument)[0]
    return _CONSTANTS[code]


def take(code: bytes, stack: list[Any], marks: list[int]) -> list[Any]:
    """Remove the values that an instruction works on from the stack, and return them."""
    start = (marks.pop() if code in MARKED else len(stack)) - TAKEN.get(code, 0)
    if start < (marks[-1] if marks else 0):
        raise ValueError("a pickle is malformed")
    taken = stack[start:]
    del stack[start:]
    return taken


def read_pickle(data: bytes, folder: str) -> Any:
    """Return the pickle's value as plain data. `folder` holds its tensors in the archive."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    for code, argument in instructions(data):
        if code in GETS:
            stack.append(memo[int.from_bytes(argument, "little")])
        elif code in TAKEN or code in MARKED:
            stack.append(_combined(code, take(code, stack, marks), folder))
        elif code in PUTS:
            memo[int.from_bytes(argument, "little")] = stack[-1]
        elif code == pickle.MARK:
            marks.append(len(stack))
        elif code == pickle.GLOBAL:
            stack.append(_Name(".".join(argument.decode().splitlines())))
        elif code in (pickle.EMPTY_LIST, pickle.EMPTY_DICT):
            stack.append([] if code == pickle.EMPTY_LIST else {})
        elif code != pickle.PROTO:
            stack.append(plain_value(code, argument))
    return stack[-1]


@dataclass(frozen=True)
class _Name:
    """Stands in for a class or a function that a pickle names."""

    name: str

    def called(self, arguments: Any) -> Any:
        # torch calls an enum's class on a bare value, where pickle proper has a tuple.
        arguments = arguments if type(arguments) is tuple else (arguments,)
        if self.name.startswith(("torch._utils._rebuild_tensor", "torch._utils._rebuild_qtensor")):
            return _tensor(*arguments)
        if self.name.startswith("torch.jit._pickle."):  # these only tag a container with its type
            return arguments[0]
        return StoredObject(self.name, arguments)


def _combined(code: bytes, values: list[Any], folder: str) -> Any:
    if code == pickle.TUPLE or code in TUPLES:
        return tuple(values)
    first, *rest = values
    if code in (pickle.REDUCE, pickle.NEWOBJ) and isinstance(first, _Name):
        return first.called(*rest)
    if code == pickle.BINPERSID:
        kind = first[1].name.removeprefix("torch.").removesuffix("Storage")
        return f"{folder}/{text_of(first[2])}", _STORAGE_DTYPES.get(kind, kind.lower()), first[3]
    if code == pickle.BUILD and isinstance(first, StoredObject):
        (first.state,) = rest
    elif code in (pickle.APPEND, pickle.APPENDS) and isinstance(first, list):
        first += rest
    elif code in (pickle.SETITEM, pickle.SETITEMS) and isinstance(first, dict):
        if any(type(key) is tuple for key in rest[::2]):
            raise ValueError("a dict is malformed")
        first.update(zip(rest[::2], rest[1::2], strict=True))
    else:
        raise ValueError("an object is malformed")
    return first


def _tensor(
    storage: tuple[str, ...], offset: int, shape: Any, strides: Any, scheme: Any = None, *_: Any
) -> object:
    parts = scheme if isinstance(scheme, tuple) else ()  # of a quantized tensor
    scales = tuple(part for part in parts if isinstance(part, StoredTensor) and not part.scales)
    sizes = offset, *shape, *strides
    if (
        len(shape) != len(strides)
        or len(shape) > 64
        or any(type(n) is not int or n < 0 for n in sizes)
    ):
        raise ValueError("a tensor's sizes are malformed")
    name, dtype, device = map(text_of, storage)
    numbers = tuple(part for part in parts if isinstance(part, int | float))
    return StoredTensor(
        name, dtype, offset, tuple(shape), tuple(strides), scales[:2], device, numbers
    )


def text_of(value: object) -> str:
    """Return `value`, or raise unless it is a str.

    A crafted tuple that shares its items would take forever to hash or print.
    """
    if not isinstance(value, str):
        raise ValueError("a name is malformed")
    return value


def leading_strings(data: bytes) -> list[str]:
    """The table of strings that a debug record opens with."""
    strings = []
    for code, argument in instructions(data):
        if code == pickle.BINUNICODE:
            strings.append(plain_value(code, argument))
        elif code not in (pickle.PROTO, pickle.MARK, *PUTS, *GETS):
            break
    return strings
