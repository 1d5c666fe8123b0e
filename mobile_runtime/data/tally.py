"""One model's running metrics against the baseline, in constant memory."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.stats.shares import Mean, PairedShares, Share
from mobile_runtime.wire.data import DataFigure, DataResult, Disagreement

LISTED = 10  # disagreements


@dataclass
class Average:
    """A mean over the examples, with the baseline's mean or the worst case beside it."""

    worse: int = 0  # 1 if higher is worse, -1 if lower is, and 0 to keep no worst case
    shown: Callable[[float], float] = float  # turns a mean into the figure
    new: Mean = field(default_factory=Mean)
    old: Mean = field(default_factory=Mean)
    worst: tuple[float, str] | None = None

    def add(self, new: Array | float, name: Callable[[int], str] = str) -> None:
        """Add values. `name` gives the name of each one's input, from its position."""
        values = np.atleast_1d(new)
        self.new.add_each(values)
        at = int((values * self.worse).argmax())
        if self.worse and (self.worst is None or (values[at] - self.worst[0]) * self.worse > 0):
            self.worst = float(values[at]), name(at)

    def figure(self) -> DataFigure:
        def shown(value: float) -> float | None:
            return result if math.isfinite(result := float(self.shown(value))) else None

        low, high = map(shown, self.new.interval() or (math.nan, math.nan))
        return DataFigure(
            value=shown(self.new.value),
            interval=None if low is None or high is None else (low, high),
            old=shown(self.old.value) if self.old.count else None,
            worst=self.worst and shown(self.worst[0]),
            worst_input=self.worst and self.worst[1],
        )


@dataclass
class Tally:
    unit: str = "example"
    count: int = 0
    agreement_of: str | None = None
    agreement: Share = field(default_factory=Share)
    accuracy: PairedShares = field(default_factory=PairedShares)
    shares: dict[str, Share] = field(default_factory=lambda: collections.defaultdict(Share))
    accuracies: dict[str, PairedShares] = field(
        default_factory=lambda: collections.defaultdict(PairedShares)
    )
    averages: dict[str, Average] = field(default_factory=dict)
    # By a kind of reason: how many inputs gave it, and what the first of them did.
    faults: dict[str, tuple[int, str]] = field(default_factory=dict)
    _furthest: list[tuple[tuple[float, float], Disagreement]] = field(default_factory=list)

    def average(
        self, name: str, worse: int = 0, shown: Callable[[float], float] = float
    ) -> Average:
        return self.averages.setdefault(name, Average(worse, shown))

    def fault(self, kind: str, detail: str) -> None:
        count, first = self.faults.get(kind, (0, detail))
        self.faults[kind] = count + 1, first

    def would_list(self, how_far: tuple[float, float]) -> bool:
        return len(self._furthest) < LISTED or how_far > self._furthest[-1][0]

    def disagree(self, how_far: tuple[float, float], found: Disagreement) -> None:
        self._furthest.append((how_far, found))
        self._furthest.sort(key=lambda entry: entry[0], reverse=True)
        del self._furthest[LISTED:]

    @np.errstate(all="ignore")
    def result(self, source: str, device: str, methods: list[str]) -> DataResult:
        figures = {name: _share(share) for name, share in self.shares.items()}
        for name, paired in self.accuracies.items():
            figures[name] = _share(paired.sides[1], paired.sides[0].value)
        figures |= {name: average.figure() for name, average in self.averages.items()}
        agrees, labelled = bool(self.agreement.count), bool(self.accuracy.count)
        old, new = self.accuracy.sides
        return DataResult(
            source=source,
            device=device,
            methods=methods,
            count=self.count,
            unit=self.unit,
            agreement_of=self.agreement_of,
            agreement=self.agreement.value if agrees else None,
            agreement_interval=self.agreement.interval() if agrees else None,
            old_accuracy=old.value if labelled else None,
            old_accuracy_interval=old.interval() if labelled else None,
            new_accuracy=new.value if labelled else None,
            new_accuracy_interval=new.interval() if labelled else None,
            accuracy_drop=self.accuracy.value if labelled else None,
            accuracy_drop_interval=self.accuracy.interval() if labelled else None,
            figures=figures,
            disagreements=[found for _, found in self._furthest],
        )


def _share(share: Share, old: float | None = None) -> DataFigure:
    return DataFigure(value=share.value, interval=share.interval(), old=old, is_share=True)
