"""What every container holds, whatever its format."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

Format = Literal["torchscript", "lite", "flatbuffer"]


@dataclass(frozen=True)
class StoredTensor:
    storage: str  # the name that `Container.read` takes
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(eq=False)
class StoredObject:
    """A module or another object. `state` is a dict of attributes, unless it has its own."""

    type_name: str
    state: Any = None


class Container(Protocol):
    format: Format

    def root(self) -> StoredObject: ...

    def size_of(self, storage: str) -> int: ...

    def size_in_file(self, storage: str) -> int: ...

    def read(self, storage: str) -> bytes: ...

    def extra_files(self) -> dict[str, bytes]: ...
