"""Byte counts are exact, so the targets are tests. `benchmarks/overhead.py` prints the figures."""

import pytest
import torch
from torch import nn

import bundler
import inflaters
from tests.support.models import Identity, script
from tests.support.overhead import many_samples, seven_samples
from tests.support.payloads import payload
from tests.support.saving import growth, saved, stock


def test_seven_samples(assert_sample_growth, assert_size_baseline):
    samples = seven_samples(inflaters.randn)
    assert growth(script(Identity()), samples, stock) <= 2500
    bundled = bundler.bundle(script(Identity()), samples, expect=None)
    assert_sample_growth(bundled, "3200 B")
    assert_size_baseline(bundled, "sizes.json", max_growth="1%")


def test_one_sample_of_noise():
    assert growth(script(Identity()), [(inflaters.randn(1, 3, 224, 224),)]) <= 2500


@pytest.mark.slow
def test_a_thousand_samples(assert_sample_growth):
    bundled = bundler.bundle(script(Identity()), many_samples(1000), expect=None)
    assert_sample_growth(bundled, "45 kB")


def test_tied_weights_and_views_cost_nothing_more():
    def model(tied):
        layers = nn.Sequential(nn.Linear(99, 99), nn.Linear(99, 99))
        if tied:
            layers[1].weight = layers[0].weight
            layers[1].register_buffer("wide", torch.ones(1).expand(99_999))
        return script(layers)

    for saver in (saved, stock):
        tied, untied = (growth(model(t), [(torch.ones(99),)], saver) for t in (True, False))
        assert tied <= untied + 64  # the alignment of one record
    bundled = bundler.bundle(model(True), [(torch.ones(99),)])
    first, second = bundled.children()
    assert first.weight.data_ptr() == second.weight.data_ptr()


def test_equal_tensors_are_stored_once():
    x = torch.randn(900)
    often = bundler.bundle(script(Identity()), [(x.clone(),) for _ in range(5)])
    assert payload(often) <= x.nbytes
