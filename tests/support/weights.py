"""Modules to load weights into, and checks that a refusal left them alone."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import bundler
from tests.support.models import Net
from tests.support.values import facts

IMAGE = torch.linspace(-1, 1, 2 * 3 * 6 * 6).reshape(2, 3, 6, 6)


def trained(module=None, x=IMAGE):
    module = Net() if module is None else module
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        module(x).square().mean().backward()
        optimizer.step()
    module(x)
    return module.eval()


def values(module):
    return facts(dict(module.state_dict()))


def identities(module):
    tensors = [*module.named_parameters(remove_duplicate=False), *module.named_buffers()]
    return [(id(t), t.data_ptr(), t.requires_grad) for _, t in tensors]


def refusal(module, source, **options):
    """The message, once the module is seen to be as it was."""
    before = values(module), identities(module)
    with pytest.raises(bundler.Error) as caught:
        bundler.load_weights(module, source, **options)
    assert (values(module), identities(module)) == before
    return str(caught.value)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.head = nn.Linear(3, 5)
        self.head.weight = self.embed.weight


class Versioned(nn.Linear):
    """Version 1 stored half of the weight."""

    _version = 2

    def __init__(self):
        super().__init__(2, 2)

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[prefix + "weight"] *= 2
        super()._load_from_state_dict(state, prefix, metadata, *rest)


class Masked(nn.Linear):
    def __init__(self, persistent=True):
        super().__init__(3, 3)
        self.register_buffer("mask", torch.full((3, 3), -torch.inf).triu(1), persistent)


def bundled(module):
    return bundler.bundle(torch.jit.script(module), [(torch.zeros(1, 3, 6, 6),)])


def save_npz(module, path, order="="):
    arrays = {key: value.numpy() for key, value in module.state_dict().items()}
    with path.open("wb") as file:
        np.savez(file, **{key: a.astype(a.dtype.newbyteorder(order)) for key, a in arrays.items()})


SAVERS = {
    "pt": lambda m, path: torch.save(m.state_dict(), path),
    "old pt": lambda m, path: torch.save(
        m.state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "safetensors": lambda m, path: save_file(m.state_dict(), path),
    "npz": save_npz,
    "big-endian npz": lambda m, path: save_npz(m, path, ">"),
    "checkpoint": lambda m, path: torch.save({"epoch": 3, "model": m.state_dict()}, path),
    "scripted": lambda m, path: torch.jit.script(m).save(path),
    "traced": lambda m, path: torch.jit.trace(m, IMAGE).save(path),
    "bundled": lambda m, path: bundler.save(bundled(m), path),
    "flatbuffer": lambda m, path: torch.jit.script(m)._save_for_lite_interpreter(
        str(path), _use_flatbuffer=True
    ),
}
