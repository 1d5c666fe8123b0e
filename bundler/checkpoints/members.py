"""Lists a module's parameters and buffers ("members"), each with the module that owns it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn


class Member(NamedTuple):
    owner: nn.Module
    name: str
    tensor: torch.Tensor  # as it was when listed
    is_buffer: bool

    @property
    def is_saved(self) -> bool:
        return not self.is_buffer or self.name not in self.owner._non_persistent_buffers_set

    @property
    def table(self) -> Any:
        return self.owner._buffers if self.is_buffer else self.owner._parameters


def own_members(module: nn.Module) -> Iterator[Member]:
    for table, is_buffer in ((module._parameters, False), (module._buffers, True)):
        for name, tensor in table.items():
            if tensor is not None:
                yield Member(module, name, tensor, is_buffer)


def modules_by_prefix(root: nn.Module) -> dict[str, nn.Module]:
    """Return each module under every prefix that its keys have in a state dict, such as "stem."."""
    named = root.named_modules(remove_duplicate=False)
    return {path and f"{path}.": module for path, module in named}


def members_by_key(modules: Mapping[str, nn.Module]) -> dict[str, Member]:
    return {
        prefix + member.name: member
        for prefix, module in modules.items()
        for member in own_members(module)
    }
