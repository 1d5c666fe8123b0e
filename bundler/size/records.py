"""The result records of `size`, from which its reports and baselines are written."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec import field

from inflaters.units import format_bytes
from mobile_runtime.verdicts import Reason, Verdict
from mobile_runtime.wire import VERSION, ModelFailure, Record

Bytes = Annotated[int, msgspec.Meta(ge=0)]
WEIGHT_FILES = "constants/(.ptd files)"
_TITLES = {"total": "The file", "download": "The download", "stripped": "The stripped file"}


class Advice(Record, frozen=True, kw_only=True):
    kind: str
    bytes: int  # how many bytes following the advice would save
    message: str


class PlannedTensor(Record, frozen=True, kw_only=True):
    source: str  # such as "input 0", "state" or "result of aten::bmm"
    dtype: str
    shape: list[int]
    dynamic: bool  # then the shape is the largest that the export allows
    bytes: int
    count: int  # of tensors like it, which share memory if they are not needed at once


class Snapshot(Record, frozen=True, kw_only=True):
    """The facts about a model's size that a baseline keeps, for comparing a later model with."""

    total: Bytes
    download: Bytes | None
    parts: dict[str, Bytes]  # they add up to `total`
    operators: list[str]
    sample_operators: list[str]  # the operators that only the samples need
    # The normalized size of each part whose bytes vary with torch's numbering: its size without
    # those numbers. Equal values mean that the part did not really change.
    substance: dict[str, int]
    planned_memory: dict[str, int] = field(default_factory=dict)  # of a .pte, by method
    # Baselines from version 0.2.0 lack these.
    format: str = ""
    bytecode_version: int | None = None  # of a lite file
    ptd_bytes: Bytes | None = None  # how much of `total` lies in .ptd files
    stripped: Bytes | None = None  # what `strip` would write, if that was asked for


class Size(Snapshot, frozen=True, kw_only=True):
    """The result of `bundler.size.measure`: one model's bytes by part, and what it needs to run."""

    model: str
    oldest_runtime: str | None = None  # the first release that loads the file, samples and all
    advice: list[Advice]
    external_tensors: int  # how many tensors lie in a .ptd that is missing, and so are not counted
    sample_memory: dict[str, int] = field(default_factory=dict)  # of a .pte: each sample's arena
    # Of a .pte: delegates/(weights) by shape and dtype, and the largest tensors of large plans.
    delegate_weights: dict[str, int] = field(default_factory=dict)
    planned_tensors: dict[str, list[PlannedTensor]] = field(default_factory=dict)
    backends: list[str] = field(default_factory=list)  # that a .pte delegates to
    warnings: list[str] = field(default_factory=list)  # on the file, or on gaps in a check
    unloadable: str | None = None  # why no app can load it, where its format tells


class Change(Record, frozen=True, kw_only=True):
    part: str
    old: int | None  # None if the part was added
    new: int | None  # None if the part was removed
    growth: int

    @property
    def word(self) -> str:
        if self.old is None or self.new is None:
            return "added" if self.old is None else "removed"
        return "grew" if self.growth > 0 else "shrank"


class Difference(Record, frozen=True, kw_only=True):
    against: str
    old_total: int
    old_download: int | None
    changes: list[Change]  # the largest first
    renumbering: int  # the rest of the difference between the totals, which means nothing
    new_operators: list[str]
    removed_operators: list[str]
    new_backends: list[str] = field(default_factory=list)


class BudgetCheck(Record, frozen=True, kw_only=True):
    part: str
    kind: str  # size or growth
    limit: str  # as it was typed
    limit_bytes: int
    bytes: int
    ok: bool

    @property
    def reason_kind(self) -> str | None:
        return None if self.ok else "over-budget" if self.kind == "size" else "larger"

    def complaint(self, baseline: str) -> str:
        what = _TITLES.get(self.part, f"The part {self.part}")
        amount, most = format_bytes(self.bytes), format_bytes(self.limit_bytes)
        if amount == most:
            amount, most = f"{self.bytes:,} B", f"{self.limit_bytes:,} B"
        limit = f"{self.limit}, or {most}" if "%" in self.limit else most
        change = f"is {amount}" if self.kind == "size" else f"grew by {amount} over {baseline}"
        return f"{what} {change}; the limit is {limit}."


class AppCheck(Record, frozen=True, kw_only=True):
    app: str
    abi: str | None  # None for a single library, or for the app as a whole
    missing_operators: list[str] = field(default_factory=list)
    missing_backends: list[str] = field(default_factory=list)
    unknown: str | None = None  # why the libraries do not tell
    other_abis: list[str] = field(default_factory=list)  # that the app has without ExecuTorch

    @property
    def ok(self) -> bool:
        return not (self.missing_operators or self.missing_backends or self.unknown)

    @property
    def title(self) -> str:
        return f"{self.app} ({self.abi})" if self.abi else self.app


def other_abis_notes(checks: Iterable[AppCheck]) -> Iterator[str]:
    for app, abis in dict.fromkeys(
        (x.app, ", ".join(x.other_abis)) for x in checks if x.other_abis
    ):
        yield (
            f"{app} has no ExecuTorch for {abis}, so the model will not load on those devices. "
            "Leave them out with ndk.abiFilters in build.gradle."
        )


class ModelSize(Size, frozen=True, kw_only=True):
    """One model's size, with the results of its budgets and other checks."""

    difference: Difference | None
    budgets: list[BudgetCheck]
    missing_operators: list[str] | None  # None if no list of allowed ones was given
    missing_backends: list[str] | None = None  # likewise
    app_checks: list[AppCheck] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # the warnings on what a check could not see
    strict: bool = False  # whether it may need no more than its baseline did
    reasons: list[Reason] = field(default_factory=list)

    @property
    def has_checks(self) -> bool:
        lists = (self.missing_operators, self.missing_backends)
        return bool(self.budgets or self.app_checks or self.strict) or lists != (None, None)

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons, judged=self.has_checks)


class SizeReport(Record, frozen=True, kw_only=True, tag_field="kind", tag="size"):
    """The result of `size`, for one model or several."""

    version: int = VERSION
    ok: bool
    total: int  # this and `parts` sum over all the models
    parts: dict[str, int]
    models: list[ModelSize]
    warnings: list[str] = field(default_factory=list)  # about budgets that were not checked
    failures: list[ModelFailure] = field(default_factory=list)  # models that have no sizes
    reasons: list[Reason] = field(default_factory=list)  # those of every model

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons, judged=any(model.has_checks for model in self.models))
