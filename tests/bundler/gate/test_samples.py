"""A change cannot choose the samples, or the checks, that it is held to."""

from pathlib import Path

import pytest
import torch

import bundler
import inflaters
from bundler.gate.samples import sample_reasons
from bundler.gate.versions import Version
from tests.support.commands import run
from tests.support.gates import SAMPLES, Scorer, save
from tests.support.models import defined, script

NOISE, ONES = SAMPLES.values()


def kinds(old="old.ptl", new="new.ptl"):
    versions = (Version.read(Path(name), name, None) for name in (old, new))
    return [reason.kind for reason in sample_reasons(*versions)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"samples": {"b": ONES, "new": inflaters.zeros(1, 64), "a": NOISE}}, []),
        ({"samples": {"noise": NOISE}}, ["sample-removed"]),
        ({"samples": {"noise": NOISE, "ones": NOISE}}, ["sample-changed"]),
        ({"samples": {"noise": NOISE, "ones": inflaters.ones(64)}}, ["sample-changed"]),
        ({"samples": {}}, ["sample-removed"] * 2),
        ({"rtol": 0.5}, ["check-changed"] * 2),
        ({"check": "top1"}, ["check-changed"] * 2),
        ({"expect": None}, ["check-changed"] * 2),
    ],
)
def test_samples_may_be_added_renamed_and_reordered_and_no_more(options, expected, put):
    put("old.ptl")
    save("new.ptl", **options)
    assert kinds() == expected


def test_a_tolerance_may_be_tightened_and_not_loosened():
    save("old.ptl", samples={"noise": NOISE}, rtol=0.01)
    run("add", "old.ptl", "--from", "old.ptl", "--rtol", "0.1", "-o", "new.ptl")
    assert kinds() == ["check-changed"]
    assert kinds("new.ptl", "old.ptl") == []


def test_a_scenario_that_loses_a_call_has_changed():
    calls = [bundler.Call("forward", (NOISE,)), bundler.Call("forward", (bundler.Result(0),))]
    for name, count in (("old.ptl", 2), ("new.ptl", 1)):
        scenario = bundler.Scenario(calls[:count], name="twice")
        bundler.save(bundler.bundle(script(Scorer()), [], scenarios=[scenario]), name)
    assert kinds() == ["sample-changed"]
    assert kinds("old.ptl", "old.ptl") == []


@pytest.mark.slow
def test_a_generation_may_grow_longer_and_not_shorter():
    model = defined("def forward(self, ids):\n  return ids.unsqueeze(2) * torch.arange(9.0)\n")
    for name, count in (("old.ptl", 4), ("new.ptl", 2)):
        generation = bundler.Generation([1, 2], tokens=count, name="hello")
        bundler.save(bundler.bundle(model, [], scenarios=[generation]), name)
    assert kinds() == ["sample-changed"]
    assert kinds("new.ptl", "old.ptl") == []


def test_samples_that_torch_bundled_are_counted():
    from torch.utils.bundled_inputs import augment_model_with_bundled_inputs

    for name, count in (("old.ptl", 2), ("new.ptl", 1)):
        model = defined("def forward(self, x):\n  return x\n")
        augment_model_with_bundled_inputs(model, [(torch.zeros(1, 64),)] * count)
        model._save_for_lite_interpreter(name)
    assert kinds() == ["sample-removed"]
    assert kinds("new.ptl", "old.ptl") == []


@pytest.mark.slow
def test_the_remedy_for_a_lost_sample_restores_it():
    save("old.ptl")
    save("new.ptl", samples={"noise": NOISE})
    versions = (Version.read(Path(name), name, None) for name in ("old.ptl", "new.ptl"))
    (lost,) = sample_reasons(*versions)
    flags = lost.message.split("`")[-2].replace("BASELINE", "old.ptl").split()
    run("add", "new.ptl", *flags, "-o", "new.ptl")
    assert kinds() == []
