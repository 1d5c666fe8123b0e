"""`optimizer_state` and `load_optimizer`: torch's own, with the checks that it leaves out."""

import contextlib
import copy
import functools
import inspect
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import optim
from torch.utils._pytree import tree_leaves, tree_map_only

from bundler.notices import HyperparameterWarning
from bundler.prepare.checkpoints import read_optimizer
from bundler.prepare.misfits import is_lost, non_finite
from bundler.prepare.wrappers import without_wrappers
from inflaters.errors import Error, InvalidTypeError, InvalidValueError, ModelError
from mobile_runtime.files import PathLike
from mobile_runtime.torch_errors import TorchFailure, cause
from mobile_runtime.wording import counted

Group = dict[str, Any]

_LABEL = "model_bundler"  # beside torch's keys, so that torch can load our state too
_VERSION = 1
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)
# Settings that came late to torch's optimizers, so that old states lack them.
_SWITCHES = {"foreach", "fused", "capturable", "differentiable", "maximize"}
_DECOUPLED = "decoupled_weight_decay"
# These have much the same settings, so only their state tells them apart.
_NEEDED = {
    optim.Adam: {"step", "exp_avg", "exp_avg_sq"},
    optim.RAdam: {"step", "exp_avg", "exp_avg_sq"},
    optim.Adamax: {"step", "exp_avg", "exp_inf"},
}
_ELEMENTWISE = {
    *("momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg"),
    *("grad_avg", "acc_delta", "sum", "ax", "prev", "step_size", "variance"),
}
_FACTORED = {"row_var": -1, "col_var": -2}  # Adafactor's, and the dimension that each lacks


def optimizer_state(optimizer: optim.Optimizer) -> dict[str, Any]:
    """A copy of torch's state dict, with the optimizer's kind, its shapes and a version.

    It survives `torch.save` and `torch.load(weights_only=True)`.
    """
    _check_is_optimizer(optimizer)
    shapes = [[list(p.shape) for p in group["params"]] for group in optimizer.param_groups]
    label = {"version": _VERSION, "kind": type(optimizer).__name__, "shapes": shapes}
    return {**_as_data(optimizer.state_dict(), "state_dict()"), _LABEL: label}


def load_optimizer(optimizer: optim.Optimizer, state: Mapping[str, Any] | PathLike) -> None:
    """Make `optimizer` go on from `state`, or refuse and leave it as it is.

    state: from `optimizer_state` or torch's `state_dict`, a checkpoint that holds one, or a path.
    Saved hyper-parameters replace the optimizer's, each with a `HyperparameterWarning`.
    """
    _check_is_optimizer(optimizer)
    name, saved = read_optimizer(state)
    headline = f"Cannot load {name} into {type(optimizer).__name__}; nothing changed."

    def check(_: optim.Optimizer, saved: dict[str, Any]) -> None:
        if problems := _problems(optimizer, saved):
            raise InvalidValueError("\n  ".join([headline, *problems]))

    before, groups = dict(vars(optimizer)), optimizer.param_groups
    try:
        # A copy, as torch would keep the caller's tensors and then step on them.
        own = copy.deepcopy(tree_map_only(torch.Tensor, torch.Tensor.detach, dict(saved)))
        _load(optimizer, own, check, headline)
        for old, new in zip(groups, optimizer.param_groups, strict=True):
            if "param_names" in old:
                new["param_names"] = old["param_names"]
        for change in _changes(groups, optimizer.param_groups):
            warnings.warn(change, stacklevel=2)
    except BaseException:  # a warning that was made an error too
        vars(optimizer).update(before)  # torch replaces `state` and `param_groups` whole
        raise


def _load(optimizer: optim.Optimizer, saved: dict[str, Any], check: Any, headline: str) -> None:
    with contextlib.ExitStack() as stack:
        if getattr(optimizer, "_optimizer_load_state_dict_pre_hooks", None):
            # They are there to adapt a state that does not fit, so judge what they make of it.
            stack.enter_context(optimizer.register_load_state_dict_pre_hook(check))
        else:
            check(optimizer, saved)
        try:
            optimizer.load_state_dict(saved)
        except Error:
            raise
        except TorchFailure as error:
            raise ModelError(
                f"{headline} Its loading code raised {type(error).__name__}: {cause(error)}. "
                "Check that the state was saved from this kind of optimizer."
            ) from error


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


def _problems(optimizer: optim.Optimizer, saved: Mapping[str, Any]) -> list[str]:
    label = saved.get(_LABEL)
    if isinstance(label, Mapping) and label.get("version") != _VERSION:
        return [
            f"It has version {label.get('version')!r}, and this model-bundler reads version "
            f"{_VERSION}. Load it with the release that saved it."
        ]
    if not _is_whole(saved):
        return ["It is not laid out as an optimizer's state. Save it again."]
    if other := _other_kind(optimizer, saved):
        return [f"It comes from {other}. Build that kind of optimizer, or start this one afresh."]
    theirs, ours = (
        [len(group["params"]) for group in groups]
        for groups in (saved["param_groups"], optimizer.param_groups)
    )
    remedy = "Build the optimizer over the same parameters, in the same groups and order."
    if theirs != ours:
        return [f"It has {_sizes(theirs)}, and the optimizer has {_sizes(ours)}.", remedy]
    indices = range(len(ours))
    if problems := [line for i in indices for line in _other_parameters(optimizer, saved, i)]:
        return [*problems, remedy]
    return [line for i in indices for line in _bad_values(optimizer, saved, i)]


