"""The samples that Java cannot run are known before a phone meets them."""

import pytest
import torch

import bundler
from bundler.java.obstacles import java_obstacles
from mobile_runtime.formats import open_model
from tests.support.programs import Function, program

X = torch.ones(1, 2, 3, 4)
LAST = X.contiguous(memory_format=torch.channels_last)
CALLS = {
    "plain": (lambda x, count: x * count, (X.half(), 2)),
    "masked": (torch.mul, (X, X > 0)),
    "short": (lambda x: x.short(), (X,)),
    "brain": (lambda x: x.float(), (X.bfloat16(),)),
    "optional": (lambda x, y: x + 1, (X, None)),
    "last": (lambda x: x + x, (LAST,)),
}


@pytest.mark.slow
def test_each_obstacle_is_named(tmp_path):
    model = program({name: (Function(body), args) for name, (body, args) in CALLS.items()})
    scenarios = [
        bundler.Scenario([bundler.Call(name, CALLS[name][1]) for name in ("plain", "short")]),
        bundler.Stream((LAST,), chunk=1, axis=0, method="last"),
    ]
    samples = {name: [args] for name, (_, args) in CALLS.items()}
    bundler.save(bundler.bundle(model, samples, scenarios=scenarios), tmp_path / "model.pte")
    with open_model(tmp_path / "model.pte") as info:
        found = java_obstacles(info, info.bundle.manifest)
    assert {key: reason.split(",")[0] for key, reason in found.items()} == {
        ("masked", 0): "masked takes a tensor of bool",
        ("short", 0): "short returns a tensor of int16",
        ("brain", 0): "brain takes a tensor of bfloat16",
        ("optional", 0): "optional takes None",
        ("plain", 1): "short returns a tensor of int16",
        ("last", 1): "last has a channels-last tensor",
    }
