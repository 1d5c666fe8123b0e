"""What every container holds, whatever its format."""

from collections.abc import Iterator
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


def stored_tensors(root: object) -> Iterator[StoredTensor]:
    """Every tensor that `root` holds, at any depth."""
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, StoredTensor):
            yield value
        elif isinstance(value, StoredObject):
            pending.append(value.state)
        elif isinstance(value, dict | list | tuple):
            pending += value.values() if isinstance(value, dict) else value


class Container(Protocol):
    format: Format

    def root(self) -> StoredObject: ...

    def size_of(self, storage: str) -> int: ...

    def size_in_file(self, storage: str) -> int: ...

    def read(self, storage: str) -> bytes: ...

    def extra_files(self) -> dict[str, bytes]: ...

    def constants(self) -> object:
        """What the code refers to: a frozen model's weights, for one."""

    def sources(self) -> dict[str, str]:
        """TorchScript by qualifier, such as __torch__.models.resnet."""

    def operators(self) -> set[str]:
        """Such as aten::relu, without overloads."""

    def check(self) -> None:
        """Raise if any stored byte fails its checksum."""
