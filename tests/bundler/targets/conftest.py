"""Fixtures of the tests in this folder."""

import pytest
import torch

import bundler
import inflaters
from tests.support.mixed import BATCH, IMAGE, Mixed
from tests.support.programs import Function, program


@pytest.fixture(scope="session")
def net():
    torch.manual_seed(0)
    model = Mixed().eval()
    embed = Function(model.net.embed, model)
    methods = {"forward": (model, (IMAGE,), BATCH), "embed": (embed, (IMAGE[:1],))}
    return model, program(methods, xnnpack=True, segment_alignment=4096)


@pytest.fixture(scope="session")
def bundled(net):
    samples = {
        "forward": [bundler.Sample((inflaters.randn(n, 3, 8, 8),), name=f"n{n}") for n in (1, 4)],
        "embed": [(torch.rand(1, 3, 8, 8),)],
    }
    return bundler.bundle(net[1], samples)
