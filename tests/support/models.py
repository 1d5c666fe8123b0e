"""Small models that many tests use."""

# mypy: allow-untyped-defs

import io
from typing import Any, NamedTuple

import torch
from torch import nn


class Identity(nn.Module):
    def forward(self, x):
        return x


class Anything(nn.Module):
    def forward(self, x: Any):
        return 0


class Pair(NamedTuple):
    tensor: torch.Tensor
    count: int


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.norm = nn.BatchNorm2d(8)
        self.head = nn.Linear(8, 200)

    @torch.jit.export
    def embed(self, image):
        return self.norm(self.conv(image)).relu().mean([2, 3])

    def forward(self, image):
        return self.head(self.embed(image))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x).clone()


def script(module):
    return torch.jit.script(module.eval())


def defined(source):
    """A module whose methods are the TorchScript `source`."""
    module = torch.jit.load(io.BytesIO(script(nn.Module()).save_to_buffer()))
    module.define(source)
    return module


class AwkwardForLite(nn.Module):
    def forward(self, pair: Pair):
        return Pair(pair.tensor, pair.count + 1)

    @torch.jit.export
    def count(self, items: list[int]):
        return len(items)

    @torch.jit.export
    def nothing(self):
        return 1


ENDLESS = "def forward(self, n: int):\n  while n > 0:\n    n = n | 1\n  return n\n"
