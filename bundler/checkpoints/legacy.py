"""Brings spectral norm in old checkpoints up to date.

torch's own hooks do so for batch norm without `num_batches_tracked`, and for weight norm.
"""

from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm

from bundler.checkpoints.files import Weights
from bundler.checkpoints.shared_memory import is_plain


def upgrade(weights: Weights, modules: Mapping[str, nn.Module]) -> None:
    for prefix, module in modules.items():
        for hook in module._forward_pre_hooks.values():
            if isinstance(hook, SpectralNorm):
                _add_v(weights.state, prefix + hook.name, hook.dim)
                # Mark it as current, or torch's hook would ask for the keys of the old form.
                entry = weights.metadata.setdefault(prefix[:-1], {})
                entry.setdefault("spectral_norm", {})[f"{hook.name}.version"] = hook._version
        if isinstance(module, ParametrizationList) and len(module) == 1:
            norm = module[0]
            if isinstance(norm, _SpectralNorm):
                _parametrize(weights.state, prefix, norm)


def _parametrize(state: dict[str, Any], prefix: str, norm: _SpectralNorm) -> None:
    """Move `weight_orig`, `weight_u` and `weight_v` to their keys under `parametrizations`."""
    owner, _, name = prefix[:-1].rpartition("parametrizations.")
    key = owner + name
    if f"{key}_orig" not in state or f"{prefix}original" in state:
        return
    _add_v(state, key, norm.dim)
    state[f"{prefix}original"] = state.pop(f"{key}_orig")
    for vector in ("_u", "_v"):
        if key + vector in state:
            value = state.pop(key + vector)
            if hasattr(norm, vector):  # a weight of one dimension is normalised without them
                state[f"{prefix}0.{vector}"] = value


def _add_v(state: dict[str, Any], key: str, dim: int) -> None:
    """Replace the stored `weight = weight_orig / sigma` by a `v` that gives the same sigma.

    torch's hook for this divides weight by weight, so a single zero makes every output NaN.
    """
    old: list[Any] = [state.get(key + suffix) for suffix in ("_orig", "", "_u")]
    if f"{key}_v" in state or not all(map(is_plain, old)):
        return
    original, weight, u = (tensor.detach().double() for tensor in old)
    if weight.shape != original.shape or not -weight.ndim <= dim < weight.ndim:
        return
    if u.shape != (weight.shape[dim],):
        return
    sigma = (original * weight).sum() / weight.square().sum()
    # The direction that the next power iteration would take, at the length for u·Wv = sigma.
    v = u @ original.movedim(dim, 0).reshape(len(u), -1)
    state[f"{key}_v"] = (v * sigma / v.square().sum()).to(old[0].dtype)
    del state[key]
