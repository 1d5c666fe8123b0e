"""Running shares and means over a data set, each with a 95% interval. They store only sums."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from statistics import NormalDist

import numpy as np

from inflaters.dtypes import Array
from mobile_runtime.stats.intervals import ALPHA, t_quantile

Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_HALVINGS = 50


@dataclass
class Share:
    """A proportion, such as agreement. One example may count many items, such as pixels."""

    count: float = 0  # of the examples that have any
    hits: float = 0
    total: float = 0
    hits_squared: float = 0
    products: float = 0
    total_squared: float = 0

    def add(self, hits: int, total: int) -> None:
        """Add one example."""
        self._add(total > 0, hits, total, hits**2, hits * total, total**2)

    def add_each(self, hits: Array) -> None:
        """Add an example for each boolean."""
        true = int(hits.sum())
        self._add(hits.size, true, hits.size, true, true, hits.size)

    def _add(self, *amounts: float) -> None:
        for name, amount in zip(vars(self), amounts, strict=True):
            vars(self)[name] += amount

    @property
    def value(self) -> float:
        return self.hits / self.total

    def interval(self, times: float = 1) -> Interval:
        """Return Wilson's interval, for `times` as many examples of the same kind.

        The pixels of one image are not independent, so the variance is that between examples.
        """
        share, room = self.value, _Z**2 / (self.count * times)
        squares = self.hits_squared - 2 * share * self.products + share**2 * self.total_squared
        variance = max(squares, 0) / self.total**2 / times
        centre, reach = share + room / 2, math.sqrt(_Z**2 * variance + room**2 / 4)
        return max((centre - reach) / (1 + room), 0), min((centre + reach) / (1 + room), 1)


@dataclass
class PairedShares:
    """Counts the examples that both models get right, only one does, or neither does."""

    both: int = 0
    only_old: int = 0
    only_new: int = 0
    neither: int = 0

    def add_each(self, old: Array, new: Array) -> None:
        self.both += int((old & new).sum())
        self.only_old += int((old & ~new).sum())
        self.only_new += int((~old & new).sum())
        self.neither += int((~old & ~new).sum())

    @property
    def count(self) -> int:
        return sum(astuple(self))

    @property
    def sides(self) -> tuple[Share, Share]:
        """Each model's accuracy by itself."""
        old, new = (self.both + own for own in (self.only_old, self.only_new))
        count = self.count
        return Share(count, old, count, old, old, count), Share(count, new, count, new, new, count)

    @property
    def value(self) -> float:
        """The old model's accuracy less the new one's."""
        return (self.only_old - self.only_new) / self.count

    def interval(self, times: float = 1) -> Interval:
        """Return Tango's score interval, for `times` as many examples of the same kind."""
        lost, gained, count = (x * times for x in (self.only_old, self.only_new, self.count))

        def fits(drop: float) -> bool:
            # The likeliest share of examples that only the new model gets, given that drop.
            linear = (2 * count - lost + gained) * drop - lost - gained
            root = math.sqrt(max(linear**2 + 8 * count * gained * drop * (1 - drop), 0))
            variance = count * ((root - linear) / (2 * count) + drop * (1 - drop))
            return (lost - gained - count * drop) ** 2 <= _Z**2 * variance

        return edge(fits, self.value, -1), edge(fits, self.value, 1)


@dataclass
class Mean:
    count: int = 0
    value: float = 0.0
    squares: float = 0.0  # of the distances from the mean

    def add_each(self, values: Array) -> None:
        own, count = float(np.mean(values)), self.count + values.size
        step = own - self.value
        self.squares += float(np.square(values - own).sum())
        self.squares += step**2 * self.count * values.size / count
        self.value, self.count = self.value + step * values.size / count, count

    def interval(self) -> Interval | None:
        if self.count < 2:
            return None
        error = math.sqrt(self.squares / (self.count - 1) / self.count)
        reach = t_quantile(1 - ALPHA / 2, self.count - 1) * error
        return self.value - reach, self.value + reach


def edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """Bisect for the last value from `inside` towards `outside` at which `holds` is true."""
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
