"""Budgets as pyproject.toml states them. See docs/size.md."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from bundler.size.budgets import TOTAL, Budget
from bundler.sources.options import validated
from bundler.sources.text import parse_toml, read_text
from bundler.support.patterns import expand, is_pattern
from inflaters.errors import Error, InvalidValueError, MissingFileError
from mobile_runtime.support import Amount, relative_path

TABLE = "[[tool.model-bundler.budget]]"


@dataclass(frozen=True)
class Rule:
    models: list[Path]
    budgets: list[Budget]
    against: Path | None = None
    ops_allowed: Path | None = None
    backends_allowed: list[str] | None = None
    unmatched: tuple[str, ...] = ()  # a sentence for each of its paths that leads to no file

    def without_growth(self) -> "Rule":
        budgets = [replace(budget, max_growth=None) for budget in self.budgets]
        return replace(self, budgets=budgets, against=None)


class _Tool(msgspec.Struct):
    budget: list[dict[str, Any]] | dict[str, Any] = []


class _BudgetTable(msgspec.Struct, rename="kebab", kw_only=True):
    path: str | list[str]
    part: str = TOTAL
    max_size: int | str | None = None
    max_growth: int | str | None = None
    against: str | None = None
    ops_allowed: str | None = None
    backends_allowed: list[str] | None = None


def matches(pattern: str, folder: Path = Path()) -> list[Path]:
    literal = (folder / pattern).is_file() or not is_pattern(pattern)
    return [folder / pattern] if literal else expand(pattern, folder)


def find_config() -> Path | None:
    here = Path.cwd()
    files = (folder / "pyproject.toml" for folder in (here, *here.parents))
    return next((relative_path(file) for file in files if file.is_file()), None)


def read_rules(path: Path, only: list[Path]) -> list[Rule]:
    """Read the budgets. With `only`, keep those models, and let the others' files be missing."""
    document, where, rules = parse_toml(read_text(path), path), str(path), []
    try:
        tools = document.get("tool")
        table = tools.get("model-bundler", {}) if isinstance(tools, dict) else {}
        if not isinstance(table, dict) or (isinstance(tools, dict) and "model_bundler" in tools):
            raise InvalidValueError(f"Start each budget with {TABLE}.")
        tables = validated(table, _Tool, "[tool.model-bundler]").budget
        for number, given in enumerate(tables if isinstance(tables, list) else [tables], 1):
            where = f"{path}, budget {number}"
            budget = validated(given, _BudgetTable, "a budget")
            rules.append(_rule(budget, path.parent, only, where))
    except Error as error:
        raise type(error)(f"{where}: {error}") from error
    return rules


def _rule(given: _BudgetTable, folder: Path, only: list[Path], where: str) -> Rule:
    limits = [None if x is None else Amount.parse(x) for x in (given.max_size, given.max_growth)]
    if not any(limits) and not given.ops_allowed and given.backends_allowed is None:
        raise InvalidValueError(
            "It sets no limit. Give it max-size, max-growth, ops-allowed or backends-allowed."
        )
    if not given.path:
        raise InvalidValueError("It names no model. Give it a path.")
    models, unmatched = [], []
    for pattern in [given.path] if isinstance(given.path, str) else given.path:
        try:
            found = matches(pattern, folder)
        except MissingFileError:
            if not only:
                raise
            found = []
        models += found
        if only and not any(map(os.path.isfile, found)):
            unmatched.append(f"{where} was not checked for {pattern}, which matches no file.")
    if only:
        covered = {os.path.realpath(model) for model in models}
        models = [model for model in only if os.path.realpath(model) in covered]
    against, listed = (folder / x if x else None for x in (given.against, given.ops_allowed))
    budgets = [Budget(given.part, *limits)]
    return Rule(models, budgets, against, listed, given.backends_allowed, tuple(unmatched))
