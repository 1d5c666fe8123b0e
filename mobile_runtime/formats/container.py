"""What every model file holds, whatever its format. It is read as data, and nothing is run."""

import abc
import contextlib
import functools
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

from inflaters.errors import Error, FormatError
from mobile_runtime.support.fields import Pages

# Damaged bytes decode to values of any type, size and depth, so all of these come from using them.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)
_Method = TypeVar("_Method", bound=Callable[..., Any])


class _Named(Protocol):
    path: str


def damaged(path: str, reason: object) -> FormatError:
    return FormatError(f"{path} is damaged or cut short ({reason}). Copy or download it again.")


@contextlib.contextmanager
def parsing(path: str) -> Iterator[None]:
    """Turn any parsing error inside the block into a `FormatError` about a damaged file."""
    try:
        yield
    except Error:
        raise
    except _DAMAGE as error:
        raise damaged(path, error) from error


def parser(method: _Method) -> _Method:
    """Run a method inside `parsing`, for the file at its object's `path`."""

    @functools.wraps(method)
    def guarded(self: _Named, *arguments: object) -> object:
        with parsing(self.path):
            return method(self, *arguments)

    return cast(_Method, guarded)


@dataclass(frozen=True)
class StoredTensor:
    storage: str  # the name that `Container.read` takes
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    scales: tuple["StoredTensor", ...] = ()  # per-channel scales and zero points
    device: str = "cpu"  # that it was saved on, and that a loader puts it on
    scheme: tuple[float, ...] = ()  # of a quantized tensor: its scale and zero point, or its axis


@dataclass(eq=False)
class StoredObject:
    """A module or another object. `state` is a dict of attributes, unless it has __getstate__."""

    type_name: str
    state: Any = None


@dataclass(frozen=True)
class Section:
    """A part of a file that holds no tensor."""

    name: str  # such as bytecode, or extra/labels.txt
    size: int
    framing: int = 0  # bytes of headers and padding around it
    # Its length without the numbers that torch assigns again at each save, if it has any.
    normalized_size: int | None = None


@dataclass(frozen=True)
class Requirements:
    """What a file asks of the runtime that loads it, as far as its format tells."""

    bytecode_version: int | None = None  # of a lite file
    oldest_runtime: str | None = None  # a release of the format's runtime, such as 1.11


def named_tensors(root: object, path: str = "") -> Iterator[tuple[str, StoredTensor]]:
    """Yield every tensor that `root` holds, at any depth, with the first path that leads to it."""
    return ((name, x) for name, x in named_values(root, path) if isinstance(x, StoredTensor))


def named_values(root: object, path: str = "") -> Iterator[tuple[str, object]]:
    pending, seen = [(path, root)], set()
    while pending:
        path, value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield path, value
        if isinstance(value, StoredObject):
            pending.append((path, value.state))
        elif isinstance(value, dict):
            pending += [(f"{path}.{k}" if path else str(k), v) for k, v in value.items()][::-1]
        elif isinstance(value, list | tuple):
            pending += [(f"{path}[{i}]", item) for i, item in enumerate(value)][::-1]


class Container(abc.ABC):
    """The bytes of one file, part by part. Each method raises `FormatError` on damage."""

    path: str
    repeats_constants = False  # whether it may hold a constant once for each of two interpreters

    @property
    @abc.abstractmethod
    def root(self) -> StoredObject:
        """The top module, with its attributes."""

    @property
    @abc.abstractmethod
    def constants(self) -> object:
        """The values that the code refers to, such as a frozen model's weights."""

    @property
    @abc.abstractmethod
    def operators(self) -> dict[str, set[str]]:
        """The operators that each function calls, with overloads where the file has them."""

    @abc.abstractmethod
    def storages(self) -> list[str]:
        """Return the names of the storages: the byte ranges that hold tensors' data."""

    @abc.abstractmethod
    def size_of(self, storage: str) -> int: ...

    def size_in_file(self, storage: str) -> int:
        """Return the storage's size as stored, which is less than `size_of` if it is deflated."""
        return self.size_of(storage)

    @abc.abstractmethod
    def read(self, storage: str) -> bytes: ...

    @abc.abstractmethod
    def chunks(self, storage: str) -> Iterator[bytes]:
        """Yield what `read` returns, a little at a time."""

    @abc.abstractmethod
    def sections(self) -> list[Section]: ...

    @abc.abstractmethod
    def check(self) -> None:
        """Raise if the file is cut short, or if any stored byte fails its checksum."""

    def all_operators(self) -> set[str]:
        return set().union(*self.operators.values())

    def requirements(self) -> Requirements:
        return Requirements()

    def extra_files(self) -> dict[str, bytes]:
        return {}

    def extra_checksums(self) -> dict[str, tuple[int, int]]:
        """Return the size and the CRC-32 of each extra file."""
        return {name: (len(data), zlib.crc32(data)) for name, data in self.extra_files().items()}

    def planned_memory(self) -> dict[str, int]:
        """Return the bytes that each method reserves, in a format that plans them ahead."""
        return {}

    def sample_memory(self, method: str, index: int) -> int | None:
        """Return the bytes that regenerating a sample reserves, if the format plans them ahead."""
        return None

    def sample_operators(self, method: str, index: int) -> set[str] | None:
        """Return the operators that regenerate a sample, if it has code of its own."""
        return None

    def backends(self) -> set[str]:
        """Return the names of the backends that the model's own methods delegate to."""
        return set()

    def delegate_storages(self) -> list[str]:
        """Return the storages of weights that backends keep outside their own blobs."""
        return []

    def external_names(self) -> set[str]:
        """Return the names of the tensors that lie in other files."""
        return set()

    def droppable_debug_records(self) -> list[Section]:
        """Return the sections that serve only tracebacks, and that `add` and `strip` leave out."""
        return []

    def source_paths(self) -> list[str]:
        """Return the paths of the Python files that debug records name, once for each record."""
        return []


class PagedContainer(Container):
    """A file in which each storage is one uncompressed byte range."""

    pages: Pages

    @abc.abstractmethod
    def _extent(self, storage: str) -> tuple[int, int]:
        """Return where the storage starts in the file, and its size."""

    @parser
    def size_of(self, storage: str) -> int:
        return self._extent(storage)[1]

    @parser
    def read(self, storage: str) -> bytes:
        return self.pages.read(*self._extent(storage))

    def chunks(self, storage: str) -> Iterator[bytes]:
        with parsing(self.path):
            yield from self.pages.chunks(*self._extent(storage))
