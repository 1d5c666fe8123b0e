"""`load_weights`: torch's `load_state_dict`, checked, and all or nothing.

Where only torch's own code is involved, writing waits until all checks have passed. Other code may
read the weights as they arrive, or fail afterwards, so then they are written at once and a backup
undoes that.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from bundler.checkpoints import legacy, wrappers
from bundler.checkpoints.backups import Backup, copied, has_extra_state
from bundler.checkpoints.checked_load import CheckedLoad, SkippedKeys
from bundler.checkpoints.files import Source, Weights, read_weights
from bundler.checkpoints.members import Member, members_by_key, modules_by_prefix
from bundler.checkpoints.shared_memory import is_plain, separate, shielded
from bundler.support import notices
from inflaters.errors import InvalidTypeError

# These read and edit the state dict, and change nothing in the module before the pre-hooks.
_PLAIN_LOADERS = {
    kind._load_from_state_dict for kind in (nn.Module, nn.BatchNorm2d, nn.InstanceNorm2d)
}
# `copy_` converts between any two of these. For packed dtypes it may have no kernel.
_COPYABLE = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble),
}


def load_weights(
    module: nn.Module, source: Source, *, strict: bool = True, assign: bool = False
) -> SkippedKeys:
    """Load a checkpoint into `module`. On any mismatch, list every problem and change nothing.

    source: a state dict, a training checkpoint or a TorchScript model, or the path of one, or
        of a .safetensors or .npz file.
    strict: if False, skip and return the keys that only one side has. The rest is still checked.
    assign: take the source's tensors rather than copy their values, as the meta device needs.
    """
    if not isinstance(module, nn.Module):
        raise InvalidTypeError(
            f"Cannot load weights into {type(module).__name__}. "
            "Pass a torch.nn.Module first, and then the source."
        )
    modules = modules_by_prefix(module)
    members = members_by_key(modules)
    weights = wrappers.refit(read_weights(source, assign=assign), modules, members)
    if weights.scripted:
        _unscript(weights, modules, members)
    legacy.upgrade(weights, modules)
    separate(weights.state, members)
    own_code = _has_loading_code(modules)
    deferred = not (assign or own_code) and _only_copies(members, weights.state)
    load = CheckedLoad(modules, members, weights, assign=assign, deferred=deferred)
    if deferred:
        load.run()
        skipped = load.verdict(strict)
        _write(load.writes)
        return skipped

    # Detach the values, as torch would set requires_grad on a parameter that it assigns.
    state = {key: _detached(value) for key, value in weights.state.items()}
    if own_code and weights.borrowed:
        state = copied(state) if assign else shielded(state, members)
    weights.state.update(state)
    backup = Backup(load.distinct, members.values())
    try:
        load.run()
        load.check_unseen(backup)
        skipped = load.verdict(strict)
        if assign:
            load.retie()
            if empty := _left_on_meta(module):
                notices.warn(
                    f"Still on the meta device, as no state dict holds them: {', '.join(empty)}. "
                    "Compute these buffers again before running the module."
                )
    except BaseException:
        backup.restore()
        raise
    return skipped


def _unscript(
    weights: Weights, modules: Mapping[str, nn.Module], members: Mapping[str, Member]
) -> None:
    """Drop the non-persistent buffers that TorchScript saves, and fix its modules' versions."""
    for key, member in members.items():
        if not member.is_saved:
            weights.state.pop(key, None)
    for prefix, module in modules.items():
        weights.metadata[prefix[:-1]] = {"version": module._version}


def _has_loading_code(modules: Mapping[str, nn.Module]) -> bool:
    stock = getattr(modules[""].load_state_dict, "__func__", None) is nn.Module.load_state_dict
    return not (stock and all(map(_loads_plainly, modules.values())))


def _loads_plainly(module: nn.Module) -> bool:
    return getattr(module._load_from_state_dict, "__func__", None) in _PLAIN_LOADERS and not (
        module._load_state_dict_pre_hooks
        or module._load_state_dict_post_hooks
        or has_extra_state(module)
    )


def _only_copies(members: Mapping[str, Member], state: Mapping[str, Any]) -> bool:
    """Whether each write is a `copy_` that cannot fail once the checks have passed."""
    return (
        not torch.__future__.get_swap_module_params_on_conversion()
        and all(_is_writable(member.tensor) for member in members.values() if member.is_saved)
        and all(_is_copyable(value) for key, value in state.items() if key in members)
    )


def _is_copyable(value: Any) -> bool:
    return is_plain(value) and value.dtype in _COPYABLE


def _is_writable(tensor: torch.Tensor) -> bool:
    return _is_copyable(tensor) and not tensor.is_inference() and 0 not in tensor.stride()


@torch.no_grad()
def _write(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    try:
        for own, value in pairs:
            own.copy_(value if own.ndim else value.reshape(()))
    except KeyboardInterrupt:  # there is no way back, and the end is milliseconds away
        _write(pairs)
        raise


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) and not is_lazy(value) else value


def _left_on_meta(module: nn.Module) -> list[str]:
    return [
        key
        for key, member in members_by_key(modules_by_prefix(module)).items()
        if not member.is_saved and member.tensor.is_meta
    ]
