"""Budgets: how large a model or a part of it may be, and by how much it may grow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bundler.size.amounts import Amount
from bundler.size.records import BudgetCheck, Difference, Size, Snapshot
from inflaters.errors import InvalidValueError, NotFoundError
from mobile_runtime.support.wording import choices

TOTAL, DOWNLOAD = "total", "download"
GROUPS = (
    "weights",
    "constants",
    "delegates",
    "program",
    "samples",
    "code",
    "bytecode",
    "attributes",
    "debug",
    "extra",
    "other",
    "container",
)


@dataclass(frozen=True)
class Budget:
    part: str = TOTAL
    max_size: Amount | None = None  # a percentage refers to the whole file
    max_growth: Amount | None = None  # a percentage refers to the part's old size

    def covers(self, name: str) -> bool:
        """Return whether `name` is this budget's part or lies under it. A * matches any text."""
        pattern = ".*".join(map(re.escape, self.part.rstrip("/").split("*")))
        return self.part == TOTAL or bool(re.match(rf"{pattern}($|[/.:\[])", name, re.DOTALL))

    def check(
        self, size: Size, old: Snapshot | None, change: Difference | None
    ) -> Iterator[BudgetCheck]:
        known = [*size.parts, *(old.parts if old else ())]
        if self.part not in (DOWNLOAD, *GROUPS) and not any(map(self.covers, known)):
            names = [TOTAL, DOWNLOAD, *GROUPS, *(name.rpartition(":")[0] or name for name in known)]
            raise NotFoundError(
                f"{size.model} has no part {self.part!r}. {choices(self.part, names)}"
            )
        elsewhere = [g for g in ("constants", "delegates") if any(n.startswith(g) for n in known)]
        if self.part == "weights" and elsewhere and not any(map(self.covers, known)):
            raise NotFoundError(
                f"{size.model} keeps its weights under {' and '.join(elsewhere)}, so a budget for "
                "weights would always pass. Name that part, or total."
            )
        if self.max_size:
            yield self._verdict("size", self.max_size, size.total, self._bytes(size))
        if self.max_growth:
            if old is None or change is None:
                raise InvalidValueError(
                    f"A limit on the growth of {size.model} needs something to compare it with. "
                    "Pass --against, or set `against` in its budget."
                )
            growth = self._bytes(size) - self._bytes(old)
            if self.part not in (TOTAL, DOWNLOAD) or not change.changes:  # renumbering is free
                growth = sum(one.growth for one in change.changes if self.covers(one.part))
            yield self._verdict("growth", self.max_growth, self._bytes(old), growth)

    def _bytes(self, size: Snapshot) -> int:
        if self.part != DOWNLOAD:
            return sum(count for name, count in size.parts.items() if self.covers(name))
        if size.download is None:
            raise InvalidValueError(
                "A budget for the download needs its estimate, in the baseline too. "
                "Leave out --no-download."
            )
        return size.download

    def _verdict(self, kind: str, limit: Amount, whole: int, count: int) -> BudgetCheck:
        most = limit.of(whole)
        return BudgetCheck(
            part=self.part,
            kind=kind,
            limit=limit.text,
            limit_bytes=most,
            bytes=count,
            ok=count <= most,
        )
