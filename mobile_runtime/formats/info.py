"""`Format`, which describes a kind of model file, and `ModelInfo`, which describes one file."""

import abc
import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from inflaters.errors import FormatError, InvalidValueError, ModelError
from mobile_runtime.formats.bundles import Bundle, bundle_in
from mobile_runtime.formats.container import Container, parser
from mobile_runtime.formats.interface import Interface
from mobile_runtime.formats.precision import Precision
from mobile_runtime.formats.signatures import Signature
from mobile_runtime.manifest.model import COMPANION_CLASS, Method, ModelDigest
from mobile_runtime.support.files import PathLike
from mobile_runtime.wire.protocol import EngineName, Keys, ModelFile

if TYPE_CHECKING:  # which needs NumPy
    from mobile_runtime.wire.trials import Trial


@dataclass(frozen=True)
class Format:
    """A kind of model file, such as a .pte or a lite zip."""

    name: str  # in JSON
    title: str  # for people
    suffix: str  # with which `save` writes this format, or the nearest that it can
    runtime: str  # files of one runtime can run each other's samples
    engine: EngineName
    recognises: Callable[[bytes], bool]  # by a file's first bytes
    read: Callable[[IO[bytes], str], "ModelInfo"]
    for_phones: bool = True  # whether an app can load it, and so it lists every operator in full
    named_weights: bool = True
    read_only: bool = False  # whether its runtime maps it so that writing to a tensor crashes
    kernel_names: bool = False  # whether its runtime's library names kernels, alone or by family
    # Whether every build of its runtime has an operator: of the newest release, and of any.
    is_built_in: Callable[[str], bool] = lambda operator: False
    in_every_release: Callable[[str], bool] = lambda operator: False


class UnsupportedModelError(ModelError):
    """A valid model needs an operator or a library that the runtime lacks."""


class ModelInfo(abc.ABC):
    """An open model file, read without torch. Each fact is read at most once."""

    # Whether the file can have samples that only running it shows, with no trace of a bundle.
    may_have_accessors = False
    weights_named = False  # whether the user has said which files hold its weights

    def __init__(self, file: IO[bytes], format: Format, container: Container) -> None:
        self.file, self.format, self.container = file, format, container
        self.path, self.size = container.path, file.seek(0, os.SEEK_END)
        self._checked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.file.close()

    @functools.cached_property
    @parser
    def bundle(self) -> Bundle:
        return bundle_in(self.container, self.format.runtime)

    def nested_bundles(self) -> Mapping[str, Bundle]:
        """Return the bundles that submodules carry, by their paths. Nothing runs these samples."""
        return {}

    @property
    def is_companion(self) -> bool:
        return self.container.root.type_name == COMPANION_CLASS

    @property
    @abc.abstractmethod
    def signatures(self) -> Mapping[str, Signature]:
        """The model's own methods, without the accessors of any bundle."""

    @property
    @abc.abstractmethod
    def added_methods(self) -> Collection[str]:
        """The names of the methods that belong to a bundle."""

    @property
    @abc.abstractmethod
    def interface(self) -> Interface: ...

    @property
    @abc.abstractmethod
    def precision(self) -> Precision: ...

    @property
    @abc.abstractmethod
    def digest(self) -> ModelDigest:
        """A hash of the model without its samples, computed and not read from the bundle.

        A zip's comes from the checksums in its directory, so `check_intact` before relying on it.
        """

    def changed_weights(self) -> str | None:
        """Return a message if the .ptd files differ from those that the samples were added with."""
        return None

    def use_weights(self, paths: Sequence[PathLike]) -> None:
        """Use these files as the model's weights, instead of those beside it or recorded in it."""
        raise InvalidValueError(
            f"--ptd names the .ptd files of a .pte, and {self.path} is {self.format.title}."
        )

    @property
    @abc.abstractmethod
    def for_worker(self) -> ModelFile:
        """What a worker needs in order to load the file, which is checked for damage first."""

    @abc.abstractmethod
    def load_error(self, name: str, reason: str) -> ModelError:
        """Explain the runtime's `reason` for not loading the model, which is called `name`."""

    @abc.abstractmethod
    def check_callable(self, methods: Sequence[str], device: str, *, native: bool) -> None:
        """Raise if the native runner, or else the Python worker, cannot call these methods."""

    @functools.cached_property
    def weights(self) -> Mapping[str, bytes | Path]:
        """The separate files that hold its weights, by name, if there are any."""
        return {}

    def check_sample(self, method: Method, index: int) -> None:  # noqa: B027
        """Raise if the runtime would misread a sample that was made for another file."""

    def argument_nesting(self) -> Mapping[str, Callable[[Sequence[Any]], tuple[Any, ...]]]:
        """Return, for each method with flattened arguments, a function that nests them again."""
        return {}

    def nested_trial(self, trial: "Trial") -> "Trial":
        """Return the trial with the original nested paths in place of flat positions."""
        return trial

    def engine_keys(self, method: str, keys: Keys) -> Keys:
        """Translate the path `keys` of an argument into the engine's own, possibly flat, path."""
        return keys

    def engine_links(
        self, method: str, keys: Keys, earlier: str, source: Keys
    ) -> list[tuple[Keys, Keys]]:
        """Translate a link from `earlier`'s result at `source` to `method`'s argument at `keys`.

        Return (argument, result) pairs of the engine's own paths.
        """
        return [(keys, source)]

    def metadata(self) -> Mapping[str, Sequence[float]]:
        """Return the numbers that methods without arguments give, where the file shows them."""
        return {}

    def logits_shape(self, method: str) -> tuple[int, ...] | None:
        """Return the shape of a method's first float output, where the file states it."""
        return None

    def has_private_state(self, method: str) -> bool:
        """Return whether the method changes a buffer that other methods do not share."""
        return False

    def engine_notes(self, engines: Iterable[tuple[str, str]]) -> list[str]:
        """Return a note for each (method, engine) that did not run on the format's own engine."""
        return []

    def stand_in_notes(self, engines: Iterable[str]) -> list[str]:
        """Return a note if a copy with plain operators ran instead of the model."""
        return []

    def check_intact(self) -> None:
        """Raise if the file is damaged. torch would load damaged weights silently."""
        if not self._checked:
            self.container.check()
            self._checked = True

    def check_is_model(self) -> None:
        """Raise for a companion file, or for full TorchScript that is named .ptl."""
        if self.is_companion:
            raise InvalidValueError(
                f"{self.path} is a companion file, which holds only samples. "
                f"Name the model instead; verify and bench then take --samples {self.path}."
            )
        if not self.format.for_phones and self.path.lower().endswith(".ptl"):
            raise FormatError(
                f"{self.path} is full TorchScript renamed to .ptl: it has no bytecode, so "
                "the lite interpreter cannot load it.\nRename it to .pt. From that, "
                "`model-bundler add` or `strip` with -o NAME.ptl writes a real lite file."
            )

    def read_bytes(self) -> bytes:
        self.file.seek(0)
        return self.file.read()
