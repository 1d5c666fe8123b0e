"""`Rule`: the size limits from a budget, a gate or the flags of `size`, in one form."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec

from bundler.size.budgets import GROWTH, SIZE
from mobile_runtime.verdicts import Limit, parse_allowed, parse_limits

Text = Annotated[str, msgspec.Meta(min_length=1)]
Amounts = int | float | str | list[int | float | str]


class RuleKeys(msgspec.Struct, rename="kebab", kw_only=True):
    """The keys that a budget's table and a gate's have in common."""

    max_size: Amounts | None = None
    max_growth: Amounts | None = None
    ops_allowed: Text | None = None
    backends_allowed: list[str] | None = None
    app: Text | None = None
    allow: str | list[str] = []


@dataclass(frozen=True)
class Rule:
    limits: tuple[Limit, ...] = ()
    ops_allowed: Path | None = None
    backends_allowed: list[str] | None = None
    app: Path | None = None
    allowed: frozenset[str] = frozenset()  # kinds of reason
    against: Path | None = None  # a baseline of its own
    models: tuple[Path, ...] = ()
    unmatched: tuple[str, ...] = ()  # a sentence for each of its paths that leads to no file

    @classmethod
    def of(cls, keys: RuleKeys, folder: Path = Path()) -> "Rule":
        limits = *parse_limits(SIZE, keys.max_size), *parse_limits(GROWTH, keys.max_growth)
        listed, app = (folder / name if name else None for name in (keys.ops_allowed, keys.app))
        return cls(limits, listed, keys.backends_allowed, app, parse_allowed(keys.allow))

    @property
    def checks_anything(self) -> bool:
        lists = self.ops_allowed or self.app or self.backends_allowed is not None
        return bool(self.limits or lists)

    @property
    def limits_growth(self) -> bool:
        return any(limit.metric == GROWTH for limit in self.limits)

    def without_growth(self) -> "Rule":
        limits = tuple(limit for limit in self.limits if limit.metric != GROWTH)
        return replace(self, limits=limits, against=None)
