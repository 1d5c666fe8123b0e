"""Finds the reasons why an optimizer cannot continue from a saved state."""

import functools
import inspect
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import optim
from torch.utils._pytree import tree_leaves

from bundler.checkpoints.misfits import is_lost, non_finite
from bundler.checkpoints.wrappers import without_wrappers
from mobile_runtime.support import counted

Group = dict[str, Any]

LABEL = "model_bundler"  # beside torch's keys, so that torch can load our state too
VERSION = 1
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


def problems(optimizer: optim.Optimizer, saved: Mapping[str, Any]) -> list[str]:
    if any(torch.is_tensor(leaf) and leaf.is_meta for leaf in tree_leaves(saved)):
        return ["It has tensors on the meta device, which hold no values. Save it from a real one."]
    label = saved.get(LABEL)
    version = label.get("version") if isinstance(label, Mapping) else VERSION
    if not isinstance(version, int) or version != VERSION:
        return [
            f"It has version {version!r}, and this model-bundler reads version {VERSION}. "
            "Load it with the release that saved it."
        ]
    if not _is_whole(saved):
        return ["It is not laid out as an optimizer's state. Save it again."]
    if other := _other_kind(optimizer, saved):
        return [
            f"It comes from {other}. Build that kind of optimizer, or train without the saved "
            "state."
        ]
    theirs, ours = (
        [len(group["params"]) for group in groups]
        for groups in (saved["param_groups"], optimizer.param_groups)
    )
    remedy = "Build the optimizer over the same parameters, in the same groups and order."
    if theirs != ours:
        return [f"It has {_sizes(theirs)}, and the optimizer has {_sizes(ours)}.", remedy]
    indices = range(len(ours))
    if found := [line for i in indices for line in _other_parameters(optimizer, saved, i)]:
        return [*found, remedy]
    if _is_torchs(optimizer) and (
        found := [line for i in indices for line in _unusable(optimizer, saved, i)]
    ):
        return [*found, "Correct that, or save the state again."]
    return [line for i in indices for line in _bad_values(optimizer, saved, i)]


def _is_torchs(optimizer: optim.Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.optim")


def _needed(optimizer: optim.Optimizer) -> set[str]:
    return next((keys for kind, keys in _NEEDED.items() if isinstance(optimizer, kind)), set())


def _is_whole(saved: Mapping[str, Any]) -> bool:
    try:
        groups = saved["param_groups"]
        sizes = [len(group["params"]) for group in groups]
        states = [saved["state"].get(key, {}) for group in groups for key in group["params"]]
        names = [group.get("param_names", [""] * len(group["params"])) for group in groups]
        if LABEL in saved:
            label = saved[LABEL]
            dims = [size for group in label["shapes"] for shape in group for size in shape]
            named = isinstance(label["kind"], str) and label["kind"]
            listed = all(isinstance(group, list) for group in label["shapes"])
            if not (named and listed and all(type(size) is int for size in dims)):
                return False
        return (
            all(isinstance(state, Mapping) for state in states)
            and [len(group) for group in names] == sizes
            and not any(torch.is_tensor(group.get(_DECOUPLED)) for group in groups)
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
    if LABEL in saved:
        kind = saved[LABEL]["kind"]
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
    needed = _needed(optimizer)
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
    shapes = saved[LABEL]["shapes"] if LABEL in saved else []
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
        elif not recorded or _is_torchs(optimizer):
            for slot, value in saved["state"].get(key, {}).items():
                if torch.is_tensor(value) and not _fits(slot, [*value.shape], shape):
                    yield f"{place} has shape {shape}, and its saved {slot} {[*value.shape]}."
                    break


def _fits(slot: str, saved: list[int], shape: list[int]) -> bool:
    if slot in _FACTORED:
        lacking = len(shape) + _FACTORED[slot]
        return saved == [1 if dim == lacking else size for dim, size in enumerate(shape)]
    return slot not in _ELEMENTWISE or saved == shape


def _unusable(optimizer: optim.Optimizer, saved: Mapping[str, Any], index: int) -> Iterator[str]:
    """Describe the values that torch would load, and fail on only at the next step."""
    ours, theirs = optimizer.param_groups[index], saved["param_groups"][index]
    for name in optimizer.defaults:
        wanted = None if isinstance(ours.get(name), bool) else _form(ours.get(name))
        if wanted and _form(theirs.get(name)) != wanted:
            given = f"{theirs[name]!r:.40}" if name in theirs else "missing"
            yield f"param_groups[{index}][{name!r}] is {given}, and must be {wanted}."
    needed = sorted(_needed(optimizer))
    for position, key in enumerate(theirs["params"]):
        state, place = saved["state"].get(key), _place(ours, index, position)
        for slot in needed if state else ():
            if slot == "step" and _form(state.get(slot)) != "a number":
                yield f"The saved step of {place} is not a number."
            elif slot != "step" and not torch.is_tensor(state.get(slot)):
                yield f"The saved {slot} of {place} is not a tensor."


def _form(setting: Any) -> str | None:
    """Describe a setting's type, such as "a number", or return None if several types are valid."""
    if isinstance(setting, list | tuple):
        return f"a sequence of {len(setting)}"
    if isinstance(setting, torch.Tensor | np.ndarray):
        return "a number" if math.prod(setting.shape) == 1 else None
    return "a number" if isinstance(setting, numbers.Real) else None


def _bad_values(optimizer: optim.Optimizer, saved: Mapping[str, Any], index: int) -> Iterator[str]:
    """Describe the values that the next step would spread to the weights, or that stop learning."""
    ours, theirs = optimizer.param_groups[index], saved["param_groups"][index]
    earlier = "Use a checkpoint from before training diverged."
    for name, setting in theirs.items():
        if _has_nan(setting):
            yield f"param_groups[{index}][{name!r}] is NaN. {earlier}"
    for position, (parameter, key) in enumerate(zip(ours["params"], theirs["params"], strict=True)):
        for slot, value in saved["state"].get(key, {}).items():
            place = f"The saved {slot} of {_place(ours, index, position)}"
            if not (torch.is_tensor(value) and slot in (*_ELEMENTWISE, *_FACTORED)):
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
