"""Samples as users write them in Python."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from inflaters.errors import InvalidTypeError, InvalidValueError


@dataclass(frozen=True)
class Sample:
    """The arguments of one call of the model, with an optional name and description.

    name: selects the sample, as in `--sample cat`.
    note: a description, which `inspect` shows.
    expected: outputs to check the model against, such as a float model's. By default, its own
        outputs are recorded.
    check: how to compare this sample's outputs, such as "top1". It overrides `bundle`'s `check`.
    """

    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None = None
    _: KW_ONLY
    name: str | None = None
    note: str | None = None
    expected: Any = None
    check: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.args, tuple | list):
            raise InvalidTypeError(
                f"Sample needs a tuple of arguments, but got {type(self.args).__name__}. "
                "For one argument, write Sample((x,))."
            )
        if not isinstance(self.kwargs, Mapping | None):
            raise InvalidTypeError(
                f"Sample needs a dict of keyword arguments, but got {type(self.kwargs).__name__}. "
                "Write Sample((x, y)) for two arguments, and name= for a name."
            )
        if self.name == "":
            raise InvalidValueError("A sample's name cannot be empty. Leave it out instead.")


SampleList = Sequence[Sample | Sequence[Any]]
Samples = SampleList | Mapping[Any, SampleList]


def method_name(key: Any) -> str:
    """Return a method's name, given that name or the method itself."""
    name = key if isinstance(key, str) else getattr(key, "__name__", getattr(key, "name", None))
    if not isinstance(name, str):
        raise InvalidTypeError(f"Expected a method or its name, but got {type(key).__name__}.")
    return name


def as_samples(method: str, rows: object) -> list[Sample]:
    if not isinstance(rows, Sequence) or isinstance(rows, str | bytes):
        raise InvalidTypeError(
            f"The samples for {method} must be a list, but are {type(rows).__name__}. "
            "For one sample of one argument, write [(x,)]."
        )
    if not rows:
        raise InvalidValueError(
            f"There are no samples for {method}. Add one; without arguments, that is [()]."
        )
    for index, row in enumerate(rows):
        if not isinstance(row, Sample | tuple | list):
            raise InvalidTypeError(
                f"Sample {method}[{index}] must be a tuple of arguments, but is "
                f"{type(row).__name__}. Write (x,) for one argument, or "
                "bundler.Sample((), {...}) for keywords."
            )
    return [row if isinstance(row, Sample) else Sample(row) for row in rows]


def by_method(samples: Samples, *, may_be_empty: bool = False) -> dict[str, list[Sample]]:
    if may_be_empty and isinstance(samples, Mapping | list | tuple) and not samples:
        return {}
    given = samples.items() if isinstance(samples, Mapping) else [("forward", samples)]
    result: dict[str, list[Sample]] = {}
    for key, rows in given:
        name = method_name(key)
        result.setdefault(name, []).extend(as_samples(name, rows))
    if not result:
        raise InvalidValueError("There are no samples. Pass some, or call bundler.strip.")
    return result
