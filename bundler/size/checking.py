"""Checks models' sizes against rules, for `size`, `gate` and the pytest plugin alike."""

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from bundler.size.baselines import Earlier, earlier
from bundler.size.budgets import GROWTH, STRIPPED, Budget
from bundler.size.changes import difference
from bundler.size.measuring import measure
from bundler.size.needs import need_reasons, with_needs
from bundler.size.records import BudgetCheck, ModelSize, Size, SizeReport
from bundler.size.rules import Rule
from inflaters.errors import Error, InvalidValueError
from mobile_runtime.api import model_failure
from mobile_runtime.support import is_same_file
from mobile_runtime.verdicts import Reason, Verdict, about, reason
from mobile_runtime.wire import ModelFailure

_ITSELF = "It is compared with itself. Name another baseline."


def check(
    rules: Sequence[Rule],
    *,
    download: bool,
    stripped: bool = False,
    against: Path | None = None,
    strict: bool = False,
    allowed: Collection[str] = (),
) -> SizeReport:
    """Check every model that the rules name. `against` is the baseline for rules that have none.

    If there are several models, one that cannot be read is reported as a failure and does not
    raise.
    """
    by_model: dict[Path, list[Rule]] = collections.defaultdict(list)
    for rule in rules:
        for model in dict.fromkeys(rule.models):
            by_model[model].append(rule)
    results, failures, alone = [], [], len(by_model) == 1
    for model, own in by_model.items():
        try:
            size = measure(model, download=download, stripped=stripped or limits_stripped(own))
            old = earlier(against, size, any_name=alone) if against else None
            results.append(judge(size, own, old, allowed, strict=strict))
        except Error as error:
            if alone:
                raise
            failures.append(model_failure(str(model), error))
    unmatched = [text for rule in rules for text in rule.unmatched]
    # A path that leads nowhere may be a model that is not built yet, or a typo for one of these.
    unbudgeted = any(len(own) == 1 for own in by_model.values())
    reasons = [reason("no-match", text) for text in unmatched if unbudgeted]
    return replace(report(results, failures, reasons, allowed), warnings=unmatched)


def limits_stripped(rules: Iterable[Rule]) -> bool:
    return any(limit.part == STRIPPED for rule in rules for limit in rule.limits)


def judge(
    size: Size,
    rules: Sequence[Rule],
    old: Earlier | None = None,
    allowed: Collection[str] = (),
    *,
    strict: bool = False,
) -> ModelSize:
    """Check one model against each rule. A rule that cannot be checked does not stop the others.

    With `strict`, as in a gate, the model may need no operator, backend or runtime that its
    baseline did not, unless a list or an app has it.
    """
    checks, reasons, baselines = list[BudgetCheck](), list[Reason](), [old] if old else []
    for rule in rules:
        try:
            own = earlier(rule.against, size, any_name=False) if rule.against else old
            if rule.against and rule.limits_growth and _is_itself(size, own):
                raise InvalidValueError("A budget compares it with itself. Fix its `against`.")
            baselines += [own] if own else []
            passes, found = _budgets(size, rule, own)
        except Error as error:
            passes, found = [], [reason("budget-unchecked", str(error))]
        checks += passes
        reasons += Verdict.of(found, rule.allowed).reasons
    first = next(iter(baselines), None)
    change = difference(first.size, size, first.name) if first else None
    result = ModelSize(**asdict(size), difference=change, budgets=checks, missing_operators=None)
    try:
        result = with_needs(result, rules)
    except Error as error:
        reasons.append(reason("budget-unchecked", str(error)))
    result = replace(result, strict=strict and first is not None)
    if result.has_checks:
        needs = need_reasons(result, first.size if first and strict else None)
        reasons += Verdict.of(needs, {kind for rule in rules for kind in rule.allowed}).reasons
        reasons += [reason("unreadable", size.unloadable)] if size.unloadable else []
    verdict = Verdict.of(reasons, allowed)
    gaps = [one.message for one in verdict.reasons if one.outcome == "partial"]
    itself = [_ITSELF] if any(_is_itself(size, own) for own in baselines) else []
    warnings = list(dict.fromkeys([*size.warnings, *gaps, *itself]))
    return replace(result, reasons=verdict.reasons, gaps=gaps, warnings=warnings)


def _is_itself(size: Size, old: Earlier | None) -> bool:
    return old is not None and old.path is not None and is_same_file(old.path, size.model)


def _budgets(size: Size, rule: Rule, old: Earlier | None) -> tuple[list[BudgetCheck], list[Reason]]:
    checks, reasons, before = [], list[Reason](), old.size if old else None
    for limit in rule.limits:
        budget = Budget(limit)
        checks.append(budget.check(size, before))
        reasons += _over(checks[-1], budget, old.name if old else "")
        gaps = budget.gaps(size, before)
        reasons += (reason("partly-checked", gap, "size") for gap in gaps)
        if limit.metric == GROWTH and _is_itself(size, old):
            reasons.append(reason("no-reference", _ITSELF))
    return checks, reasons


def _over(check: BudgetCheck, budget: Budget, baseline: str) -> Iterator[Reason]:
    if check.reason_kind:
        message = check.complaint(baseline)
        yield reason(check.reason_kind, message, measured=check.bytes, limit=budget.limit)


def report(
    models: list[ModelSize],
    failures: Sequence[ModelFailure] = (),
    reasons: Iterable[Reason] = (),
    allowed: Collection[str] = (),
) -> SizeReport:
    """Combine the models' results. `reasons` are those that are about no single model."""
    parts: collections.Counter[str] = collections.Counter()
    for model in models:
        parts.update(model.parts)
    own = [one for model in models for one in about(model.model, model.reasons)]
    verdict = Verdict.of([*own, *reasons, *(failure.reason for failure in failures)], allowed)
    return SizeReport(
        ok=verdict.ok,
        reasons=verdict.reasons,
        total=sum(model.total for model in models),
        parts=dict(parts),
        models=models,
        failures=list(failures),
    )
