"""The copy that export works on."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import bundler
from bundler.exporter.folding import eval_copy, fold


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
