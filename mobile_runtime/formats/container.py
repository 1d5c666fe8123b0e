"""What every container holds, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

Format = Literal["torchscript", "lite", "flatbuffer", "executorch"]


@dataclass(frozen=True)
class StoredTensor:
    storage: str  # the name that `Container.read` takes
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    scales: tuple["StoredTensor", ...] = ()  # per-channel scales and zero points


@dataclass(eq=False)
class StoredObject:
    """A module or another object. `state` is a dict of attributes, unless it has its own."""

    type_name: str
    state: Any = None


@dataclass(frozen=True)
class Section:
    """Bytes of a file that are no tensor's."""

    name: str  # such as bytecode, or extra/labels.txt
    size: int
    framing: int = 0  # what the container spends on it besides
    # Its length without whatever torch numbers anew at each save. None if there is no such thing.
    substance: int | None = None


def named_tensors(root: object, path: str = "") -> Iterator[tuple[str, StoredTensor]]:
    """Every tensor that `root` holds, at any depth, with the first path that leads to it."""
    pending, seen = [(path, root)], set()
    while pending:
        path, value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, StoredTensor):
            yield path, value
        elif isinstance(value, StoredObject):
            pending.append((path, value.state))
        elif isinstance(value, dict):
            pending += [(f"{path}.{k}" if path else str(k), v) for k, v in value.items()][::-1]
        elif isinstance(value, list | tuple):
            pending += [(f"{path}[{i}]", item) for i, item in enumerate(value)][::-1]


class Container(Protocol):
    format: Format

    def root(self) -> StoredObject: ...

    def size_of(self, storage: str) -> int: ...

    def size_in_file(self, storage: str) -> int: ...

    def read(self, storage: str) -> bytes: ...

    def chunks(self, storage: str) -> Iterator[bytes]:
        """What `read` gives, a little at a time."""

    def storages(self) -> list[str]:
        """Those that tensors can lie in."""

    def sections(self) -> list[Section]: ...

    def planned_memory(self) -> dict[str, int]:
        """Bytes by method, in a format that plans them ahead."""

    def source_paths(self) -> list[str]:
        """The files of the model's author that debug records name, once for each record."""

    def extra_files(self) -> dict[str, bytes]: ...

    def constants(self) -> object:
        """What the code refers to: a frozen model's weights, for one."""

    def sources(self) -> dict[str, str]:
        """TorchScript by qualifier, such as __torch__.models.resnet."""

    def operators(self) -> dict[str, set[str]]:
        """By the name of the function that calls them. With overloads, where the file has them."""

    def check(self) -> None:
        """Raise if any stored byte fails its checksum."""


def all_operators(container: Container) -> set[str]:
    return set().union(*container.operators().values())
