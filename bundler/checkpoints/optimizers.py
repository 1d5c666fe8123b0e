"""`optimizer_state` and `load_optimizer`: torch's own, with the checks that it leaves out."""

import contextlib
import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import optim
from torch.utils._pytree import tree_map_only

from bundler.checkpoints.files import read_optimizer
from bundler.checkpoints.optimizer_checks import LABEL, VERSION, Group, problems
from bundler.support.notices import HyperparameterWarning
from inflaters.errors import InvalidTypeError, InvalidValueError, ModelError
from inflaters.user_code import user_code
from mobile_runtime.support import PathLike, cause

_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)


def optimizer_state(optimizer: optim.Optimizer) -> dict[str, Any]:
    """Return a copy of the optimizer's state dict, with its class and shapes for `load_optimizer`.

    It survives `torch.save` and `torch.load(weights_only=True)`.
    """
    _check_is_optimizer(optimizer)
    shapes = [[list(p.shape) for p in group["params"]] for group in optimizer.param_groups]
    label = {"version": VERSION, "kind": type(optimizer).__name__, "shapes": shapes}
    return {**_as_data(optimizer.state_dict(), "state_dict()"), LABEL: label}


def load_optimizer(optimizer: optim.Optimizer, state: Mapping[str, Any] | PathLike) -> None:
    """Load `state` into `optimizer`. If it does not fit, raise and change nothing.

    state: from `optimizer_state` or torch's `state_dict`, a checkpoint that holds one, or a path.
    Saved hyper-parameters replace the optimizer's, each with a `HyperparameterWarning`.
    """
    _check_is_optimizer(optimizer)
    name, saved = read_optimizer(state)
    headline = f"Cannot load {name} into {type(optimizer).__name__}; nothing changed."

    def check(_: optim.Optimizer, saved: dict[str, Any]) -> None:
        if found := problems(optimizer, saved):
            raise InvalidValueError("\n  ".join([headline, *found]))

    before, groups = dict(vars(optimizer)), optimizer.param_groups
    try:
        # Load a copy, as torch would keep the caller's tensors and then step on them.
        own = copy.deepcopy(tree_map_only(torch.Tensor, torch.Tensor.detach, dict(saved)))
        _load(optimizer, own, check, headline)
        for old, new in zip(groups, optimizer.param_groups, strict=True):
            if "param_names" in old:
                new["param_names"] = old["param_names"]
        for change in _changes(groups, optimizer.param_groups):
            warnings.warn(change, stacklevel=2)
    except BaseException:  # roll back after anything, even a warning that was made an error
        vars(optimizer).update(before)  # torch replaces `state` and `param_groups` whole
        raise


def _load(optimizer: optim.Optimizer, saved: dict[str, Any], check: Any, headline: str) -> None:
    def failure(error: Exception) -> ModelError:
        return ModelError(
            f"{headline} Its loading code raised {type(error).__name__}: {cause(error)}. "
            "Check that the state was saved from this kind of optimizer."
        )

    with contextlib.ExitStack() as stack:
        if getattr(optimizer, "_optimizer_load_state_dict_pre_hooks", None):
            # They are there to adapt a state that does not fit, so judge what they make of it.
            stack.enter_context(optimizer.register_load_state_dict_pre_hook(check))
        else:
            check(optimizer, saved)
        with user_code(failure, keep_ours=True):
            optimizer.load_state_dict(saved)


def _check_is_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, optim.Optimizer):
        raise InvalidTypeError(
            f"Expected an optimizer, but got {type(optimizer).__name__}. "
            "Pass a torch.optim.Optimizer as the first argument."
        )


def _as_data(value: Any, place: str) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, np.generic):  # what a schedule computed with NumPy leaves as lr
        return value.item()
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return {key: _as_data(item, f"{place}[{key!r}]") for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_as_data(item, f"{place}[{index}]") for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    raise InvalidTypeError(
        f"The optimizer's {place} is of type {type(value).__name__}, which could not be loaded "
        "without unpickling it. Keep only tensors, numbers and text there."
    )


def _changes(before: list[Group], after: list[Group]) -> Iterator[HyperparameterWarning]:
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        for name in old:
            if name != "params" and name in new and _value(old[name]) != _value(new[name]):
                yield HyperparameterWarning(name, index, old[name], new[name])


def _value(setting: Any) -> Any:
    if isinstance(setting, torch.Tensor | np.ndarray):
        return setting.tolist()
    return [_value(item) for item in setting] if isinstance(setting, list | tuple) else setting
