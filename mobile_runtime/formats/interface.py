"""A model's interface: what an app depends on, read from the file without running it."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET, field

from mobile_runtime.formats.container import Container, StoredTensor
from mobile_runtime.support.records import Record

_LISTED = 256  # elements of a constant tensor; of a larger one, a digest stands for the values
# What ExecuTorch's language models state, by the names that its runner asks for.
CONTEXT_LENGTHS = ("get_max_context_len", "get_max_seq_len")
_STARTS, _ENDS = ("get_bos_id",), ("get_eos_ids", "get_eos_id")


class Slot(Record, frozen=True, kw_only=True):
    """One input, output or piece of state."""

    name: str  # with the way into a nested value, as in arg0['ids'] or output[1]
    type: str  # as TorchScript names it, such as Tensor or List[int]
    dtype: str | None = None
    shape: list[int | None] | None = None  # None for a size that is free, with no bound
    dynamic: bool = False  # whether `shape` holds upper bounds
    memory_format: str | None = None  # contiguous, channels_last, or the order of the axes
    default: str | None = None  # of an argument that a caller may leave out
    value: bool | int | float | None = None  # of a number that the export fixed

    def __str__(self) -> str:
        text = self.type
        if self.shape is not None:
            sizes = ",".join("?" if size is None else str(size) for size in self.shape)
            text = f"{self.dtype}[{sizes}]{' at most' if self.dynamic else ''}"
        if self.memory_format not in (None, "contiguous"):
            text += f", {self.memory_format}"
        if self.value is not None:
            text += f", always {self.value}"
        return text if self.default is None else f"{text} = {self.default}"


class MethodInterface(Record, frozen=True, kw_only=True):
    name: str
    inputs: list[Slot]  # in the order in which an app passes them
    outputs: list[Slot]  # and gets them
    returns: str | None = None  # in TorchScript, the type of the whole result
    value: Any = UNSET  # what a method without arguments returns, where the file shows that
    stateful: bool = False  # whether a call may change the model, erring towards yes
    state: list[Slot] = field(default_factory=list)  # the buffers that it is seen to write
    shares_state: bool = False  # whether a .pte's other methods see those buffers
    backends: list[str] = field(default_factory=list)


class ExtraFile(Record, frozen=True, kw_only=True):
    name: str
    bytes: int
    crc32: str


class LanguageModel(Record, frozen=True, kw_only=True):
    context_length: int | None
    start_tokens: list[int]
    end_tokens: list[int]


class Interface(Record, frozen=True, kw_only=True):
    methods: list[MethodInterface]
    backends: list[str]
    extra_files: list[ExtraFile]
    language_model: LanguageModel | None

    @classmethod
    def of(cls, methods: list[MethodInterface], extra_files: list[ExtraFile]) -> "Interface":
        values = {method.name: method.value for method in methods}

        def stated(names: Sequence[str]) -> list[int]:
            given = (x if isinstance(x, list) else [x] for x in map(values.get, names))
            return [number for own in given for number in own if type(number) is int]

        lengths, starts, ends = stated(CONTEXT_LENGTHS), stated(_STARTS), stated(_ENDS)
        language = LanguageModel(
            context_length=next(iter(lengths), None), start_tokens=starts, end_tokens=ends
        )
        return cls(
            methods=methods,
            backends=sorted({name for method in methods for name in method.backends}),
            extra_files=extra_files,
            language_model=language if lengths or starts or ends else None,
        )

    @property
    def by_name(self) -> dict[str, MethodInterface]:
        return {method.name: method for method in self.methods}


def tensor_value(container: Container, tensor: StoredTensor) -> object:
    """Return a constant tensor as plain data, which is equal for equal tensors."""
    described = {"dtype": tensor.dtype, "shape": list(tensor.shape)}
    if math.prod(tensor.shape) <= _LISTED and tensor.dtype.startswith(
        ("float", "int", "uint", "bool")
    ):
        from mobile_runtime.formats.tensors import read_tensor  # which needs NumPy

        return described | {"values": read_tensor(container, tensor).array.tolist()}
    digest = hashlib.sha256(repr((tensor.offset, tensor.strides)).encode())
    for chunk in container.chunks(tensor.storage):
        digest.update(chunk)
    return described | {"digest": digest.hexdigest()[:16]}
