"""A data set as the readers provide it: a stream of examples, made one at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mobile_runtime.formats.info import ModelInfo

# Takes a model's output, the baseline's, and the label or None. Returns a number.
Metric = Callable[[Any, Any, Any], float]


@dataclass(frozen=True)
class Example:
    """The arguments of one call."""

    name: str  # such as its file
    method: str
    arguments: Sequence[Any] | Mapping[str, Any]
    labels: tuple[int, ...] = ()  # the right class of each row of the output
    target: Any = None  # the label as it was given, for a user's metric
    checks: tuple[str, ...] = ()  # which tell the task


@dataclass(frozen=True)
class Window:
    """A stretch of a text, whose second half a language model is to predict."""

    name: str
    method: str | None  # None: forward, or prefill and decode
    tokens: Sequence[int]
    spell: Callable[[Sequence[int]], str]


@dataclass
class DataSet:
    source: str  # what reports call it
    items: Iterable[Example | Window]  # to be read once
    count: int | None = None  # of the items, if that is known
    classes: Sequence[str] = ()
    classes_source: str = ""  # where those names are from
    notes: list[str] = field(default_factory=list)  # complete once the items have been read

    def class_name(self, number: int) -> str:
        return self.classes[number] if 0 <= number < len(self.classes) else str(number)


@dataclass(frozen=True)
class Contestant:
    """A model to evaluate, with how to adapt a data set's examples to it."""

    model: ModelInfo
    fitted: Callable[[Example], Sequence[Any] | Mapping[str, Any]]  # gives it its own float dtype
    changes_state: Callable[[str], bool]  # of a method
