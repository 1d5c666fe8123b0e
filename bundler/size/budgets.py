"""Budgets: how large a model or a part of it may be, and by how much it may grow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from msgspec import structs

from bundler.size.changes import difference
from bundler.size.records import WEIGHT_FILES, BudgetCheck, Size, Snapshot
from bundler.size.typos import probably_meant
from inflaters.dtype_codes import NAMES
from inflaters.errors import InvalidValueError, NotFoundError
from inflaters.units import format_bytes
from mobile_runtime.support import choices
from mobile_runtime.verdicts import Limit

SIZE, GROWTH = "max-size", "max-growth"
TOTAL, DOWNLOAD, STRIPPED, MEMORY = "total", "download", "stripped", "memory"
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
# Other weights of one size deflate a little differently, and so do torch's numbers for classes.
_DOWNLOAD_NOISE, _DOWNLOAD_NOISE_BYTES = 0.001, 256


@dataclass(frozen=True)
class Budget:
    """One size limit.

    A percentage is of the whole file for max-size, and of the part's old size for max-growth.
    """

    limit: Limit

    @property
    def part(self) -> str:
        return self.limit.part or TOTAL

    def of_part(self, part: str) -> "Budget":
        return Budget(replace(self.limit, part=part))

    def covers(self, name: str) -> bool:
        """Return whether `name` is this budget's part or lies under it. A * matches any text."""
        pattern = ".*".join(map(re.escape, self.part.rstrip("/").split("*")))
        return self.part == TOTAL or bool(re.match(rf"{pattern}($|[/.:\[])", name, re.DOTALL))

    def check(self, size: Size, old: Snapshot | None) -> BudgetCheck:
        """Check `size` against this budget.

        A limit on growth that names no part applies to both the file and its download size.
        """
        self._check_part(size, [*size.parts, *(old.parts if old else ())])
        if self.limit.metric == SIZE:
            return self._result("size", size.total, self._bytes(size))
        if old is None:
            raise InvalidValueError(
                f"A limit on the growth of {size.model} needs something to compare it with. "
                "Pass --against, or set `against` in its budget."
            )
        if self._misses_weights(size, old):
            size = _without_weight_files(size)
        growth, changes = self._bytes(size) - self._bytes(old), difference(old, size, "").changes
        if self._in_file and (self.part != TOTAL or not changes):  # renumbering is free
            growth = sum(one.growth for one in changes if self.covers(one.part))
        result = self._result("growth", self._bytes(old), growth)
        if result.ok and self.limit.part is None and size.download and old.download:
            download = self.of_part(DOWNLOAD).check(size, old)
            noise = _DOWNLOAD_NOISE * old.download + _DOWNLOAD_NOISE_BYTES
            if not download.ok and download.bytes > noise:
                return download
        return result

    def gaps(self, size: Size, old: Snapshot | None) -> Iterator[str]:
        """Yield a warning for each way in which this budget could pass without checking much."""
        limit = self.limit
        if limit.metric == SIZE and limit.relative and limit.bound >= 1 and self._in_file:
            yield (
                f"No part is more than {limit.text} of the file, so this budget cannot fail. "
                "To limit a change, use --max-growth."
            )
        if size.external_tensors and not self.is_memory:
            yield (
                "Its .ptd file is missing, so no budget counts those weights. Put the file beside "
                "it."
            )
        if old and limit.metric == GROWTH and self._misses_weights(size, old):
            yield (
                "The baseline did not count its .ptd files, so they are left out here too. Save it "
                "again."
            )
        named = self.of_part("weights")._bytes(size)
        of_weights = self.part == "weights" or (self._is_ban and self.part.startswith("weights"))
        if of_weights and (unnamed := _unnamed_weights(size)) > named:
            yield (
                f"The budget for {self.part} does not count the {format_bytes(unnamed)} under "
                "constants and delegates. Name those parts, or total."
            )
        if self._dtype and size.backends:
            yield f"The budget for {self.part} does not count the tensors inside delegates."
        absent = self._is_ban and not self._matches([*size.parts, *(old.parts if old else ())])
        if absent and (meant := probably_meant(self.part, size.parts)):
            yield f"The ban on {self.part} matches nothing, but there is {meant}. Is it a typo?"

    @property
    def is_memory(self) -> bool:
        return self.part.partition("/")[0] == MEMORY

    @property
    def _in_file(self) -> bool:
        return self.part not in (DOWNLOAD, STRIPPED) and not self.is_memory

    @property
    def _dtype(self) -> str | None:
        _, colon, dtype = self.part.rpartition(":")
        return dtype if colon and dtype in NAMES.values() else None

    @property
    def _is_ban(self) -> bool:
        """Whether the budget is zero for a named part, so that matching nothing is a pass."""
        in_group = self.part.partition("/")[0] in GROUPS and self.part not in GROUPS
        nothing = self.limit.metric == SIZE and self.limit.bound == 0
        return nothing and in_group and ":" not in self.part

    def _misses_weights(self, size: Size, old: Snapshot) -> bool:
        seen = self.covers(WEIGHT_FILES) or self.part == DOWNLOAD
        return seen and bool(size.ptd_bytes) and old.ptd_bytes is None

    def _matches(self, names: list[str]) -> bool:
        return any(map(self.covers, names))

    def _check_part(self, size: Size, known: list[str]) -> None:
        """Refuse a part that is misspelled, or whose budget could never fail."""
        if self.is_memory:
            known = list(_memory(size))
            if not known:
                raise NotFoundError(f"{size.model} plans no memory ahead; only a .pte does.")
        # A dtype may be absent, but not the place in which it is looked for.
        place = self.of_part(self.part.rpartition(":")[0]) if self._dtype else self
        if place._matches(known):
            return
        elsewhere = [g for g in ("constants", "delegates") if any(n.startswith(g) for n in known)]
        weights = any(name.startswith("weights") for name in known)
        if place.part.startswith("weights") and elsewhere and not weights:
            raise NotFoundError(
                f"{size.model} keeps its weights under {' and '.join(elsewhere)}, so a budget for "
                "weights would always pass. Name that part, or total."
            )
        if place.part not in (DOWNLOAD, STRIPPED, *GROUPS) and not self._is_ban:
            names = [TOTAL, DOWNLOAD, STRIPPED, *GROUPS]
            names += (name.rpartition(":")[0] or name for name in known)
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
        if self.part == STRIPPED:
            if size.stripped is None:
                raise InvalidValueError(
                    "The baseline lacks the size of the stripped model. "
                    "Save the baseline again, without --no-download."
                )
            return size.stripped
        if self.part != DOWNLOAD:
            return sum(count for name, count in size.parts.items() if self.covers(name))
        if size.download is None:
            raise InvalidValueError(
                "A budget for the download needs its estimate, in the baseline too. "
                "Leave out --no-download."
            )
        return size.download

    def _result(self, kind: str, whole: int, count: int) -> BudgetCheck:
        most = self.limit.of(whole)
        return BudgetCheck(
            part=self.part,
            kind=kind,
            limit=self.limit.text,
            limit_bytes=most,
            bytes=count,
            ok=count <= most,
        )


def _without_weight_files(size: Size) -> Size:
    parts = {name: count for name, count in size.parts.items() if name != WEIGHT_FILES}
    return structs.replace(size, total=sum(parts.values()), parts=parts, download=0, ptd_bytes=0)


def _unnamed_weights(size: Snapshot) -> int:
    groups = "constants/", "delegates/"
    return sum(count for name, count in size.parts.items() if name.startswith(groups))


def _memory(size: Snapshot) -> dict[str, int]:
    return {f"{MEMORY}/{method}": count for method, count in size.planned_memory.items()}
