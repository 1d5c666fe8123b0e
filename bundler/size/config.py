"""Reads size budgets from pyproject.toml. See docs/size.md."""

import difflib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bundler.size.rules import Rule, RuleKeys
from bundler.sources.options import validated
from bundler.sources.text import parse_toml, read_text
from bundler.support.patterns import expand, is_pattern
from inflaters.errors import Error, InvalidValueError, MissingFileError
from mobile_runtime.support import relative_path

TABLE = "[[tool.model-bundler.budget]]"
_NAME = "model-bundler"
_NEARLY = 0.88  # the likeness from which another tool's name counts as ours, mistyped
T = TypeVar("T")


class _Tool(msgspec.Struct):
    budget: list[dict[str, Any]] | dict[str, Any] = []
    gate: list[dict[str, Any]] | dict[str, Any] = []


class _BudgetTable(RuleKeys, kw_only=True):
    path: str | list[str]
    part: str | None = None
    against: str | None = None


def matches(pattern: str, folder: Path = Path()) -> list[Path]:
    literal = (folder / pattern).is_file() or not is_pattern(pattern)
    return [folder / pattern] if literal else expand(pattern, folder)


def find_config() -> Path | None:
    here = Path.cwd()
    files = (folder / "pyproject.toml" for folder in (here, *here.parents))
    return next((relative_path(file) for file in files if file.is_file()), None)


def read_tables(path: Path, kind: str, read: Callable[[dict[str, Any], str], T]) -> list[T]:
    """Call `read` on each table of this `kind` (budget or gate), with its name for messages."""
    document, where, found = parse_toml(read_text(path), path), str(path), []
    try:
        tables = getattr(validated(_our_table(document), _Tool, f"[tool.{_NAME}]"), kind)
        for number, given in enumerate(tables if isinstance(tables, list) else [tables], 1):
            where = f"{path}, {kind} {number}"
            found.append(read(given, where))
    except Error as error:
        raise type(error)(f"{where}: {error}") from error
    return found


def _our_table(document: dict[str, Any]) -> dict[str, Any]:
    """Return [tool.model-bundler]. Refuse a misspelling of it, which would disable its checks."""
    sections = {key: value for key, value in document.items() if isinstance(value, dict)}
    table = sections.get("tool", {}).get(_NAME, {})
    strays = [key for key in document if key in _Tool.__struct_fields__ or _is_nearly_ours(key)]
    strays += [
        f"{section}.{key}"
        for section in ("tool", "tools")
        for key in sections.get(section, ())
        if _is_nearly_ours(key) and ((section, key) != ("tool", _NAME) or type(table) is not dict)
    ]
    if strays:
        raise InvalidValueError(
            f"Nothing under {strays[0]} is read. Start each budget with {TABLE}, "
            f"and each gate with [[tool.{_NAME}.gate]]."
        )
    return dict(table)


def _is_nearly_ours(name: str) -> bool:
    return bool(difflib.get_close_matches(name.lower(), [_NAME], cutoff=_NEARLY))


def read_rules(path: Path, only: list[Path], *, lenient: bool = False) -> list[Rule]:
    """Read the budgets, and with `only`, keep just those models.

    With `only` or `lenient`, a path that leads to no file is put in `unmatched`, and not refused.
    """

    def read(given: dict[str, Any], where: str) -> Rule:
        table = validated(given, _BudgetTable, "a budget")
        return _rule(table, path.parent, only, where, lenient or bool(only))

    return read_tables(path, "budget", read)


def _rule(given: _BudgetTable, folder: Path, only: list[Path], where: str, lenient: bool) -> Rule:
    rule = Rule.of(given, folder)
    if not rule.checks_anything:
        raise InvalidValueError(
            "It sets no limit. Give it max-size, max-growth, ops-allowed, backends-allowed or app."
        )
    if given.part and any(limit.part for limit in rule.limits):
        raise InvalidValueError("It names a part twice. Leave out `part`, or the PART= of a limit.")
    if not given.path:
        raise InvalidValueError("It names no model. Give it a path.")
    models, unmatched = [], []
    for pattern in [given.path] if isinstance(given.path, str) else given.path:
        try:
            found = matches(pattern, folder)
        except MissingFileError:
            if not lenient:
                raise
            found = []
        if lenient and not any(map(os.path.isfile, found)):
            unmatched.append(f"{where} was not checked for {pattern}, which matches no file.")
        else:
            models += found
    if only:
        covered = {os.path.realpath(model) for model in models}
        models = [model for model in only if os.path.realpath(model) in covered]
    return replace(
        rule,
        limits=tuple(replace(limit, part=given.part or limit.part) for limit in rule.limits),
        against=folder / given.against if given.against else None,
        models=tuple(models),
        unmatched=tuple(unmatched),
    )
