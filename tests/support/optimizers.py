"""Optimizers that have taken some steps."""

import functools

import pytest
import torch
from torch import nn, optim

import bundler
from tests.support.values import facts

KINDS = {
    "SGD": functools.partial(optim.SGD, lr=0.1),
    "momentum": functools.partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
    "Adam": optim.Adam,
    "amsgrad": functools.partial(optim.Adam, amsgrad=True, weight_decay=0.1),
    "AdamW": optim.AdamW,
    "RMSprop": optim.RMSprop,
    "Adafactor": optim.Adafactor,
    "LBFGS": functools.partial(optim.LBFGS, lr=0.01, max_iter=2),
}
either_form = pytest.mark.parametrize(
    "save", [bundler.optimizer_state, optim.Optimizer.state_dict], ids=["ours", "torch's"]
)


def model(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 1))


def train(module, optimizer, steps):
    def loss():
        optimizer.zero_grad()
        value = (module(torch.eye(3)) - 1).square().mean()
        value.backward()
        return value

    for _ in range(steps):
        optimizer.step(loss)
    return optimizer


def stepped(kind=optim.Adam, width=4, steps=2, **settings):
    module = model(width)
    return train(module, kind(module.parameters(), **settings), steps)


def refusal(optimizer, state):
    """The message, once the optimizer is seen to be as it was."""
    before = facts(optimizer.state_dict())
    with pytest.raises(bundler.Error) as caught:
        bundler.load_optimizer(optimizer, state)
    assert facts(optimizer.state_dict()) == before
    return str(caught.value)
