"""The record of one check's result, which every command produces."""

from collections.abc import Iterable

from msgspec.structs import replace

from mobile_runtime.support.records import Record
from mobile_runtime.verdicts.kinds import KINDS, Area, Outcome


class Reason(Record, frozen=True, kw_only=True):
    """One problem with a model. It fails the model unless it is `allowed`."""

    kind: str
    area: Area
    outcome: Outcome
    message: str  # whole sentences that name any sample and device, but not the model
    sample: str | None = None  # such as forward['cat']
    measured: float | None = None  # in the unit of the limit; for a percentage, as a share
    limit: str | None = None  # such as "max-p90 10%"
    allowed: bool = False


def reason(
    kind: str,
    message: str,
    area: Area | None = None,
    *,
    sample: str | None = None,
    measured: float | None = None,
    limit: object = None,
) -> Reason:
    """Return a reason with its kind's outcome, and by default that kind's area."""
    return Reason(
        kind=kind,
        area=area or KINDS[kind].area,
        outcome=KINDS[kind].outcome,
        message=" ".join(message.splitlines()),
        sample=sample,
        measured=measured,
        limit=None if limit is None else str(limit),
    )


def passed(message: str, area: Area, *, limit: object = None) -> Reason:
    """Return the record of a check that passed, which a verdict does not list."""
    return Reason(kind="", area=area, outcome="passed", message=message, limit=str(limit))


def sentence(*clauses: str) -> str:
    """Join clauses as in "forward[0]: wrong output: it is off by 20%." Empty ones are left out."""
    return f"{': '.join(filter(None, clauses)).rstrip('.')}."


def about(model: str, reasons: Iterable[Reason]) -> list[Reason]:
    """Return the reasons with the model's name in front, for a verdict on several models."""
    return [replace(one, message=f"{model}: {one.message}") for one in reasons]
