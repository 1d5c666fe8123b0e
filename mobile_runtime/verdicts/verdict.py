"""The one place where reasons become a verdict and an exit status."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from inflaters.errors import CheckError
from mobile_runtime.verdicts.kinds import KINDS, Outcome, worst
from mobile_runtime.verdicts.reasons import Reason

CHECK_FAILED, BAD_INPUT = 1, 2
_EXIT_STATUSES: dict[Outcome, int] = {"error": BAD_INPUT, "failed": CHECK_FAILED}


@dataclass(frozen=True)
class Verdict:
    """Whether a model passes, which follows from its reasons and which of them are allowed."""

    reasons: list[Reason]  # those that are not allowed come first
    judged: bool = True  # False for a report that had no check or limit

    @classmethod
    def of(cls, reasons: Iterable[Reason], allowed: Collection[str] = ()) -> "Verdict":
        """Mark the reasons whose kinds are allowed, and drop the checks that passed."""
        marked = dict.fromkeys(
            replace(one, allowed=one.allowed or one.kind in allowed)
            for one in reasons
            if one.outcome != "passed"
        )
        return cls(sorted(marked, key=lambda one: one.allowed))

    @property
    def failures(self) -> list[Reason]:
        return [one for one in self.reasons if not one.allowed]

    @property
    def outcome(self) -> Outcome:
        if self.failures:  # what could not be checked fails too
            return worst(["failed", *(one.outcome for one in self.failures)])
        if any(one.outcome != "failed" for one in self.reasons):
            return "partial"
        return "passed" if self.judged else "measured"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUSES.get(self.outcome, 0)

    @property
    def ok(self) -> bool:
        return not self.exit_status

    @property
    def advice(self) -> str:
        """The hint to pass --allow, if every failure is of a kind that can be allowed."""
        kinds = dict.fromkeys(one.kind for one in self.failures)
        if not kinds or not all(KINDS[kind].allowable for kind in kinds):
            return ""
        return f"If that is intended, pass --allow {','.join(kinds)}."

    def outcome_of(self, kind: str | None) -> Outcome:
        """Return the outcome to show for a check that gave this kind of reason. None is a pass."""
        if not kind:
            return "passed"
        failures = [one for one in self.failures if one.kind == kind]
        return Verdict(failures).outcome if failures else "partial"


class VerdictError(CheckError):
    """A model failed for these reasons, so the command stopped before it finished."""

    def __init__(
        self, reasons: Sequence[Reason], message: str = "", *, advise: bool = True
    ) -> None:
        self.verdict = Verdict(list(reasons))
        said = [message] if message else [one.message for one in self.verdict.failures]
        super().__init__("\n".join(filter(None, [*said, self.verdict.advice if advise else ""])))
