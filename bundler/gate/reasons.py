"""The kinds of reason for which a model is stopped, and which of them `allow` takes."""

from collections.abc import Iterable

from bundler.gate.records import Area, Reason
from inflaters.errors import InvalidValueError
from mobile_runtime.support import choices

_ALLOWABLE: dict[str, Area] = {
    "new": "file",
    "deleted": "file",
    "no-reference": "file",
    "method-removed": "file",
    "method-changed": "file",
    "new-operator": "file",
    "new-backend": "file",
    "new-runtime": "file",
    "changed-answers": "answers",
    "sample-removed": "answers",
    "sample-changed": "answers",
    "check-changed": "answers",
    "no-samples": "answers",
    "partly-checked": "answers",
    "not-compared": "answers",
    "incomparable": "answers",
    "unsupported": "answers",
    "device-failed": "answers",
    "larger": "size",
    "slower": "speed",
    "inconclusive": "speed",
    "not-timed": "speed",
}
_FINAL: dict[str, Area] = {
    "no-match": "file",
    "unreadable": "file",
    "not-listed": "file",
    "wrong-answers": "answers",
    "not-run": "answers",
    "over-budget": "size",
    "budget-unchecked": "size",
    "over-limit": "speed",
}
AREAS = _ALLOWABLE | _FINAL


def reason(kind: str, message: str, area: Area | None = None) -> Reason:
    return Reason(kind=kind, area=area or AREAS[kind], message=" ".join(message.splitlines()))


def parse_allowed(words: Iterable[str]) -> frozenset[str]:
    """Accept kinds as reports print them, or with spaces for hyphens, and with commas between."""
    kinds = ["-".join(x.split()) for word in words for x in word.split(",") if x.strip()]
    for kind in kinds:
        if kind in _FINAL:
            raise InvalidValueError(f"{kind} cannot be allowed. Mend the model, or the config.")
        if kind not in _ALLOWABLE:
            raise InvalidValueError(f"There is no {kind!r} to allow. {choices(kind, _ALLOWABLE)}")
    return frozenset(kinds)
