"""A model that ExecuTorch delegates only in part."""

import torch
from torch import nn

from tests.support.commands import run
from tests.support.models import Net

IMAGE, NOISE = torch.zeros(4, 3, 8, 8), "randn:2x3x8x8"
BATCH = {"dynamic_shapes": ({0: torch.export.Dim("batch", max=4)},)}


class Mixed(nn.Module):
    """Has constants of the program's own, as well as a delegate's."""

    def __init__(self):
        super().__init__()
        self.net, self.order = Net(), nn.Buffer(torch.randperm(200))

    def forward(self, image):
        return self.net(image)[:, self.order]


def refused(*arguments):
    return run(*arguments, status=2).stderr
