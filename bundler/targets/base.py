"""`Target`: the interface for writing samples into the files of one runtime."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from inflaters.recipes import Op, Recipe
from inflaters.tensors import TensorRecipe
from inflaters.wrappers import Custom
from mobile_runtime.formats import ModelInfo, Signature, ValueType
from mobile_runtime.manifest import Helper, Manifest, Value
from mobile_runtime.support import PathLike


class Helpers(Protocol):
    """Compiles the code of `inflaters.custom` values, for a runtime that can run it."""

    defined: list[Helper]

    def compile(
        self, custom: Custom, takes: ValueType | None, place: str
    ) -> tuple[str, ValueType, ValueType]:
        """Return the helper's name, the type that it takes, and the type that it gives.

        `takes` is the type of the stored value, where the source is only an expression.
        """

    def restore(self, helper: Helper) -> None:
        """Reuse a helper that an earlier bundle compiled."""


class Target(abc.ABC):
    """A model to write with samples, or without them. The original is never changed."""

    model: ModelInfo
    companion = False  # whether only the samples are written, as a file of their own
    deflates: bool  # whether `write` deflates the payload
    runs_in_process: bool  # whether its runtime survives a bad sample, and so may run in ours
    keep_debug: bool | None = None  # whether `write` keeps debug records; None: if it did before
    helpers: Helpers | None = None
    missing_method_hint = ""  # follows the list of methods, when a sample is for another

    def __init__(self) -> None:
        self.notes: dict[str, None] = {}  # what the user should know, once each
        self.allows: Callable[[str], bool] = lambda operator: True  # `write` avoids any others

    def signatures(self, known_names: Mapping[str, Sequence[str]]) -> Mapping[str, Signature]:
        """Return the model's methods. Unnamed arguments get their names from `known_names`."""
        return self.model.signatures

    @abc.abstractmethod
    def costs(self, samples: int) -> dict[Op, float]:
        """Return the bytes of code that each primitive adds at its first use, per sample."""

    @abc.abstractmethod
    def least_operators(self, recipe: Recipe) -> set[str]:
        """Return the operators without which a phone cannot run this recipe."""

    @abc.abstractmethod
    def changes_state(self, method: str) -> bool:
        """Return whether a call may change the model, erring towards yes."""

    def fitted(
        self, signature: Signature, arguments: tuple[Value, ...], place: str, *, carried: bool
    ) -> tuple[Value, ...]:
        """Adapt arguments to what the runtime needs.

        `carried` means they come from another bundle.
        """
        return arguments

    @abc.abstractmethod
    def write(self, manifest: Manifest | None, path: PathLike) -> None:
        """Write the model with `manifest` as its bundle. With None, write it without samples."""

    @abc.abstractmethod
    def in_memory(self, manifest: Manifest | None) -> Any:
        """Return what `write` would write, as the object that `bundler.save` takes."""

    @abc.abstractmethod
    def save(self, path: PathLike, *, debug: bool, extra_files: Mapping[str, bytes]) -> None:
        """Write the model with the bundle that it has."""


@dataclass(frozen=True)
class TargetKind:
    """A row of the table of targets: how to write the files of one runtime."""

    suffixes: tuple[str, ...]  # the first is that of the file from which `bundle` runs a draft
    phone_suffix: str  # of the file that goes into an app
    wrong_suffix: str  # the error message for any other suffix, with {} for the path
    for_file: Callable[[ModelInfo, bool], Target]  # from the model, and whether it is a companion
    for_object: Callable[[object], Target | None]  # None for another runtime's object
    operators: Callable[[TensorRecipe], list[str]]  # those that regenerating a tensor calls
