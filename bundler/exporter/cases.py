"""The inputs on which an export must give the eager model's answers, and the verdict on them."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from inflaters.errors import InvalidValueError
from mobile_runtime.checks import Evidence, compare_leaves
from mobile_runtime.data import DataSet, Example, Scorer, check_measurable, checks_of
from mobile_runtime.manifest import CheckOptions
from mobile_runtime.verdicts import Limit, Verdict
from mobile_runtime.wire import Leaf


@dataclass(frozen=True)
class Case:
    """The arguments of one call, with the eager model's answer."""

    place: str
    method: str
    arguments: list[Any]
    answer: list[Leaf]
    options: CheckOptions
    example: Example | None = None  # if it is from the data set

    def score(self, leaves: Sequence[Leaf], arithmetic: Sequence[str] = ()) -> tuple[float, str]:
        """Return the error as a multiple of what the check allows, and the error in words."""
        try:
            found = compare_leaves(self.answer, leaves, self.options, Evidence(arithmetic))
        except InvalidValueError as error:
            raise InvalidValueError(f"Sample {self.place}: {error}") from error
        judgement = found.judgement
        score = judgement.metrics.get("score", 0)
        score = 0 if score == 1 else score  # a top class that is kept has no room to spare
        said = judgement.detail or "the output only just passes"
        return score if judgement.passes or score > 1 else math.inf, f"on {self.place}, {said}"


Run = Callable[[Case], Sequence[Leaf]]


@dataclass(frozen=True)
class Failure:
    detail: str
    case: Case | None = None  # None for a limit over the data set


@dataclass
class Cases:
    """One method's samples and data set examples. The examples are kept on disk, in `folder`."""

    samples: list[Case]
    folder: Path
    limits: Sequence[Limit] = ()
    allowed: frozenset[str] = frozenset()
    data: DataSet = field(default_factory=lambda: DataSet("", ()))
    count: int = 0  # of the data set's examples

    def add_example(self, case: Case) -> None:
        self.folder.mkdir(exist_ok=True)
        (self.folder / str(self.count)).write_bytes(pickle.dumps(case))
        self.count += 1

    def examples(self, most: int | None = None) -> Iterator[Case]:
        """Yield all, or `most` that are spread evenly, as a data set is often sorted by class."""
        wanted = min(most or self.count, self.count)
        for number in range(wanted):
            yield pickle.loads((self.folder / str(number * self.count // wanted)).read_bytes())

    def strict(self) -> Iterator[Case]:
        """Yield the cases that must each pass. With a limit on the data set, only the samples."""
        return itertools.chain(self.samples, () if self.limits else self.examples())

    def failure(self, run: Run, *, samples: bool = True) -> Failure | None:
        """Return the worst case if it fails, or else what the limits say against the model."""
        cases = itertools.islice(self.strict(), 0 if samples else len(self.samples), None)
        return worst_of(cases, run) or self.broken_limit(run)

    def broken_limit(self, run: Run) -> Failure | None:
        if not (self.limits and self.count):
            return None
        scorer = Scorer(replace(self.data, items=()), {})
        for case in self.examples():
            example = cast(Example, case.example)
            scorer.add(example, case.answer, run(case))
            check_measurable(self.limits, scorer.tally, labelled=bool(example.labels))
        found = list(checks_of(scorer.finished(), self.limits, each_must_pass=False))
        failures = Verdict.of(found, self.allowed).failures
        return Failure(" ".join(x.message for x in failures).rstrip(".")) if failures else None


def worst_of(cases: Iterator[Case] | Sequence[Case], run: Run, most: float = 1) -> Failure | None:
    """Return the case with the highest score, if that is above `most`."""
    scored = ((*case.score(run(case)), case) for case in cases)
    worst = max(scored, key=lambda x: x[0], default=None)
    return Failure(*worst[1:]) if worst and worst[0] > most else None
