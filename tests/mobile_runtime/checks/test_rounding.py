"""Integers get the tolerance that rounding was measured to need, and no more."""

import numpy as np
import pytest
import torch
from torch import nn

import bundler
import inflaters
from mobile_runtime.checks.in_force import tolerances_in_force
from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.checks.recording import Evidence, record_leaves
from mobile_runtime.checks.revising import with_tolerances
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.wire.leaves import Leaf
from tests.support.models import script
from tests.support.saving import manifest_of

RANDOM = np.random.default_rng(0)
WAVE = np.sin(np.arange(16000) / 9) * 9000 + RANDOM.normal(size=16000) * 500


def leaves(values):
    return [Leaf((), values.dtype.name, values)]


def recorded(values, probed=(), **options):
    evidence = Evidence(probed=[leaves(x) for x in probed])
    return record_leaves(leaves(values), CheckOptions(**options), evidence)


def passes(expectation, values):
    return judge_leaves(expectation, leaves(values)).status == "ok"


def audio(noise):
    return (WAVE + RANDOM.normal(size=WAVE.size) * noise).astype(np.int16)


def changed(values, count, to):
    values, places = values.copy(), RANDOM.choice(values.size, count, replace=False)
    values.flat[places] = to(values.flat[places])
    return values


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("noise", [0.002, 0.05, 3])
def test_audio_passes_with_other_rounding_but_not_when_it_is_wrong(noise, full):
    own = audio(0)
    expectation, notes = recorded(own, [audio(noise), audio(noise)], full=full)
    assert notes == []
    assert all(passes(expectation, audio(noise)) for _ in range(20))
    assert not passes(expectation, (own * 0.99).astype(np.int16))
    assert not passes(expectation, changed(own, 3, lambda x: x + 9000))  # clicks
    assert passes(expectation, own + 1) == (noise > 1)


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
@pytest.mark.parametrize("classes", [2, 21, 250])
def test_a_map_of_classes_may_change_in_a_few_pixels_and_never_by_a_step_everywhere(classes, dtype):
    own = RANDOM.integers(classes, size=(128, 128)).astype(dtype)

    def flipped(count):
        return changed(own, count, lambda x: x ^ 1)

    expectation, _ = recorded(own, [flipped(6), flipped(4)])
    assert passes(expectation, flipped(8))
    assert not passes(expectation, flipped(100))
    assert not passes(expectation, own + 1)


@pytest.mark.parametrize(("size", "ties"), [(1, 1), (20, 1), (400, 200)])
def test_tokens_with_too_many_ties_stay_exact_and_the_user_is_told(size, ties):
    own = RANDOM.integers(50000, size=size)
    expectation, notes = recorded(own, [changed(own, ties, lambda x: x + 1)])
    assert not passes(expectation, changed(own, 1, lambda x: x + 1))
    assert "choose a sample without near ties" in notes[0]


def test_integers_that_did_not_move_stay_exact():
    own = audio(0)
    assert not passes(recorded(own, [own, own])[0], changed(own, 1, lambda x: x + 1))


def test_a_given_tolerance_takes_the_place_of_the_measured_one():
    own, probed = audio(0), [audio(0.002)]
    assert not passes(recorded(own, probed, atol=0)[0], probed[0])
    assert passes(recorded(own, probed, atol=1e-5)[0], probed[0])  # which is meant for floats
    measured, _ = recorded(own, probed)
    assert passes(with_tolerances(measured, atol=1e-5), probed[0])
    assert passes(with_tolerances(measured, atol=3), own + 2)
    assert not passes(with_tolerances(measured, atol=0), probed[0])


def test_the_tolerance_in_force_is_the_one_that_judges():
    own = WAVE.astype(np.float32)[:20]
    expectation, _ = recorded(own, [own * np.linspace(0.99, 1.01, 20, dtype=np.float32)])
    (tolerance,) = tolerances_in_force(expectation)
    assert tolerance.check == "close"
    assert 0.01 < tolerance.relative < 0.2
    assert passes(expectation, own * np.float32(1 + tolerance.relative * 0.5))
    assert not passes(expectation, own * np.float32(1 + tolerance.relative * 1.1))
    assert tolerances_in_force(recorded(own)[0])[0].words == "within 0.01%"
    assert tolerances_in_force(recorded(own, checks=("sqnr:25",))[0])[0].words == "sqnr:25"
    assert tolerances_in_force(recorded(np.arange(3))[0])[0].words == "equal"
    first, second = tolerances_in_force(recorded(audio(0), [audio(0.002)])[0])
    assert (first.absolute, second.outliers < 0.01) == (1, True)


def test_a_changed_top_class_comes_with_its_margin():
    own = np.zeros((1, 1000), np.float32)
    own[0, [450, 678]] = 9, 8.99
    own += RANDOM.normal(size=own.shape).astype(np.float32) * (own == 0)
    now = own.copy()
    now[0, 678] = 9.02
    judgement = judge_leaves(recorded(own, checks=("top1",))[0], leaves(now))
    wanted = "output: top class changed from 450 to 678 (450 is now second, 0.02 behind)"
    assert judgement.detail == wanted
    assert "use topk:2" in judgement.remedy
    assert passes(recorded(own, checks=("topk:2",))[0], now)


@pytest.mark.parametrize(
    ("values", "options", "unwanted"),
    [
        (np.arange(9), {"atol": 1}, "--atol"),
        (np.arange(9), {"outliers": 0.1}, "--outliers"),
        (np.arange(9.0), {"checks": ("close", "top1")}, "such as top1"),
        (np.arange(9.0), {"checks": ("topk:2",)}, "topk"),
    ],
)
def test_advice_does_not_offer_what_was_given(values, options, unwanted):
    judgement = judge_leaves(recorded(values, **options)[0], leaves(values[::-1].copy()))
    assert judgement.status == "wrong output"
    assert unwanted not in judgement.remedy


class Vocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(8, 32, 7), nn.GELU(), nn.Conv1d(32, 1, 7))

    def forward(self, x):
        return (self.layers(x).tanh() * 32767).to(torch.int16)


@pytest.mark.slow
def test_a_vocoder_gets_its_measured_tolerance_and_keeps_its_self_test():
    samples = [(inflaters.randn(1, 8, 16000),)]
    model = bundler.bundle(script(Vocoder()), samples, self_test=True)
    expectation = manifest_of(model).sample(("forward", 0)).expectation
    assert tolerances_in_force(expectation)[0].words == "within 1"
    assert model.run_bundled_self_test()["forward[0]"] <= 1
    getattr(model.layers, "2").bias.data += 0.001
    assert model.run_bundled_self_test()["forward[0]"] > 1
