"""Implements the size fixtures. A model is a path, or a module that is saved to be measured."""

import os
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

import bundler
from bundler.reports.sizes import model_view
from bundler.reports.terminal import as_text
from bundler.size import baselines, checking
from bundler.size.budgets import DOWNLOAD, GROWTH, SIZE, STRIPPED, TOTAL
from bundler.size.measuring import measure
from bundler.size.records import ModelSize, Size
from bundler.size.rules import Rule
from bundler.targets.table import open_target
from mobile_runtime.formats import open_model
from mobile_runtime.support import PathLike
from mobile_runtime.verdicts import Allow, Limit, parse_allowed

_REFRESH = "If that is intended, run pytest with --update-size-baselines, and commit the result."


class SizeAsserts:
    def __init__(self, request: pytest.FixtureRequest, scratch: Path) -> None:
        self._request, self._scratch = request, scratch
        self._modules = 0  # how many modules this test has compared with a baseline

    def size(
        self, model: Any, max_size: int | str, *, part: str | None = None, allow: Allow = ()
    ) -> None:
        __tracebackhide__ = True
        rule = _rule(SIZE, max_size, part, allow)
        _require(checking.judge(self._measure(model, rule), [rule]))

    def sample_growth(
        self, model: Any, max_growth: int | str, *, part: str = TOTAL, allow: Allow = ()
    ) -> None:
        __tracebackhide__ = True
        rule = _rule(GROWTH, max_growth, part, allow)
        # Both go through one saver, so that only the samples make the difference.
        suffix = _suffix(model)
        new, old = (self._saved(m, suffix, rule) for m in (model, self._bare(model)))
        named = replace(new, model=os.fspath(model)) if _is_path(model) else new
        _require(checking.judge(named, [rule], baselines.Earlier(old, "itself without samples")))

    def baseline(
        self,
        model: Any,
        baseline: PathLike,
        *,
        max_growth: int | str = 0,
        part: str | None = None,
        allow: Allow = (),
    ) -> None:
        """Compare with a baseline file. A relative path starts from the test's folder."""
        __tracebackhide__ = True
        rule = _rule(GROWTH, max_growth, part, allow)
        path = self._request.path.parent / baseline
        size, key = self._measure(model, rule), self._key(model, path)
        if self._request.config.getoption("update_size_baselines"):
            path.parent.mkdir(parents=True, exist_ok=True)
            baselines.save_baseline(path, {key: size})
            self._request.node.user_properties.append(("size baseline", f"{path} for {key}"))
            return
        old = baselines.read_baseline(path).get(key) if path.exists() else None
        if old is None:
            pytest.fail(f"{path} has no sizes for {key}. Run pytest with --update-size-baselines.")
        _require(
            checking.judge(size, [rule], baselines.Earlier(old, os.fspath(baseline))), _REFRESH
        )

    def _key(self, model: Any, baseline: Path) -> str:
        """Return the model's key in the baseline: its path or, if temporary, the test's name."""
        root = self._request.config.rootpath.resolve()
        if _is_path(model) and Path(model).resolve().is_relative_to(root):
            return baselines.key_of(Path(model), baseline)
        self._modules += 1
        test = self._request.node.nodeid.partition("::")[2]
        name = f"{baselines.key_of(self._request.path, baseline)}::{test}"
        return name if self._modules == 1 else f"{name} ({self._modules})"

    def _measure(self, model: Any, rule: Rule) -> Size:
        if _is_path(model):
            return _measured(model, rule)
        return self._saved(model, _suffix(model), rule)

    def _bare(self, model: Any) -> Any:
        """Return the model without samples. A file is edited as data, so it need not load here."""
        if not _is_path(model):
            return bundler.strip(model)
        path = self._scratch / f"bare{_suffix(model)}"
        with open_target(model) as (_, target):
            target.write(None, path)
        return path

    def _saved(self, model: Any, suffix: str, rule: Rule) -> Size:
        path = self._scratch / f"model{suffix}"
        bundler.save(model, path)
        size = _measured(path, rule)
        path.unlink()
        return replace(size, model="the model")


def _rule(metric: str, given: int | str, part: str | None, allow: Allow) -> Rule:
    limit = Limit.parse(metric, given if part is None else f"{part}={given}")
    return Rule((limit,), allowed=parse_allowed(allow))


def _measured(path: PathLike, rule: Rule) -> Size:
    """Measure a file, with the slow download and stripped sizes only if the rule needs them."""
    (limit,) = rule.limits
    download = limit.part == DOWNLOAD or (limit.metric == GROWTH and limit.part is None)
    return measure(path, download=download, stripped=limit.part == STRIPPED)


def _suffix(model: object) -> str:
    """Return the suffix to save the model with: a file's own, or else that of the phone format."""
    if isinstance(model, str | os.PathLike):
        with open_model(model) as info:
            return info.format.suffix
    with open_target(model) as (kind, _):
        return kind.phone_suffix


def _is_path(model: object) -> bool:
    return isinstance(model, str | os.PathLike)


def _require(result: ModelSize, remedy: str = "") -> None:
    __tracebackhide__ = True
    if failures := result.verdict.failures:
        headline = f"{failures[0].message} {remedy}".rstrip()
        raise AssertionError(f"{headline}\n{as_text(model_view(result))}")
