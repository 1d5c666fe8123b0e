"""The places in a module that hold a parameter or a buffer."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn


class Slot(NamedTuple):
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


def own_slots(module: nn.Module) -> Iterator[Slot]:
    for table, is_buffer in ((module._parameters, False), (module._buffers, True)):
        for name, tensor in table.items():
            if tensor is not None:
                yield Slot(module, name, tensor, is_buffer)


def modules_by_prefix(root: nn.Module) -> dict[str, nn.Module]:
    """Under each of their names, as the start of a state dict's keys: "", "stem.", and so on."""
    named = root.named_modules(remove_duplicate=False)
    return {path and f"{path}.": module for path, module in named}


def slots_by_key(modules: Mapping[str, nn.Module]) -> dict[str, Slot]:
    return {
        prefix + slot.name: slot for prefix, module in modules.items() for slot in own_slots(module)
    }
