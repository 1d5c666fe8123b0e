"""Reads TorchScript's pickles as data. No name in a pickle is imported or called."""

import io
import itertools
import pickle
import pickletools
from typing import Any, ClassVar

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
_INSTRUCTIONS = b"\x80.(N\x88\x89JKM\x8aGXU)t\x85\x86\x87]ae}cqrhjQ\x81"


def read_pickle(data: bytes, folder: str) -> Any:
    """`folder` is where this pickle's tensors lie in the archive."""
    return _DataUnpickler(data, folder).load()


class _Instance(StoredObject):
    """Stands in for whatever a pickle names. Subclasses, made as needed, carry the name."""

    def __init__(self, *arguments: object) -> None:
        self.state = arguments


def _tensor(
    storage: tuple[str, str], offset: int, shape: Any, strides: Any, scheme: Any = None, *_: Any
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
    name, dtype = map(text_of, storage)
    return StoredTensor(name, dtype, offset, tuple(shape), tuple(strides), scales[:2])


def text_of(value: object) -> str:
    """Anything else could be tuples that share their items, which take forever to hash or print."""
    if not isinstance(value, str):
        raise ValueError("a name is malformed")
    return value


def leading_strings(data: bytes) -> list[str]:
    """The table of strings that a debug record opens with."""
    steps = itertools.takewhile(lambda step: step[0].code in "\x80(Xqrhj", pickletools.genops(data))
    return [text for _, text, _ in steps if isinstance(text, str)]


# The pure-Python unpickler, as the C one allocates whatever a damaged memo index asks for.
class _DataUnpickler(pickle._Unpickler):
    stack: list[Any]

    def _reduce(self) -> None:
        """torch calls an enum's class on a bare value, where pickle proper has a tuple."""
        arguments = self.stack.pop()
        self.stack[-1] = self.stack[-1](*(arguments if type(arguments) is tuple else [arguments]))

    def _set_items(self) -> None:
        self._fill(self.pop_mark())  # type: ignore[attr-defined]

    def _set_item(self) -> None:
        self._fill([self.stack.pop(-2), self.stack.pop()])

    def _fill(self, items: list[Any]) -> None:
        if not isinstance(self.stack[-1], dict) or any(type(key) is tuple for key in items[::2]):
            raise ValueError("a dict is malformed")
        self.stack[-1].update(zip(items[::2], items[1::2], strict=True))

    def _build(self) -> None:
        state = self.stack.pop()
        if not isinstance(self.stack[-1], _Instance):
            raise ValueError("an object is malformed")
        self.stack[-1].state = state

    # Only what torch writes. Other instructions allocate whatever they are told to.
    dispatch: ClassVar[Any] = {
        **{code: pickle._Unpickler.dispatch[code] for code in _INSTRUCTIONS},
        pickle.REDUCE[0]: _reduce,
        pickle.SETITEM[0]: _set_item,
        pickle.SETITEMS[0]: _set_items,
        pickle.BUILD[0]: _build,
    }

    def __init__(self, data: bytes, folder: str) -> None:
        super().__init__(io.BytesIO(data))
        self._folder = folder

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name.startswith(("_rebuild_tensor", "_rebuild_qtensor")):
            return _tensor
        if module == "torch.jit._pickle":  # these only tag a container with its type
            return lambda value, *_: value
        return type("Instance", (_Instance,), {"type_name": f"{module}.{name}"})

    def persistent_load(self, pid: Any) -> tuple[str, str]:
        kind = pid[1].type_name.removeprefix("torch.").removesuffix("Storage")
        return f"{self._folder}/{text_of(pid[2])}", _STORAGE_DTYPES.get(kind, kind.lower())
