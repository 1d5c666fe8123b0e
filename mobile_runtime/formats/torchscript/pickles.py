"""Reads TorchScript's pickles as data. No name in a pickle is imported or called.

Python's own unpickler will not do: it allocates whatever a damaged memo index asks for, and torch
calls an enum's class on a bare value, where pickle proper has a tuple.
"""

import itertools
import pickletools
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
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MOST_AXES = 64


@dataclass(frozen=True)
class _Global:
    name: str  # with its module


def read_pickle(data: bytes, folder: str) -> Any:
    """Return the pickle's value. `folder` is where its tensors lie in the archive."""
    stack: list[Any] = []
    marked: list[list[Any]] = []  # the stacks below each mark
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(data):
        name = opcode.name
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = stack[-1]
        elif name in _SHORT_TUPLES:
            stack.append(tuple([stack.pop() for _ in range(_SHORT_TUPLES[name])][::-1]))
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name == "MARK":
            marked.append(stack)
            stack = []
        elif name in ("TUPLE", "APPENDS", "SETITEMS"):
            items, stack = stack, marked.pop()
            _collect(name, items, stack)
        else:
            _step(name, argument, stack, folder)
    return stack.pop()


def _collect(name: str, items: list[Any], stack: list[Any]) -> None:
    if name == "TUPLE":
        stack.append(tuple(items))
    elif name == "APPENDS":
        stack[-1].extend(items)
    elif not isinstance(stack[-1], dict) or any(type(key) is tuple for key in items[::2]):
        raise ValueError("a dict is malformed")
    else:
        stack[-1].update(zip(items[::2], items[1::2], strict=True))


def _step(name: str, argument: Any, stack: list[Any], folder: str) -> None:
    match name:
        case "EMPTY_LIST":
            stack.append([])
        case "EMPTY_DICT":
            stack.append({})
        case "APPEND":
            _collect("APPENDS", [stack.pop()], stack)
        case "SETITEM":
            _collect("SETITEMS", [stack.pop(-2), stack.pop()], stack)
        case "GLOBAL":
            stack.append(_Global(argument.replace(" ", ".")))
        case "REDUCE" | "NEWOBJ":
            given = stack.pop()
            stack[-1] = _called(stack[-1].name, given if type(given) is tuple else (given,))
        case "BUILD":
            state = stack.pop()
            if not isinstance(stack[-1], StoredObject):
                raise ValueError("an object is malformed")
            stack[-1].state = state
        case "BINPERSID":
            _, storage_class, key, *_ = stack[-1]
            kind = storage_class.name.removeprefix("torch.").removesuffix("Storage")
            stack[-1] = f"{folder}/{text_of(key)}", _STORAGE_DTYPES.get(kind, kind.lower())
        case "PROTO" | "STOP":
            pass
        case _:
            raise ValueError(f"torch writes no {name} into a pickle")


def _called(name: str, arguments: tuple[Any, ...]) -> object:
    if name.startswith(("torch._utils._rebuild_tensor", "torch._utils._rebuild_qtensor")):
        return _tensor(*arguments)
    if name.startswith("torch.jit._pickle."):  # these only tag a container with its type
        return arguments[0]
    return StoredObject(name, arguments)


def _tensor(
    storage: tuple[str, str], offset: int, shape: Any, strides: Any, scheme: Any = None, *_: Any
) -> StoredTensor:
    parts = scheme if isinstance(scheme, tuple) else ()  # of a quantized tensor
    scales = tuple(part for part in parts if isinstance(part, StoredTensor) and not part.scales)
    sizes = offset, *shape, *strides
    if (
        len(shape) != len(strides)
        or len(shape) > _MOST_AXES
        or any(type(n) is not int or n < 0 for n in sizes)
    ):
        raise ValueError("a tensor's sizes are malformed")
    name, dtype = map(text_of, storage)
    return StoredTensor(name, dtype, offset, tuple(shape), tuple(strides), scales[:2])


def text_of(value: object) -> str:
    """Insist on a string. Tuples that share their items would take forever to hash or print."""
    if not isinstance(value, str):
        raise ValueError("a name is malformed")
    return value


def leading_strings(data: bytes) -> list[str]:
    """Return the table of strings that a debug record opens with."""
    steps = itertools.takewhile(lambda step: step[0].code in "\x80(Xqrhj", pickletools.genops(data))
    return [text for _, text, _ in steps if isinstance(text, str)]
