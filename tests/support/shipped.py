"""A model with all three kinds of XNNPACK's contexts.

tests/fixtures/optimised.ptl is its trace, after optimize_for_mobile in torch 1.11 and `strip`.
"""

import torch
from torch import nn

SHAPE = (1, 4, 9, 9)


def layered():
    """No two of a layer's settings are alike, so that one cannot pass for another."""
    model = nn.Sequential(
        nn.Conv2d(4, 6, 3, stride=(2, 1), padding=(1, 3), dilation=(1, 2), groups=2),
        nn.Hardtanh(-0.1, 0.2),
        nn.ConvTranspose2d(6, 3, 2, (3, 2), (1, 0), output_padding=(2, 1), groups=3, bias=False),
        nn.Flatten(),
        nn.Linear(966, 2),
        nn.Linear(2, 7),
        nn.ReLU(),
    )
    for weight in model.parameters():
        weight.data = torch.arange(weight.numel()).mul(1.7).sin().reshape(weight.shape) / 2
    return model.eval()
