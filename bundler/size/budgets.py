"""Budgets: how large a model or a part of it may be, and by how much it may grow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bundler.size.records import BudgetCheck, Difference, Size, Snapshot
from inflaters.dtype_codes import NAMES
from inflaters.errors import InvalidValueError, NotFoundError
from inflaters.units import format_bytes
from mobile_runtime.support import Amount, choices

TOTAL, DOWNLOAD, MEMORY = "total", "download", "memory"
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
        self._check_part(size, [*size.parts, *(old.parts if old else ())])
        if self.max_size:
            yield self._verdict("size", self.max_size, size.total, self._bytes(size))
        if self.max_growth:
            if old is None or change is None:
                raise InvalidValueError(
                    f"A limit on the growth of {size.model} needs something to compare it with. "
                    "Pass --against, or set `against` in its budget."
                )
            growth = self._bytes(size) - self._bytes(old)
            if self._in_file and (self.part != TOTAL or not change.changes):  # renumbering is free
                growth = sum(one.growth for one in change.changes if self.covers(one.part))
            yield self._verdict("growth", self.max_growth, self._bytes(old), growth)

    def gaps(self, size: Size, old: Snapshot | None) -> Iterator[str]:
        """Say what this budget cannot see, though it may pass."""
        limit = self.max_size
        if limit and limit.relative and limit.value >= 1 and self._in_file:
            yield (
                f"No part is more than {limit.text} of the file, so this budget cannot fail. "
                "To limit a change, use --max-growth."
            )
        if self.part == "weights" and (unnamed := _unnamed_weights(size)) > self._bytes(size):
            yield (
                f"The budget for weights does not see the {format_bytes(unnamed)} under constants "
                "and delegates. Name those parts too, or total."
            )
        if self._dtype:
            if size.backends:
                yield f"The budget for {self.part} does not see the tensors inside delegates."
        elif self._is_ban and not self._matches([*size.parts, *(old.parts if old else ())]):
            yield f"No part is named {self.part}, so its ban holds, if it is spelled rightly."

    @property
    def is_memory(self) -> bool:
        return self.part.partition("/")[0] == MEMORY

    @property
    def _in_file(self) -> bool:
        return self.part != DOWNLOAD and not self.is_memory

    @property
    def _dtype(self) -> str | None:
        _, colon, dtype = self.part.rpartition(":")
        return dtype if colon and dtype in NAMES.values() else None

    @property
    def _is_ban(self) -> bool:
        """Whether it allows no byte of something in a group, which may well be absent."""
        in_group = self.part.partition("/")[0] in GROUPS and self.part not in GROUPS
        nothing = self.max_size is not None and self.max_size.value == 0
        return nothing and in_group and ":" not in self.part

    def _matches(self, names: list[str]) -> bool:
        return any(map(self.covers, names))

    def _check_part(self, size: Size, known: list[str]) -> None:
        """Refuse a part that is misspelled, or whose budget could never fail."""
        if self.is_memory:
            known = list(_memory(size))
            if not known:
                raise NotFoundError(f"{size.model} plans no memory ahead; only a .pte does.")
        # A dtype may be absent, but not the place in which it is looked for.
        place = replace(self, part=self.part.rpartition(":")[0]) if self._dtype else self
        if place._matches(known):
            return
        elsewhere = [g for g in ("constants", "delegates") if any(n.startswith(g) for n in known)]
        weights = any(name.startswith("weights") for name in known)
        if place.part.startswith("weights") and elsewhere and not weights:
            raise NotFoundError(
                f"{size.model} keeps its weights under {' and '.join(elsewhere)}, so a budget for "
                "weights would always pass. Name that part, or total."
            )
        if place.part not in (DOWNLOAD, *GROUPS) and not self._is_ban:
            names = [TOTAL, DOWNLOAD, *GROUPS, *(name.rpartition(":")[0] or name for name in known)]
            raise NotFoundError(
                f"{size.model} has no part {self.part!r}. {choices(self.part, names)}"
            )

    def _bytes(self, size: Snapshot) -> int:
        if self.is_memory:
            if not size.planned_memory:
                raise InvalidValueError(
                    "A limit on the growth of memory needs the earlier model's planned memory. "
                    "Save the baseline again, from a .pte."
                )
            return sum(count for name, count in _memory(size).items() if self.covers(name))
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


def _unnamed_weights(size: Snapshot) -> int:
    groups = "constants/", "delegates/"
    return sum(count for name, count in size.parts.items() if name.startswith(groups))


def _memory(size: Snapshot) -> dict[str, int]:
    return {f"{MEMORY}/{method}": count for method, count in size.planned_memory.items()}
