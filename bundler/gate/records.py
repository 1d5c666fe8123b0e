"""What `gate` finds. Every report is a view of these."""

from typing import Literal

from msgspec import field

from bundler.size.records import ModelSize
from mobile_runtime.wire import VERSION, Benchmark, Comparison, Record, Verification

# How a model stands to its earlier self. It is "unknown" if there is none to read.
State = Literal["changed", "unchanged", "new", "deleted", "renamed", "unknown"]
Area = Literal["file", "answers", "size", "speed"]


class Reason(Record, frozen=True, kw_only=True):
    """One thing that stops a model, or that would have unless it was allowed."""

    kind: str  # such as wrong-answers, or a word that `allow` takes
    area: Area
    message: str  # whole sentences that name any sample and device, but not the model
    allowed: bool = False


class GatedModel(Record, frozen=True, kw_only=True):
    model: str  # its path from the working folder, with forward slashes
    state: State
    against: str | None = None  # its earlier self, such as origin/main:models/a.ptl
    ok: bool  # every reason is allowed
    reasons: list[Reason] = field(default_factory=list)  # those that are not allowed come first
    notes: list[str] = field(default_factory=list)
    # Each of these is None if that step did not run. The verdict is `ok` above, and not theirs.
    verification: Verification | None = None
    size: ModelSize | None = None
    comparison: Comparison | None = None
    benchmark: Benchmark | None = None  # for limits such as 20 ms, on what was not compared

    @property
    def failures(self) -> list[Reason]:
        return [reason for reason in self.reasons if not reason.allowed]


class Gate(Record, frozen=True, kw_only=True, tag_field="kind", tag="gate"):
    version: int = VERSION
    ok: bool
    config: str
    models: list[GatedModel]
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.ok
