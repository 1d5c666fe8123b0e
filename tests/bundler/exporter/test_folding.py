"""The copy that export works on."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import bundler
from bundler import InputSpec
from bundler.exporter.folding import eval_copy, fold
from tests.support.exports import (
    ROWS,
    both_ways,
    close,
)
from tests.support.values import facts

pytestmark = pytest.mark.filterwarnings("error::bundler.BundleWarning")


def test_a_module_whose_train_returns_nothing_exports():
    class Frozen(nn.Linear):
        def train(self, mode=True):
            super().train(mode)

    module, x = Frozen(2, 2), torch.ones(1, 2)
    torch.testing.assert_close(bundler.export(module, [x])(x), module(x))


def test_a_wrapper_comes_off_under_each_of_its_names():
    shared = nn.DataParallel(nn.Linear(2, 2))
    first, second = eval_copy(nn.Sequential(shared, shared))
    assert first is second
    assert type(first) is nn.Linear


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("form", [nn.utils, parametrizations], ids=["hook", "parametrized"])
@pytest.mark.parametrize("norm", ["spectral_norm", "weight_norm"])
def test_a_folded_weight_is_frozen_if_its_parts_were(norm, form, trainable):
    module = eval_copy(getattr(form, norm)(nn.Linear(2, 2)).requires_grad_(trainable))
    fold(module)
    assert module.weight.requires_grad == trainable


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).t()


NORMS = {
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "own": lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
    "weight norm hook": nn.utils.weight_norm,
    "spectral norm hook": nn.utils.spectral_norm,
    "pruning hook": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}


@pytest.mark.parametrize("name", NORMS)
def test_parametrizations_are_folded_without_advancing_them(name):
    model, x = nn.Sequential(NORMS[name](nn.Linear(4, 4))), torch.randn(2, 4)
    model(x).sum().backward()
    torch.optim.SGD(model.parameters(), 0.5).step()  # so that another iteration would show
    before = copy.deepcopy(model.state_dict())
    exported = bundler.export(model, [ROWS], mode="script")
    assert facts(model.state_dict()) == facts(before)
    assert sorted(exported.state_dict()) == ["0.bias", "0.weight"]
    assert torch.equal(exported(x), model.eval()(x))


@both_ways
def test_a_normed_lstm(mode):
    lstm, x = nn.utils.weight_norm(nn.LSTM(4, 3), "weight_hh_l0"), torch.randn(7, 2, 4)

    class Last(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = lstm

        def forward(self, x):
            return self.lstm(x)[0]

    close(bundler.export(Last(), [InputSpec((None, 2, 4))], mode=mode)(x), lstm(x)[0])


def test_a_norm_applied_twice_is_reported():
    layer = parametrizations.spectral_norm(parametrizations.spectral_norm(nn.Linear(4, 4)))
    with pytest.warns(bundler.BundleWarning, match="0.weight is normalised 2 times"):
        bundler.export(nn.Sequential(layer), [ROWS])
