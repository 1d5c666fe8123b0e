"""Fixtures of the tests in this folder."""

import pytest
import torch

from tests.support.models import Net, script


@pytest.fixture
def beside_a_net(inside):
    torch.jit.save(script(Net()), "net.pt", {"labels.txt": "cat"})
