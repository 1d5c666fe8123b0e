"""What a check is. Each has a file in this folder, and a row in `table.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from inflaters.dtypes import Array
from mobile_runtime.manifest.model import CheckId, CheckOptions, RecordedOutput

OTHER_FORM = "is stored in another form than it was given in"


@dataclass(frozen=True)
class Outcome:
    problem: str | None = None  # in words that follow the output's name; None if it passes
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    id: CheckId  # in the manifest
    record: Callable[[Array, CheckOptions], bytes]  # gives what to store of a leaf's values
    compare: Callable[[RecordedOutput, Array], Outcome]  # holds later values to what was stored
