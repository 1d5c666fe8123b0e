"""The kinds of reason for which a model fails. docs/lookup.md explains each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.support.wording import choices

# The worst comes first. "error" gave no result, "failed" was checked and is wrong, "partial" could
# not be checked in full, and "measured" had no check or limit.
Outcome = Literal["error", "failed", "partial", "passed", "measured"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
Area = Literal["file", "answers", "size", "speed"]
Allow = str | Iterable[str]  # kinds, as users give them


@dataclass(frozen=True)
class Kind:
    area: Area
    outcome: Outcome
    allowable: bool = True


KINDS = {
    "new": Kind("file", "failed"),
    "deleted": Kind("file", "failed"),
    "method-removed": Kind("file", "failed"),
    "method-changed": Kind("file", "failed"),
    "extra-file-changed": Kind("file", "failed"),
    "new-operator": Kind("file", "failed"),
    "new-backend": Kind("file", "failed"),
    "new-runtime": Kind("file", "failed"),
    "changed-weights": Kind("file", "failed"),
    "no-reference": Kind("file", "partial"),
    "no-match": Kind("file", "error"),
    "not-listed": Kind("file", "failed", allowable=False),
    "unreadable": Kind("file", "error", allowable=False),
    "changed-answers": Kind("answers", "failed"),
    "sample-removed": Kind("answers", "failed"),
    "sample-changed": Kind("answers", "failed"),
    "check-changed": Kind("answers", "failed"),
    "low-agreement": Kind("answers", "failed"),
    "lower-accuracy": Kind("answers", "failed"),
    "suspect-layer": Kind("answers", "failed"),
    "wrong-preprocessing": Kind("answers", "failed"),
    "nan-output": Kind("answers", "failed"),
    "training-mode": Kind("answers", "failed"),
    "no-samples": Kind("answers", "partial"),
    "partly-checked": Kind("answers", "partial"),
    "not-compared": Kind("answers", "partial"),
    "incomparable": Kind("answers", "partial"),
    "unsupported": Kind("answers", "partial"),
    "device-failed": Kind("answers", "error"),
    "wrong-answers": Kind("answers", "failed", allowable=False),
    "not-run": Kind("answers", "error", allowable=False),
    "larger": Kind("size", "failed"),
    "over-budget": Kind("size", "failed", allowable=False),
    "budget-unchecked": Kind("size", "error", allowable=False),
    "slower": Kind("speed", "failed"),
    "inconclusive": Kind("speed", "partial"),
    "not-timed": Kind("speed", "partial"),
    "over-limit": Kind("speed", "failed", allowable=False),
}
NOT_STRICT = frozenset({"partly-checked", "not-compared", "inconclusive"})  # as in --no-strict


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=OUTCOMES.index, default="measured")


def parse_allowed(given: Allow | None) -> frozenset[str]:
    """Parse the kinds in --allow or `allow=`. Commas separate them; spaces may replace hyphens."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    words = list(given or ()) if several or given is None else [given]
    if not all(isinstance(word, str) for word in words):
        raise InvalidTypeError(f'allow takes kinds, such as ["partly-checked"], not {given!r}.')
    kinds = ["-".join(x.split()) for word in words for x in str(word).split(",") if x.strip()]
    allowable = [name for name, kind in KINDS.items() if kind.allowable]
    for name in kinds:
        if name not in KINDS:
            raise InvalidValueError(f"There is no {name!r} to allow. {choices(name, allowable)}")
        if name not in allowable:
            raise InvalidValueError(f"{name} cannot be allowed. Fix the model, or the limit.")
    return frozenset(kinds)
