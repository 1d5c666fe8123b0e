"""Checks the operators, backends and runtime that a model needs against what the app has."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bundler.size.apps import check_app
from bundler.size.changes import difference
from bundler.size.operators import read_allowed
from bundler.size.records import ModelSize, Snapshot
from bundler.size.rules import Rule
from mobile_runtime.formats import MODEL_FORMATS
from mobile_runtime.verdicts import Reason, reason


def with_needs(size: ModelSize, rules: Sequence[Rule]) -> ModelSize:
    """Return `size` with the operators and backends that the rules' lists and apps lack."""
    lists = [read_allowed(rule.ops_allowed) for rule in rules if rule.ops_allowed]
    backends = [rule.backends_allowed for rule in rules if rule.backends_allowed is not None]
    apps = dict.fromkeys(rule.app for rule in rules if rule.app)
    # The lite interpreter looks up the operators of every method as it loads, the samples' too.
    needed = [*size.operators, *size.sample_operators]
    missing = [name for name in needed if not all(allows(name, size.format) for allows in lists)]
    unlisted = [name for name in size.backends if not all(name in names for names in backends)]
    return replace(
        size,
        missing_operators=missing if lists else None,
        missing_backends=unlisted if backends else None,
        app_checks=[check for app in apps for check in check_app(app, size)],
    )


def need_reasons(size: ModelSize, old: Snapshot | None) -> Iterator[Reason]:
    """Yield a reason for each thing that the model needs and the app may lack.

    Without an operator list or an app, the app is assumed to have only what the baseline needed.
    """
    for what, names in (("ops", size.missing_operators), ("backends", size.missing_backends)):
        if names:
            yield reason("not-listed", f"It needs {', '.join(names)}, which {what}-allowed lacks.")
    for check in size.app_checks:
        if lacking := [*check.missing_operators, *check.missing_backends]:
            yield reason("not-listed", f"It needs {', '.join(lacking)}, which {check.title} lacks.")
        elif check.unknown:
            message = f"Cannot tell from {check.title} whether it loads: {check.unknown}."
            yield reason("not-listed", message)
    if size.missing_operators is not None:
        yield from (reason("partly-checked", x, "file") for x in _unseen_by_list(size, old))
    if old:
        yield from _new_runtime(old, size)
        yield from () if size.app_checks else _new_needs(old, size)


def _unseen_by_list(size: ModelSize, old: Snapshot | None) -> Iterator[str]:
    if not MODEL_FORMATS[size.format].for_phones:
        yield "Full TorchScript hides overloads and some operators. Check the .ptl that you ship."
    if size.backends and size.missing_backends is None and not size.app_checks and not old:
        yield (
            "A list of operators does not cover backends. If the app has them, "
            f"set backends-allowed, as in --backends-allowed {','.join(size.backends)}."
        )


def _new_needs(old: Snapshot, size: ModelSize) -> Iterator[Reason]:
    change = difference(replace(old, sample_operators=[]), replace(size, sample_operators=[]), "")
    always = MODEL_FORMATS[size.format].in_every_release
    operators = [name for name in change.new_operators if not always(name)]
    for kind, names, listed, key in (
        ("new-operator", operators, size.missing_operators, "ops-allowed"),
        ("new-backend", change.new_backends, size.missing_backends, "backends-allowed"),
    ):
        if names and listed is None:
            yield reason(kind, f"It now needs {', '.join(names)}. If the app has that, set {key}.")


def _new_runtime(old: Snapshot, size: ModelSize) -> Iterator[Reason]:
    then, now = old.bytecode_version, size.bytecode_version
    if old.format in MODEL_FORMATS and old.format != size.format:
        titles = (MODEL_FORMATS[side.format].title for side in (old, size))
        yield reason("new-runtime", "Its format was {}, and is {}.".format(*titles))
    elif then and now and now > then:
        needs = size.oldest_runtime
        message = f"Its bytecode went from version {then} to {now}, so apps need {needs} or newer."
        yield reason("new-runtime", message)
