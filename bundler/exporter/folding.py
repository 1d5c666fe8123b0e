"""Makes the copy of a module that is exported: in eval mode, unwrapped, with plain weights."""

import collections
import copy
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from bundler.checkpoints.wrappers import inner_name
from inflaters.errors import ModelError
from inflaters.user_code import user_code
from mobile_runtime.support import cause


def unwrapped(module: nn.Module) -> nn.Module:
    inner = inner_name(module)
    return unwrapped(getattr(module, inner)) if inner else module


def eval_copy(module: nn.Module) -> nn.Module:
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        raise ModelError("The module has lazy weights. Load them, or call it once, first.")
    # Hooks and forward passes leave computed tensors on a module, and deepcopy refuses those.
    computed: dict[int, Any] = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in (
            *vars(part).values(),
            *part.buffers(recurse=False),
            *getattr(part, "_flat_weights", ()),
        )
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    if any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers())):
        raise ModelError(
            "The module is on the meta device. Fill it with load_weights(..., assign=True)."
        )
    with user_code(_copy_failure), torch.no_grad():
        result = copy.deepcopy(unwrapped(module), computed)
    for copied in computed.values():  # where deepcopy has listed what it made
        if isinstance(copied, nn.Module) and "_modules" not in vars(copied):
            raise ModelError(
                f"{type(copied).__name__} cannot be copied, as its __setstate__ restores only part "
                "of a module, and export leaves the original alone. Script the model first."
            )
    for own, original in zip(result.parameters(), module.parameters(), strict=False):
        own.requires_grad_(original.requires_grad)  # which a copied ScriptModule forgets
    for parent in list(result.modules()):
        for name, child in list(parent._modules.items()):  # named_children skips a second name
            if child is not None and unwrapped(child) is not child:
                setattr(parent, name, unwrapped(child))
    result.cpu().eval()  # returns what train() does, which an override often leaves as None
    return result


def _copy_failure(error: Exception) -> ModelError:
    return ModelError(
        f"The module cannot be copied ({cause(error)}), and export leaves the original alone. "
        "Take that attribute off it, or give it a __deepcopy__."
    )


def fold(module: nn.Module) -> list[str]:
    """Replace computed weights by plain ones, in place, and return any warnings."""
    notes = []
    for path, part in list(module.named_modules()):
        norms = collections.Counter(re.sub(r"(_orig|_v|_g)+$", "", name) for name in _norms(part))
        prefix = f"{path}." if path else ""
        notes += [
            f"{prefix}{name} is normalised {count} times over. It was folded as "
            "it computes, but once was probably meant."
            for name, count in norms.items()
            if count > 1
        ]
        _fold_parametrizations(part)
        for hook in reversed(list(part._forward_pre_hooks.values())):
            if isinstance(hook, WeightNorm):
                _remove(nn.utils.remove_weight_norm, part, hook.name, ("_g", "_v"))
            elif isinstance(hook, SpectralNorm):
                _remove(nn.utils.remove_spectral_norm, part, hook.name, ("_orig",))
            elif isinstance(hook, prune.BasePruningMethod):
                prune.remove(part, hook._tensor_name)
        if isinstance(part, nn.RNNBase):
            part._init_flat_weights()
    return notes


def _remove(remove: Any, part: nn.Module, name: str, suffixes: tuple[str, ...]) -> None:
    """Remove a norm but keep `requires_grad`, which torch's removal would switch on."""
    trainable = any(getattr(part, name + suffix).requires_grad for suffix in suffixes)
    remove(part, name)
    getattr(part, name).requires_grad_(trainable)


def _norms(part: Any) -> Iterator[str]:
    """Yield the name of the tensor that each weight norm or spectral norm works on."""
    for hook in part._forward_pre_hooks.values():
        if isinstance(hook, WeightNorm | SpectralNorm):
            yield hook.name
    for name, steps in part.parametrizations.items() if parametrize.is_parametrized(part) else ():
        yield from (
            name for step in steps if type(step).__name__ in ("_WeightNorm", "_SpectralNorm")
        )


def _fold_parametrizations(part: Any) -> None:
    """Remove parametrizations. torch's way edits the class, which the original module shares."""
    if not parametrize.is_parametrized(part):
        return
    with torch.no_grad():  # in eval mode, a spectral norm does not iterate
        values = {name: getattr(part, name).detach().clone() for name in part.parametrizations}
    originals = {
        name: list(steps.parameters(recurse=False)) for name, steps in part.parametrizations.items()
    }
    part.__class__ = parametrize.type_before_parametrizations(part)
    del part.parametrizations
    for name, value in values.items():
        if originals[name]:
            setattr(part, name, nn.Parameter(value, any(x.requires_grad for x in originals[name])))
        else:
            part.register_buffer(name, value)
