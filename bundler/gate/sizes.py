"""Holds a model to its budgets, and to the operators, backends and runtime that it needed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from bundler.gate.reasons import reason
from bundler.gate.records import Reason
from bundler.gate.versions import Version
from bundler.size.apps import check_app
from bundler.size.baselines import earlier
from bundler.size.changes import difference
from bundler.size.checking import judge
from bundler.size.config import Rule
from bundler.size.operators import read_allowed
from bundler.size.records import BudgetCheck, ModelSize, Size
from bundler.size.weighing import deflated_size, measure
from inflaters.errors import Error, InvalidValueError
from inflaters.units import format_bytes
from mobile_runtime.formats import MODEL_FORMATS
from mobile_runtime.support import is_same_file, reading

_WEIGHT_FILES = "constants/(.ptd files)"


def weigh(
    new: Version, old: Version | None, rules: Sequence[Rule], app: Path | None
) -> tuple[ModelSize, list[Reason]]:
    """A budget with no baseline of its own limits the growth over `old`, where there is one."""
    plain = replace(measure(new.path), model=new.label)
    size = _with_weights(plain, new)
    before = None
    if old:
        before = size if new.is_same_model(old) else _with_weights(measure(old.path), old)
    result, reasons = held_to(rules, plain, size, before, old.label if old else "")
    if app:
        result = replace(result, app_checks=check_app(app, size))
    reasons += _app_reasons(result)
    if old and before:
        reasons += _new_needs(before, result, app_checked=bool(app))
        reasons += _runtime_reasons(old, new, before, size)
    return result, reasons


def held_to(
    rules: Sequence[Rule], plain: Size, size: Size, before: Size | None, against: str
) -> tuple[ModelSize, list[Reason]]:
    """Check each rule by itself, so that one that cannot be checked hides no other.

    `plain` is the size without files of weights, which is what a baseline holds.
    """
    lists = [read_allowed(rule.ops_allowed) for rule in rules if rule.ops_allowed]
    backends = [rule.backends_allowed for rule in rules if rule.backends_allowed is not None]
    result, reasons = judge(size, [], before, against, lists, backends), []
    for rule in rules:
        try:
            if rule.against and is_same_file(rule.against, size.model):
                raise InvalidValueError("A budget compares it with itself. Mend its `against`.")
            if rule.against:
                baseline = earlier(rule.against, Path(size.model), any_name=False, download=True)
                own = judge(plain, rule.budgets, *baseline)
            else:
                budgets = (rule if before else rule.without_growth()).budgets
                own = judge(size, budgets, before, against)
        except Error as error:
            reasons.append(reason("budget-unchecked", str(error)))
            continue
        reasons += [_broken(check, own) for check in own.budgets if not check.ok]
        gaps = _gaps(rule, plain if rule.against else size)
        reasons += [reason("partly-checked", gap, "size") for gap in gaps]
        result = replace(
            result,
            budgets=[*result.budgets, *own.budgets],
            difference=result.difference or own.difference,
            warnings=list(dict.fromkeys([*result.warnings, *own.warnings])),
            gaps=list(dict.fromkeys([*result.gaps, *own.gaps])),
        )
    if lists and not MODEL_FORMATS[size.format].for_phones:
        message = "Full TorchScript hides some operators from ops-allowed. Gate the .ptl you ship."
        reasons.append(reason("partly-checked", message, "file"))
    for what, names in (("ops", result.missing_operators), ("backends", result.missing_backends)):
        if names:
            message = f"It needs {', '.join(names)}, which {what}-allowed lacks."
            reasons.append(reason("not-listed", message))
    return result, reasons


def _gaps(rule: Rule, size: Size) -> Iterator[str]:
    """Say what the budgets do not see. A ban on a name that is absent has simply held."""
    for budget in rule.budgets:
        bans_a_name = budget.max_size and not budget.max_size.value and ":" not in budget.part
        if not bans_a_name:
            yield from budget.gaps(size, None)
        if (
            size.external_tensors
            and (budget.max_size or budget.max_growth)
            and not budget.is_memory
        ):
            yield "A budget sees a .ptd only if a gate names the model, and it has no `against`."


def _with_weights(size: Size, version: Version) -> Size:
    if not version.weights:
        return size
    stored, download = sum(path.stat().st_size for path in version.weights), size.download or 0
    for path in version.weights:
        with reading(path) as file:
            download += deflated_size(file)
    parts = size.parts | {_WEIGHT_FILES: stored}
    return replace(
        size, total=size.total + stored, download=download, parts=parts, external_tensors=0
    )


def _broken(check: BudgetCheck, size: ModelSize) -> Reason:
    what = {"total": "The file", "download": "The download"}.get(
        check.part, f"The part {check.part}"
    )
    amount, most = format_bytes(check.bytes), format_bytes(check.limit_bytes)
    if amount == most:
        amount, most = f"{check.bytes:,} B", f"{check.limit_bytes:,} B"
    limit = f"{check.limit}, or {most}" if "%" in check.limit else most
    if check.kind == "size":
        return reason("over-budget", f"{what} is {amount}; the limit is {limit}.")
    against = f" over {size.difference.against}" if size.difference else ""
    return reason("larger", f"{what} grew by {amount}{against}; the limit is {limit}.")


def _app_reasons(size: ModelSize) -> Iterator[Reason]:
    for check in size.app_checks:
        app = f"{check.app} ({check.abi})" if check.abi else check.app
        if lacking := [*check.missing_operators, *check.missing_backends]:
            yield reason("not-listed", f"It needs {', '.join(lacking)}, which {app} lacks.")
        elif check.unknown:
            yield reason("not-listed", f"{app} does not tell whether it loads: {check.unknown}")


def _new_needs(before: Size, size: ModelSize, *, app_checked: bool) -> Iterator[Reason]:
    """Name what the model did not need before, unless a list or the app has the last word."""
    if app_checked:
        return
    old, new = (replace(side, sample_operators=[]) for side in (before, size))
    operators = difference(old, new, "").new_operators
    if operators and size.missing_operators is None:
        message = f"It now needs {', '.join(operators)}. If the app has that, set ops-allowed."
        yield reason("new-operator", message)
    backends = [name for name in size.backends if name not in before.backends]
    if backends and size.missing_backends is None:
        message = f"It now needs {', '.join(backends)}. If the app has that, set backends-allowed."
        yield reason("new-backend", message)


def _runtime_reasons(old: Version, new: Version, before: Size, size: Size) -> Iterator[Reason]:
    if old.format != new.format:
        yield reason(
            "new-runtime", f"Its format was {old.format.title}, and is {new.format.title}."
        )
        return
    then, now = before.bytecode_version, size.bytecode_version
    if then and now and now > then:
        needs = size.oldest_runtime
        message = f"Its bytecode went from version {then} to {now}, so apps need {needs} or newer."
        yield reason("new-runtime", message)
