"""Modules to export, and ways to look at what came out."""

from typing import NamedTuple, Optional

import pytest
import torch
from torch import nn

from bundler import InputSpec

IMAGES, ROWS = InputSpec((None, 3, None, 8)), InputSpec((-1, 4))
both_ways = pytest.mark.parametrize("mode", ["script", "trace"])
close = torch.testing.assert_close


def parameters(exported, method="forward"):
    return [argument.name for argument in getattr(exported, method).schema.arguments[1:]]


class Scores(NamedTuple):
    logits: torch.Tensor
    loss: torch.Tensor


class Trainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
        self.critic = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(inplace=True))
        self.register_buffer("weights", torch.rand(3))

    def loss(self, logits, label):
        return nn.functional.mse_loss(self.critic(logits) * self.weights, label)

    def forward(self, x, label):
        assert x.size(1) == 4, "four, please"
        logits = self.body(x)
        return {"loss": self.loss(logits, label), "logits": logits, "best": logits.argmax(1)}

    def pair(self, x, label):
        logits = self.body(x)
        return Scores(logits, self.loss(logits, label))

    def optional(self, x, label: Optional[torch.Tensor] = None):  # noqa: UP045
        result = {"logits": self.body(x)}
        if label is not None:
            result["loss"] = self.loss(result["logits"], label)
        return result


LABELLED = [ROWS, InputSpec((None, 3))]


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.Parameter(torch.zeros(4), requires_grad=False)
        self.register_buffer("seen", torch.zeros(4))
        self.calls = 0

    def forward(self, x):
        return x + self.own + self.seen

    def write(self, x):
        self.own[:2].copy_(x[0, :2])
        return x

    def assign(self, x):
        self.seen = x.mean(0)
        return x

    def count(self, x):
        self.calls += 1
        return x

    def learn(self, x, label):
        result, losses = x + self.seen, []
        self.seen.add_(1)
        losses.append(nn.functional.mse_loss(result, label))
        return result, torch.stack(losses)


def shapes(exported, method="forward"):
    rows = getattr(exported, f"get_all_bundled_inputs_for_{method}")()
    return [[tuple(x.shape) for x in row] for row in rows]
