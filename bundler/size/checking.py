"""Measures models, and checks them against their budgets and lists of allowed operators."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from bundler.size.apps import check_app
from bundler.size.baselines import earlier
from bundler.size.budgets import Budget
from bundler.size.changes import difference
from bundler.size.config import Rule
from bundler.size.operators import Allows, read_allowed
from bundler.size.records import ModelSize, Size, SizeReport, Snapshot
from bundler.size.weighing import measure
from inflaters.errors import Error, InvalidValueError
from mobile_runtime.formats import MODEL_FORMATS
from mobile_runtime.support import is_same_file
from mobile_runtime.wire import ModelFailure


def check(
    rules: Sequence[Rule], *, download: bool, against: Path | None = None, app: Path | None = None
) -> SizeReport:
    """Check every model that the rules name. `against` overrides the rules' own baselines.

    Among several models, one that cannot be checked is a failure in the report, and no error.
    """
    by_model: dict[Path, list[Rule]] = collections.defaultdict(list)
    for rule in rules:
        for model in dict.fromkeys(rule.models):
            by_model[model].append(rule)
    results, failures, alone = [], [], len(by_model) == 1
    for model, own in by_model.items():
        try:
            results.append(_check_model(model, own, download, against, app, alone=alone))
        except Error as error:
            if alone:
                raise
            failures.append(ModelFailure(model=str(model), message=str(error)))
    whole, unmatched = report(results), [text for rule in rules for text in rule.unmatched]
    return replace(whole, ok=whole.ok and not failures, warnings=unmatched, failures=failures)


def _check_model(
    model: Path,
    rules: Sequence[Rule],
    download: bool,
    against: Path | None,
    app: Path | None,
    *,
    alone: bool,
) -> ModelSize:
    olds = {against} if against else {rule.against for rule in rules if rule.against}
    if len(olds) > 1:
        names = " and ".join(sorted(map(str, olds)))
        raise InvalidValueError(f"{model} has budgets against both {names}. Choose one.")
    allowed = [read_allowed(rule.ops_allowed) for rule in rules if rule.ops_allowed]
    size, base = measure(model, download=download), next(iter(olds), None)
    old, old_name = None, ""
    if base:
        any_name = against is not None and alone
        old, old_name = earlier(base, model, any_name=any_name, download=download)
    budgets = [budget for rule in rules for budget in rule.budgets]
    backends = [rule.backends_allowed for rule in rules if rule.backends_allowed is not None]
    result = judge(size, budgets, old, old_name, allowed, backends)
    gaps = ["It is compared with itself."] if base and is_same_file(base, model) else []
    if size.external_tensors and any(
        (x.max_size or x.max_growth) and not x.is_memory for x in budgets
    ):
        gaps.append("No budget sees the weights in its .ptd. `model-bundler gate` counts them.")
    result = replace(result, warnings=[*result.warnings, *gaps], gaps=[*result.gaps, *gaps])
    return replace(result, app_checks=check_app(app, size)) if app else result


def judge(
    size: Size,
    budgets: Sequence[Budget],
    old: Snapshot | None = None,
    against: str = "",
    allowed: Sequence[Allows] = (),
    backends: Sequence[list[str]] = (),
) -> ModelSize:
    change = None if old is None else difference(old, size, against)
    # The lite interpreter looks up the operators of every method as it loads, the samples' too.
    needed = [*size.operators, *size.sample_operators]
    missing = [name for name in needed if not all(allows(name, size.format) for allows in allowed)]
    unlisted = [name for name in size.backends if not all(name in names for names in backends)]
    gaps = [gap for budget in budgets for gap in budget.gaps(size, old)]
    if allowed:
        gaps += _unseen_by_list(size, backends_checked=bool(backends))
    return ModelSize(
        **asdict(replace(size, warnings=[*size.warnings, *dict.fromkeys(gaps)])),
        gaps=list(dict.fromkeys(gaps)),
        difference=change,
        budgets=[verdict for budget in budgets for verdict in budget.check(size, old, change)],
        missing_operators=missing if allowed else None,
        missing_backends=unlisted if backends else None,
    )


def _unseen_by_list(size: Size, *, backends_checked: bool) -> Iterator[str]:
    if not MODEL_FORMATS[size.format].for_phones:
        yield "Full TorchScript hides overloads and some operators. Check the .ptl that you ship."
    if size.backends and not backends_checked:
        yield (
            "A list of operators does not cover backends. "
            f"Check them with --backends-allowed {','.join(size.backends)}."
        )


def report(models: list[ModelSize]) -> SizeReport:
    parts: collections.Counter[str] = collections.Counter()
    for model in models:
        parts.update(model.parts)
    total, ok = sum(model.total for model in models), all(model.ok for model in models)
    return SizeReport(ok=ok, total=total, parts=dict(parts), models=models)
