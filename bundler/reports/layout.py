"""`View`: a report's content, independent of the format that it is written in."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bundler.diagnosis.records import Diagnosis
from bundler.size.records import ModelSize
from mobile_runtime.verdicts import OUTCOMES, Area, Outcome, Reason, Verdict
from mobile_runtime.wire import Benchmark, Comparison, Verification

ModelRecord = Verification | Benchmark | Comparison | ModelSize | Diagnosis

AREAS: tuple[Area, ...] = ("answers", "size", "speed")  # that have a summary and tables
FAILING: tuple[Outcome, ...] = ("error", "failed")
WORDS: dict[Outcome, str] = {
    "error": "FAILED",
    "failed": "FAILED",
    "partial": "PARTLY CHECKED",
    "passed": "OK",
    "measured": "MEASURED",
}
_TEXT_COLUMNS = {
    *AREAS,
    *("model", "state", "result", "method", "sample", "check", "verdict"),
    *("operator", "part", "change", "budget", "gate", "reason", "why"),
    *("figure", "input", "worst input", "baseline says", "model says", "label"),
    *("layer", "dtype", "likely cause", "side", "mistake"),
}


@dataclass(frozen=True)
class Mark:
    """A table cell with an outcome, for formats that show colours or icons."""

    text: str
    outcome: Outcome

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Case:
    """One thing that was checked. Its name stays the same from run to run."""

    name: str
    outcome: Outcome
    message: str = ""
    kind: str = ""  # what went wrong, where that tells more than the name

    @property
    def label(self) -> str:
        return self.kind or self.name

    @classmethod
    def of(cls, reason: Reason) -> "Case":
        if reason.allowed:
            return cls(reason.area, "partial", reason.message, f"{reason.kind} (allowed)")
        return cls(reason.area, Verdict([reason]).outcome, reason.message, reason.kind)

    @property
    def remark(self) -> str:
        return f"{'Failed' if self.outcome in FAILING else 'Warning'}: {self.label}: {self.message}"


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[object, ...]]
    folded: bool = False  # where the format can, it shows only the title at first
    area: Area = "speed"

    @property
    def numeric(self) -> list[bool]:
        return [name not in _TEXT_COLUMNS for name in self.header]


@dataclass(frozen=True, kw_only=True)
class View:
    """The report on one model, or with `sections` on several."""

    title: str = ""  # for one model, its path
    path: str = ""  # where the title is more than that
    against: str | None = None  # the model that it is compared with
    outcome: Outcome = "measured"
    verdict: str = ""  # empty if nothing was judged
    advice: str = ""  # how to accept a failure
    headline: str = ""
    cases: list[Case] = field(default_factory=list)
    summary: dict[Area, Mark] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    records: list[ModelRecord] = field(default_factory=list)  # for charts and exact figures
    sections: list["View"] = field(default_factory=list)
    choice: list[Comparison] = field(default_factory=list)  # the models that one table ranks
    show_inputs: bool = False  # whether a page may hold images that are not in the models
    state: str = ""  # how a gated model stands to its baseline
    essential: list[Table] | None = None  # if given, the only tables that the terminal shows

    @property
    def subject(self) -> str:
        return f"{self.title} against {self.against}" if self.against else self.title

    @property
    def lead(self) -> str:
        """Return the line that a page opens with."""
        facts = "; ".join(map(str, self.summary.values()))
        return self.verdict or self.headline or f"{self.title}: {facts}"

    @property
    def models(self) -> list["View"]:
        """Return the view of each model, and this one if it has cases itself, the worst first."""
        own = [self] if self.cases or not self.sections else []
        return _ranked([*own, *self.sections])

    @property
    def ranked_sections(self) -> list["View"]:
        return _ranked(self.sections)

    @property
    def other_remarks(self) -> list[str]:
        """Return the remarks that a list of failures and warnings would not repeat."""
        listed = {case.message for case in self.cases_that(*FAILING, "partial")}
        listed |= {case.remark for case in self.cases}
        return [text for text in self.remarks if listed.isdisjoint({text, text.partition(": ")[2]})]

    def cases_that(self, *outcomes: Outcome) -> list[Case]:
        return [case for case in self.cases if case.outcome in outcomes]


def _ranked(views: Iterable[View]) -> list[View]:
    return sorted(views, key=lambda view: OUTCOMES.index(view.outcome))


def leading_tables(view: View) -> list[Table]:
    """Return the tables that open a report on several models: the view's own, or the overview."""
    return view.tables or [overview(view.sections)]


def overview(sections: Sequence[View]) -> Table:
    """Return a row for each model, the worst first."""
    areas = [area for area in AREAS if any(area in view.summary for view in sections)]
    gated = any(view.state for view in sections)

    def cells(view: View) -> tuple[object, ...]:
        result = Mark(WORDS[view.outcome].lower(), view.outcome)
        marks = [view.summary.get(area, "-") for area in areas]
        kinds = ", ".join(dict.fromkeys(case.kind for case in view.cases if case.kind))
        return (
            (view.title, result, view.state, *marks, kinds)
            if gated
            else (view.title, result, *marks)
        )

    header = ("model", "result", "state", *areas, "why") if gated else ("model", "result", *areas)
    return Table("Models", header, list(map(cells, _ranked(sections))))


def tally(sections: Sequence[View]) -> str:
    """Count the models by outcome, as in "1 failed, 4 ok"."""
    counts = collections.Counter(WORDS[view.outcome].lower() for view in _ranked(sections))
    return ", ".join(f"{count:,} {word}" for word, count in counts.items())
