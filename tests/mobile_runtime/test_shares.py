"""Intervals over a data set cover the truth as often as they say."""

import numpy as np
import pytest
from scipy import stats

from mobile_runtime.stats.shares import Mean, PairedShares, Share


def share_of(hits, count):
    share = Share()
    share.add_each(np.arange(count) < hits)
    return share


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (4, 4), (81, 263), (970, 1000)])
def test_a_share_of_examples_has_wilsons_interval(hits, count):
    wanted = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert share_of(hits, count).interval() == pytest.approx(tuple(wanted), abs=1e-9)


def test_the_pixels_of_an_image_do_not_count_as_examples():
    pixels = Share()
    for image in range(50):
        pixels.add(10_000 if image < 45 else 0, 10_000)
    assert pixels.interval() == pytest.approx(share_of(45, 50).interval())


@pytest.mark.parametrize("count", [100, 1000])
@pytest.mark.parametrize(("lost", "gained"), [(0.02, 0.01), (0.2, 0.05), (0.005, 0.005)])
def test_the_interval_of_a_drop_covers_it(count, lost, gained):
    draws = np.random.default_rng(0).multinomial(
        count, [0.7, lost, gained, 0.3 - lost - gained], 400
    )
    intervals = np.array([PairedShares(*map(int, row)).interval() for row in draws])
    covered = (intervals[:, 0] <= lost - gained) & (lost - gained <= intervals[:, 1])
    assert covered.mean() > 0.93
    assert (
        np.ptp(intervals, axis=1).mean() < 2.2 * 1.96 * ((lost + gained + 4 / count) / count) ** 0.5
    )


def test_a_drop_is_paired():
    """Models that are wrong on the same examples are close, however often they are wrong."""
    low, high = PairedShares(both=500, neither=500).interval()
    assert -low == pytest.approx(high) == pytest.approx(share_of(0, 1000).interval()[1])


def test_a_mean_in_pieces_has_students_interval():
    values, mean = np.random.default_rng(1).normal(1e6, 1, 40), Mean()
    for piece in np.split(values, [1, 2, 30]):
        mean.add_each(piece)
    wanted = stats.t.interval(0.95, 39, values.mean(), stats.sem(values))
    assert mean.interval() == pytest.approx(wanted, abs=1e-4)
