"""Writes the app's model, as its real export job would."""

import sys
import warnings
from pathlib import Path

import torch
from torch import nn

import bundler
import inflaters


def main(width: int = 32) -> None:
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, width, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(width, 500)).eval()
    samples = [
        bundler.Sample((inflaters.zeros(1, 1, 40, 98),), name="silence"),
        bundler.Sample((inflaters.randn(1, 1, 40, 98),), name="noise"),
    ]
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        model = torch.jit.script(network)
    path = Path(__file__).parent / "models" / "keywords.ptl"
    path.parent.mkdir(exist_ok=True)
    bundler.save(bundler.bundle(model, samples), path)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
