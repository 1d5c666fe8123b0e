"""Describes the element types under torch's names, without importing torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from inflaters.dtype_codes import NAMES
from inflaters.errors import InvalidTypeError

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class DType:
    name: str
    code: int  # torch's ScalarType, which is also what files store
    holder: np.dtype[Any]  # NumPy's same type, or an integer that carries the bits

    @property
    def size(self) -> int:
        return self.holder.itemsize

    @property
    def native(self) -> bool:
        """Whether NumPy understands the values, rather than only carrying their bits."""
        return self.holder.name == self.name

    @property
    def quantized(self) -> bool:
        return self.name.startswith("q")

    @property
    def complex(self) -> bool:
        return self.name.startswith("complex")

    @property
    def floating(self) -> bool:
        return "float" in self.name

    @property
    def integer(self) -> bool:
        return self.name.startswith(("int", "uint"))

    @property
    def plain(self) -> "DType":
        """The type of the stored elements: the integers behind a quantized type."""
        return BY_NAME[self.holder.name] if self.quantized else self


_HOLDERS = {
    "complex32": "int32",
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
    "bfloat16": "int16",
    **{name: "uint8" for name in NAMES.values() if name.startswith("float8")},
}
BY_NAME = {
    name: DType(name, code, np.dtype(_HOLDERS.get(name, name))) for code, name in NAMES.items()
}
BY_CODE = {dtype.code: dtype for dtype in BY_NAME.values()}
COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64"}


def as_dtype(given: object) -> DType:
    """Accept a torch dtype, a NumPy dtype, a Python number type or a name."""
    if isinstance(given, DType):
        return given
    if isinstance(given, np.dtype | type):
        name = np.dtype(given).name
    else:
        name = str(given).removeprefix("torch.")
    dtype = BY_NAME.get(_ALIASES.get(name, name))
    if dtype is None:
        raise InvalidTypeError(f"The dtype {name} is not supported. Use: {', '.join(BY_NAME)}.")
    return dtype


def numbers(array: Array, dtype: DType) -> Array:
    """Return the values of `array` in a type that NumPy can compute with.

    A float8 stays as its bits; `inflaters.conversions.decode` reads those too.
    """
    if dtype.name == "bfloat16":
        return np.asarray(array.astype(np.int32) << 16).view(np.float32)
    if dtype.name == "complex32":
        halves = np.ascontiguousarray(array).reshape(-1).view(np.float16)
        return halves.astype(np.float32).view(np.complex64).reshape(array.shape)
    return array


def to_bfloat16(array: Array) -> Array:
    """Round finite float32 values to the nearest bfloat16, ties to even."""
    bits = array.view(np.uint32)
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.int16)