def _is_whole(saved: Mapping[str, Any]) -> bool:
    try:
        groups = saved["param_groups"]
        sizes = [len(group["params"]) for group in groups]
        states = [saved["state"].get(key, {}) for group in groups for key in group["params"]]
        names = [group.get("param_names", [""] * len(group["params"])) for group in groups]
        if _LABEL in saved:
            label = saved[_LABEL]
            if not label["kind"] or not all(isinstance(group, list) for group in label["shapes"]):
                return False
        return (
            all(isinstance(state, Mapping) for state in states)
            and [len(group) for group in names] == sizes
        )
    except (AttributeError, LookupError, TypeError):
        return False


def _sizes(sizes: list[int]) -> str:
    groups = f" in groups of {', '.join(map(str, sizes))}" if len(sizes) > 1 else ""
    return counted(sum(sizes), "parameter") + groups


@functools.cache
def _torch_settings() -> frozenset[str]:
    kinds = [kind for kind in vars(optim).values() if isinstance(kind, type)]
    return frozenset(name for kind in kinds for name in inspect.signature(kind).parameters)


def _other_kind(optimizer: optim.Optimizer, saved: Mapping[str, Any]) -> str | None:
    if _LABEL in saved:
        kind = saved[_LABEL]["kind"]
        return None if kind == type(optimizer).__name__ else str(kind)
    # torch's own state does not say, but each kind has its own settings.
    for ours, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=False):
        lacking = set(optimizer.defaults) - set(theirs) - _SWITCHES - {_DECOUPLED}
        foreign = (set(theirs) & _torch_settings()) - set(ours) - _SWITCHES
        if lacking or foreign:
            sides = {"with": sorted(foreign), "without": sorted(lacking)}
            told = [f"{word} {', '.join(names)}" for word, names in sides.items() if names]
            return f"another kind of optimizer, {' and '.join(told)}"
        decoupled = theirs.get(_DECOUPLED)
        if isinstance(optimizer, optim.Adam) and decoupled not in (None, ours.get(_DECOUPLED)):
            return "AdamW" if decoupled else "Adam"
    needed = next((keys for kind, keys in _NEEDED.items() if isinstance(optimizer, kind)), set())
    for state in saved["state"].values():
        if isinstance(state, Mapping) and state and (lacking := needed - set(state)):
            return f"another kind of optimizer, without {', '.join(sorted(lacking))}"
    return None


def _place(group: Group, index: int, position: int) -> str:
    if "param_names" in group:
        return str(group["param_names"][position])
    return f"param_groups[{index}]['params'][{position}]"


def _other_parameters(
    optimizer: optim.Optimizer, saved: Mapping[str, Any], index: int
) -> Iterator[str]:
    ours, theirs = optimizer.param_groups[index], saved["param_groups"][index]
    shapes = saved[_LABEL]["shapes"] if _LABEL in saved else []
    # A hook may have changed the groups, and then the recorded shapes no longer line up.
    recorded = [*map(len, shapes)] == [len(group["params"]) for group in saved["param_groups"]]
    for position, (parameter, key) in enumerate(zip(ours["params"], theirs["params"], strict=True)):
        name, saved_name = (
            str(group["param_names"][position]) if "param_names" in group else ""
            for group in (ours, theirs)
        )
        place, shape = _place(ours, index, position), [*parameter.shape]
        if name and saved_name and without_wrappers(name) != without_wrappers(saved_name):
            yield f"{place} stands where {saved_name} was saved."
        elif recorded and shapes[index][position] != shape:
            yield f"{place} has shape {shape}, and was saved with {shapes[index][position]}."
        elif not recorded or type(optimizer).__module__.startswith("torch.optim"):
            for entry, value in saved["state"].get(key, {}).items():
                if torch.is_tensor(value) and not _fits(entry, [*value.shape], shape):
                    yield f"{place} has shape {shape}, and its saved {entry} {[*value.shape]}."
                    break


def _fits(entry: str, saved: list[int], shape: list[int]) -> bool:
    if entry in _FACTORED:
        lacking = len(shape) + _FACTORED[entry]
        return saved == [1 if dim == lacking else size for dim, size in enumerate(shape)]
    return entry not in _ELEMENTWISE or saved == shape


def _bad_values(optimizer: optim.Optimizer, saved: Mapping[str, Any], index: int) -> Iterator[str]:
    """What the next step would spread to the weights, or would stop them learning."""
    ours, theirs = optimizer.param_groups[index], saved["param_groups"][index]
    earlier = "Use a checkpoint from before training diverged."
    for name, setting in theirs.items():
        if _has_nan(setting):
            yield f"param_groups[{index}][{name!r}] is NaN. {earlier}"
    for position, (parameter, key) in enumerate(zip(ours["params"], theirs["params"], strict=True)):
        for entry, value in saved["state"].get(key, {}).items():
            place = f"The saved {entry} of {_place(ours, index, position)}"
            if not (torch.is_tensor(value) and entry in (*_ELEMENTWISE, *_FACTORED)):
                if _has_nan(value):  # an infinity may be meant here, as for a best loss so far
                    yield f"{place} has NaN. {earlier}"
            elif found := non_finite(value):
                yield f"{place} has {found}. {earlier}"
            elif parameter.is_floating_point() and is_lost(value, parameter.dtype):
                yield f"{place} overflows {parameter.dtype}. Build the module in {value.dtype}."


def _has_nan(value: Any) -> bool:
    return any(
        "NaN" in non_finite(leaf) if torch.is_tensor(leaf) else math.isnan(leaf)
        for leaf in tree_leaves(value)
        if isinstance(leaf, torch.Tensor | float)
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
