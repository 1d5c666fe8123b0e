"""Samples for `models.Net`."""

import torch

import inflaters
from bundler import Sample

PHOTO = torch.randn(1, 3, 9, 9)
SAMPLES = {
    "forward": [(inflaters.randn(1, 3, 9, 9),), Sample((PHOTO,), name="cat", note="daylight")],
    "embed": [(PHOTO,)],
}


IMAGE = inflaters.randn(1, 3, 9, 9)
BOTH = {"forward": [(IMAGE,), (torch.ones(2, 3, 9, 9),)], "embed": [(IMAGE,)]}
