"""Keeps a load from writing into memory that its source still needs."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from bundler.checkpoints.backups import copied
from bundler.checkpoints.files import EXTRA_STATE
from bundler.checkpoints.members import Member


def is_plain(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_meta or value.is_nested)
    )


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _addresses(members: Mapping[str, Member]) -> set[int]:
    return {_address(member.tensor) for member in members.values() if is_plain(member.tensor)}


def separate(state: dict[str, Any], members: Mapping[str, Member]) -> None:
    """Clone the values in `state` that share memory with a different tensor of the module."""
    own = _addresses(members)
    for key, value in state.items():
        if is_plain(value) and _address(value) in own:
            target = members[key].tensor if key in members else None
            if target is None or not (is_plain(target) and value.is_set_to(target)):
                state[key] = value.detach().clone()


def shielded(state: Mapping[str, Any], members: Mapping[str, Member]) -> dict[str, Any]:
    """Return copies of the values, which the module's code may change or keep without harm."""
    own = _addresses(members)
    # Take every address before the first clone: asking a cloned storage for its own moves it.
    addresses = {
        key: _address(value)
        for key, value in state.items()
        if is_plain(value) and not key.endswith(EXTRA_STATE)
    }
    clones = {key: state[key] for key, address in addresses.items() if address in own}
    for key in addresses.keys() - clones.keys():
        # A lazy clone takes no memory until something writes to it. That write crashes the process
        # if torch cannot allocate for the storage, as with what torch.load returns.
        if state[key].untyped_storage().resizable():
            with contextlib.suppress(RuntimeError):  # such as shared memory
                clones[key] = torch._lazy_clone(state[key])
    return {key: clones[key] if key in clones else copied(state[key]) for key in state}
