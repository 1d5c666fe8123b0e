"""Builds the report on one model's size."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from bundler.reports.layout import WORDS, Case, Mark, Table, View
from bundler.reports.requirements import requirement_lines
from bundler.size.records import (
    AppCheck,
    BudgetCheck,
    Difference,
    ModelSize,
    PlannedTensor,
    other_abis_notes,
)
from inflaters.units import format_bytes, format_tensor
from mobile_runtime.formats import MODEL_FORMATS
from mobile_runtime.support import counted

TOP = 10
_SHOWN_KINDS = ("over-budget", "larger", "not-listed")  # which have tables or remarks of their own


def signed(count: int) -> str:
    return f"+{format_bytes(count)}" if count > 0 else format_bytes(count)


def model_view(model: ModelSize, top: int = TOP, *, brief: bool = False) -> View:
    """Return the report.

    With `brief`, as in a gate, the table of parts starts collapsed, and facts that are neither a
    change nor a problem are left out.
    """
    tables = [_budgets(model)] if model.budgets else []
    if model.difference:
        tables.append(_changes(model, model.difference, top))
    others = [Case.of(x) for x in model.reasons if x.kind not in _SHOWN_KINDS]
    outcome, parts = model.verdict.outcome, verdict_parts([model])
    listed = {f"Warning: {case.message}" for case in others}
    remarks = [] if brief else list(_facts(model, top))
    remarks += (remark for remark in _remarks(model) if remark not in listed)
    return View(
        title=model.model,
        outcome=outcome,
        verdict=f"{WORDS[outcome]}: {', '.join(parts)}" if parts else "",
        cases=[*_cases(model), *others],
        summary={"size": Mark(_summary(model), outcome)},
        tables=[*tables, _parts(model, top, folded=brief or bool(tables))],
        remarks=[*remarks, *(case.remark for case in others)],
        records=[model],
    )


def _summary(model: ModelSize) -> str:
    text, change = format_bytes(model.total), model.difference
    if change is None:
        return text
    growth = model.total - change.old_total
    share = f"{growth / max(change.old_total, 1):+.1%}"
    return f"{text}, {signed(growth)} ({share})" if change.changes else f"{text}, no change"


def _cases(model: ModelSize) -> Iterator[Case]:
    yield Case("size", "measured", _summary(model))
    for check in model.budgets:
        actual, _, verdict = _budget_cells(check, model)
        name = f"{check.kind} of {check.part} within {check.limit}"
        yield Case(name, verdict.outcome, f"{actual}, {verdict}")
    for name, missing, remarks in (
        ("operators", model.missing_operators, _operator_remarks(model)),
        ("backends", model.missing_backends, _backend_remarks(model)),
    ):
        if missing is not None:
            yield Case(name, "failed" if missing else "passed", " ".join(remarks))
    for app in model.app_checks:
        name = f"app ({app.abi})" if app.abi else "app"
        yield Case(name, "passed" if app.ok else "failed", " ".join(_app_remarks(model, app)))


def _largest(sizes: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(sizes.items(), key=lambda item: (-item[1], item[0]))


def _member_rows(
    members: Sequence[tuple[str, int]], top: int, *, typed: bool
) -> Iterator[tuple[str, int]]:
    dtypes: collections.Counter[str] = collections.Counter()
    for name, count in members if typed else ():
        dtypes[name.rpartition(":")[2]] += count if ":" in name else 0
    yield from ((f"all {name}", n) for name, n in _largest(+dtypes) if len(+dtypes) > 1)
    shown = members[:top] if len(members) > top + 1 else members
    yield from shown
    if rest := members[len(shown) :]:
        yield f"{len(rest):,} more", sum(count for _, count in rest)


def _parts(model: ModelSize, top: int, folded: bool) -> Table:
    groups: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for name, size in model.parts.items():
        groups[name.partition("/")[0]][name] = size
    rows = []
    for group, size in _largest({name: sum(parts.values()) for name, parts in groups.items()}):
        listed = [] if group in groups[group] else _largest(groups[group])
        members = [(name.partition("/")[2], count) for name, count in listed]
        rows.append((group, size))
        for name, count in _member_rows(members, top, typed=group in ("weights", "constants")):
            rows.append((f"  {name}", count))
            if (group, name) == ("delegates", "(weights)"):
                inner = _member_rows(_largest(model.delegate_weights), top, typed=True)
                rows += [(f"    {own}", size) for own, size in inner]
    title = f"{model.model}: {MODEL_FORMATS[model.format].title}, {format_bytes(model.total)}"
    if model.download is not None:
        title += f", about {format_bytes(model.download)} to download"
    cells: list[tuple[object, ...]] = [(n, f"{b:,}", f"{b / model.total:.1%}") for n, b in rows]
    title = f"Parts of {title}" if folded else title
    return Table(title, ("part", "bytes", "share"), cells, folded, "size")


def _changes(model: ModelSize, change: Difference, top: int) -> Table:
    growth = model.total - change.old_total
    title = f"{model.model} against {change.against}: "
    download = None
    if model.download is not None and change.old_download is not None:
        download = model.download - change.old_download
    if not change.changes:
        aside = f" but for {signed(growth)} of renumbering and padding" if growth else ""
        if download:
            aside += f", {signed(download)} to download"
        return Table(f"{title}no change{aside}", (), [], area="size")
    title += f"{signed(growth)} ({growth / max(change.old_total, 1):+.1%})"
    if download is not None:
        title += f", {signed(download)} to download"
    shown, rest = change.changes[: 2 * top], change.changes[2 * top :]
    rows: list[tuple[object, ...]] = [
        (c.part, c.word, *("" if n is None else f"{n:,}" for n in (c.old, c.new)), f"{c.growth:+,}")
        for c in shown
    ]
    if rest:
        rows.append((f"{len(rest):,} more", "", "", "", f"{sum(c.growth for c in rest):+,}"))
    if change.renumbering:
        rows.append(("renumbering and padding", "", "", "", f"{change.renumbering:+,}"))
    return Table(title, ("part", "change", "old", "new", "growth"), rows, area="size")


def _budget_cells(check: BudgetCheck, model: ModelSize) -> tuple[str, str, Mark]:
    actual = signed(check.bytes) if check.kind == "growth" else format_bytes(check.bytes)
    limit = check.limit + (f" = {format_bytes(check.limit_bytes)}" if "%" in check.limit else "")
    text = "ok" if check.ok else f"over by {format_bytes(check.bytes - check.limit_bytes)}"
    return actual, limit, Mark(text, model.verdict.outcome_of(check.reason_kind))


def _budgets(model: ModelSize) -> Table:
    header = ("part", "budget", "actual", "limit", "verdict")
    rows: list[tuple[object, ...]] = [
        (c.part, c.kind, *_budget_cells(c, model)) for c in model.budgets
    ]
    return Table(f"Budgets of {model.model}", header, rows, area="size")


def _facts(model: ModelSize, top: int) -> Iterator[str]:
    yield from requirement_lines(model.format, model.bytecode_version, model.oldest_runtime)
    for method, size in model.planned_memory.items():
        if size:
            yield f"Planned memory of {method}: {format_bytes(size)}."
        yield from _plan_remarks(method, model.planned_tensors.get(method, ()))
    for place, size in _largest(model.sample_memory)[:top]:
        yield f"Arena of sample {place}: {format_bytes(size)}."
    if len(model.sample_memory) > top:
        yield f"Not listed: {counted(len(model.sample_memory) - top, 'arena')}. Raise --top."
    if model.backends:
        yield f"Backends: {', '.join(model.backends)}."


def _remarks(model: ModelSize) -> Iterator[str]:
    if model.external_tensors:
        yield f"Not counted: {counted(model.external_tensors, 'tensor')} in a missing .ptd file."
    for advice in model.advice:
        yield f"Save {format_bytes(advice.bytes)}: {advice.message}"
    if model.difference and model.difference.new_operators:
        yield f"New operators: {', '.join(model.difference.new_operators)}"
    if model.difference and model.difference.new_backends:
        yield f"New backends: {', '.join(model.difference.new_backends)}"
    yield from (f"Warning: {warning}" for warning in model.warnings)
    yield from _backend_remarks(model)
    yield from _operator_remarks(model)
    for check in model.app_checks:
        yield from _app_remarks(model, check)
    yield from other_abis_notes(model.app_checks)


def _plan_remarks(method: str, tensors: Sequence[PlannedTensor]) -> Iterator[str]:
    for tensor in tensors:
        shape = format_tensor(tensor.dtype, tensor.shape) + " at most" * tensor.dynamic
        alike = f", and {tensor.count - 1:,} like it" if tensor.count > 1 else ""
        yield f"  {format_bytes(tensor.bytes)} in {method}: {shape}, {tensor.source}{alike}."
    if tensors and tensors[0].dynamic:
        yield f"  Memory is planned for the largest shapes. Export {method} with lower bounds."


def _backend_remarks(model: ModelSize) -> Iterator[str]:
    if model.missing_backends:
        yield f"Backends that are not allowed: {', '.join(model.missing_backends)}."


def _operator_remarks(model: ModelSize) -> Iterator[str]:
    missing = model.missing_operators or []
    if own := [name for name in missing if name in model.operators]:
        yield f"The build lacks: {', '.join(own)}. Add them to it."
    if extra := [name for name in missing if name in model.sample_operators]:
        yield (
            f"The build lacks what only the samples need: {', '.join(extra)}. "
            "Add them to it, or ship the model through `model-bundler strip`."
        )


def _app_remarks(model: ModelSize, check: AppCheck) -> Iterator[str]:
    app = check.title
    if check.ok:
        yield f"{app} names every kernel and backend that the model needs."
    if check.unknown:
        yield f"Cannot tell from {app} whether the model will load: {check.unknown}."
    own = [name for name in check.missing_operators if name in model.operators]
    if needed := [*check.missing_backends, *own]:
        yield f"{app} lacks: {', '.join(needed)}. Link them into it, or export without them."
    if extra := [name for name in check.missing_operators if name not in own]:
        yield (
            f"{app} lacks what only the samples need: {', '.join(extra)}. "
            "Link them into it, or ship the model through `model-bundler strip`."
        )


def verdict_parts(models: Sequence[ModelSize]) -> list[str]:
    checks = [check.ok for model in models for check in model.budgets]
    parts = []
    if checks:
        kept = f"{counted(len(checks), 'budget')} kept"
        parts.append(kept if all(checks) else f"{checks.count(False)} of {len(checks)} over budget")
    for noun, lists in (
        ("operator", [model.missing_operators for model in models]),
        ("backend", [model.missing_backends for model in models]),
    ):
        if any(names is not None for names in lists):
            missing = {name for names in lists for name in names or ()}
            parts.append(f"{counted(len(missing), noun)} missing")
    if apps := [check for model in models for check in model.app_checks]:
        if any(check.missing_operators or check.missing_backends for check in apps):
            parts.append("the app lacks kernels or backends")
        elif any(check.unknown for check in apps):
            parts.append("the app could not be checked")
        else:
            parts.append("nothing missing from the app")
    if not parts and any(model.strict and not model.reasons for model in models):
        parts.append("no new operator, backend or runtime")
    kinds = (one.kind for model in models for one in model.reasons)
    return [*dict.fromkeys(kind for kind in kinds if kind not in _SHOWN_KINDS), *parts]
