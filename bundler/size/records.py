"""What `size` finds. Every report is a view of these, and so is a baseline."""

from typing import Annotated

import msgspec

from mobile_runtime.wire.results import VERSION, Record

Bytes = Annotated[int, msgspec.Meta(ge=0)]


class Advice(Record, frozen=True, kw_only=True):
    kind: str
    bytes: int  # that following it would save
    message: str


class Snapshot(Record, frozen=True, kw_only=True):
    """As much of a model as a later one is compared with."""

    total: Bytes
    download: Bytes | None
    parts: dict[str, Bytes]  # they add up to `total`
    operators: list[str]
    sample_operators: list[str]  # that only the samples need
    substance: dict[str, int]  # of parts whose bytes vary with torch's numbering; see `Section`


class Size(Snapshot, frozen=True, kw_only=True):
    model: str
    format: str
    advice: list[Advice]
    external_tensors: int  # whose bytes lie in a .ptd, and are not counted
    planned_memory: dict[str, int]  # by method, where the file says


class Change(Record, frozen=True, kw_only=True):
    part: str
    old: int | None  # None: added
    new: int | None  # None: removed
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


class BudgetCheck(Record, frozen=True, kw_only=True):
    part: str
    kind: str  # size or growth
    limit: str  # as it was typed
    limit_bytes: int
    bytes: int
    ok: bool


class ModelSize(Size, frozen=True, kw_only=True):
    difference: Difference | None
    budgets: list[BudgetCheck]
    missing_operators: list[str] | None  # None if no list of allowed ones was given

    @property
    def ok(self) -> bool:
        return not self.missing_operators and all(check.ok for check in self.budgets)


class SizeReport(Record, frozen=True, kw_only=True, tag_field="kind", tag="size"):
    version: int = VERSION
    ok: bool
    total: int  # this and `parts` are of all the models together
    parts: dict[str, int]
    models: list[ModelSize]
