"""Restores a module in place after a load that failed halfway."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from bundler.checkpoints.members import Member
from inflaters.user_code import user_code


def has_extra_state(module: nn.Module) -> bool:
    return type(module).set_extra_state is not nn.Module.set_extra_state


def copied(value: Any) -> Any:
    """Return a deep copy, or the value itself if it cannot be copied."""
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError, copy.Error):
        return value


def _ignore(error: Exception) -> None:
    """Ignore an error from a module's get_extra_state or set_extra_state."""


class _SavedTensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.kind, self.requires_grad = tensor, type(tensor), tensor.requires_grad
        self.attributes = dict(vars(tensor))  # where a subclass keeps its parts
        # `memory` stays the old memory if the tensor is resized or swapped. A lazy one has none.
        lazy = nn.parameter.is_lazy(tensor)
        self.memory = (
            torch.empty(0, dtype=tensor.dtype, device=tensor.device) if lazy else tensor.data
        )
        self.values = self.memory.clone()

    def restore(self) -> None:
        tensor, memory, values = self.tensor, self.memory, self.values
        with torch.inference_mode(memory.is_inference()), torch.no_grad():
            if memory.layout != torch.strided:
                memory = values
            else:
                _distinct(memory, memory).copy_(_distinct(values, memory))
            try:
                tensor.data = memory
            except RuntimeError:  # it was swapped for a tensor on another device
                torch.utils.swap_tensors(tensor, memory)
            tensor.__class__ = self.kind  # loading turns a lazy parameter into a plain one
            tensor.__dict__ = self.attributes
            if tensor.requires_grad != self.requires_grad:
                tensor.requires_grad = self.requires_grad


def _distinct(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Drop the repeats along the axes on which `like` is expanded, so that it can be written to."""
    if 0 not in like.stride():
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in like.stride())]


class Backup:
    """Holds a copy of a module's parameters, buffers and attributes, and can restore them."""

    def __init__(self, modules: Iterable[nn.Module], members: Iterable[Member]) -> None:
        self._members = list(members)
        tensors = {id(member.tensor): member.tensor for member in self._members}
        self._tensors = {key: _SavedTensor(tensor) for key, tensor in tensors.items()}
        self._extra_states: list[tuple[nn.Module, Any]] = []
        # Each module's attributes, and any containers among them, such as its table of children.
        self._containers: list[tuple[Any, Any]] = []
        for module in modules:
            if has_extra_state(module):
                with user_code(_ignore):  # it may have none until it is loaded
                    self._extra_states.append((module, copied(module.get_extra_state())))
            self._containers += [
                (held, held.copy() if held else ())
                for held in (vars(module), *vars(module).values())
                if isinstance(held, (dict, list, set))
            ]

    def values_of(self, member: Member) -> torch.Tensor:
        return self._tensors[id(member.tensor)].values

    def restore(self) -> None:
        for module, state in self._extra_states:
            with user_code(_ignore):  # this may be the very code that failed
                module.set_extra_state(state)
        for held, content in self._containers:
            if held or content:
                held.clear()
                (held.extend if isinstance(held, list) else held.update)(content)
        for member in self._members:
            member.table[member.name] = member.tensor  # a ScriptModule keeps its tables in C++
        for saved in self._tensors.values():
            saved.restore()
