"""What `gate` finds. Every report is a view of these."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from bundler.size.records import ModelSize
from mobile_runtime.verdicts import Reason, Verdict, about
from mobile_runtime.wire import VERSION, Benchmark, Comparison, Record, Verification

# How a model stands to its baseline. It is "unknown" if there is none to read.
State = Literal["changed", "unchanged", "new", "deleted", "renamed", "unknown"]


class GatedModel(Record, frozen=True, kw_only=True):
    model: str  # its path from the working folder, with forward slashes
    state: State
    against: str | None = None  # its baseline, such as origin/main:models/a.ptl
    ok: bool  # every reason is allowed
    reasons: list[Reason] = field(default_factory=list)  # those that are not allowed come first
    notes: list[str] = field(default_factory=list)
    # Each of these is None if that step did not run. The verdict is `ok` above, and not theirs.
    verification: Verification | None = None
    size: ModelSize | None = None
    comparison: Comparison | None = None
    benchmark: Benchmark | None = None  # for limits such as 20 ms, on what was not compared

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons)


class Gate(Record, frozen=True, kw_only=True, tag_field="kind", tag="gate"):
    version: int = VERSION
    ok: bool
    config: str
    models: list[GatedModel]
    notes: list[str] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)  # those of every model

    @classmethod
    def of(cls, config: str, models: list[GatedModel], notes: list[str]) -> "Gate":
        """Combine the models' results.

        A model that does not load or run is a failure, not an error.
        """
        reasons = (one for model in models for one in about(model.model, model.reasons))
        verdict = Verdict.of(
            replace(x, outcome="failed") if x.outcome == "error" and not x.allowed else x
            for x in reasons
        )
        return cls(
            ok=verdict.ok, config=config, models=models, notes=notes, reasons=verdict.reasons
        )

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons)

    def __bool__(self) -> bool:
        return self.ok
