"""Finds the weights, or an optimizer's state, in a checkpoint of any common layout."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from bundler.sources import arrays
from bundler.targets.torchscript.copies import loaded
from inflaters.errors import FormatError, InvalidTypeError, InvalidValueError
from mobile_runtime.api import LoadedModel
from mobile_runtime.formats import open_model, recognise
from mobile_runtime.support import PathLike, as_path, reading

Source = Mapping[str, Any] | nn.Module | LoadedModel | PathLike

EXTRA_STATE = "_extra_state"
_WEIGHTS_KEYS = (
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "module",
    "net",
    "network",
    "weights",
    "params",
)
_OPTIMIZER_KEYS = (
    "optimizer",
    "optimizer_state_dict",
    "optimizer_state",
    "optimizer_states",
    "optim",
    "opt",
)


@dataclass(frozen=True)
class Weights:
    """The weights found in a source. Both dicts are copies, which the load may edit."""

    name: str  # for messages
    state: dict[str, Any]
    metadata: dict[str, dict[str, Any]]  # by module path, as in a state dict's `_metadata`
    scripted: bool
    borrowed: bool  # whether the values in `state` are the caller's


def read_weights(source: Source, *, assign: bool) -> Weights:
    if isinstance(source, LoadedModel):
        source = source.path
    name, content = _opened(source, "the state dict", keep=assign)
    scripted = isinstance(content, torch.jit.ScriptModule)
    if isinstance(content, nn.Module):
        content = content.state_dict()
        if scripted and not content:
            raise InvalidValueError(
                f"Cannot load {name}: it has no named weights, as happens when a model is frozen. "
                "Use the model from before freezing, or its checkpoint."
            )
    if not isinstance(content, Mapping):
        raise InvalidTypeError(
            f"Cannot load weights from {type(content).__name__}"
            f"{'' if content is source else f', which is all that {name} holds'}. "
            "Pass a state dict, a checkpoint, a TorchScript model, or the path of one."
        )
    state = _weights_in(content, name)
    if odd := [key for key in state if not isinstance(key, str)]:
        raise InvalidTypeError(
            f"Cannot load {name}: the key {odd[0]!r} is not a name. Pass module.state_dict()."
        )
    saved = getattr(state, "_metadata", None) or {}
    if not (isinstance(saved, Mapping) and all(isinstance(x, Mapping) for x in saved.values())):
        raise InvalidValueError(
            f"Cannot load {name}: its _metadata is not a dict for each module. "
            "Save module.state_dict() again."
        )
    # torch notes assign=True in the metadata that it is given, where later loads obey it.
    metadata = {
        path: {
            key: copy.deepcopy(value)
            for key, value in entry.items()
            if key != "assign_to_params_buffers"
        }
        for path, entry in saved.items()
    }
    return Weights(name, dict(state), metadata, scripted, not isinstance(source, str | os.PathLike))


def read_optimizer(source: Mapping[str, Any] | PathLike) -> tuple[str, Mapping[str, Any]]:
    """Return a name for the source to use in messages, and the optimizer's state in it."""
    name, content = _opened(source, "the saved state", keep=False)
    if not isinstance(content, Mapping):
        raise InvalidTypeError(
            f"Cannot load an optimizer from {type(content).__name__}. Pass the result of "
            "bundler.optimizer_state(optimizer), a checkpoint that holds it, or the path of one."
        )
    if "param_groups" in content:
        return name, content
    held = [content[key] for key in _OPTIMIZER_KEYS if key in content]
    held = [one for item in held for one in (item if isinstance(item, list) else [item])]
    found = [item for item in held if isinstance(item, Mapping) and "param_groups" in item]
    if len(found) > 1:
        raise InvalidValueError(
            f"Cannot load {name}: it holds {len(found)} optimizers. "
            "Open it with torch.load, and pass the one that you mean."
        )
    if not found:
        raise InvalidValueError(
            f"Cannot load {name}: it has no param_groups, and no optimizer under a usual key. "
            "Pass the result of bundler.optimizer_state(optimizer), or save that as 'optimizer'."
        )
    return name, found[0]


def _opened(source: object, name: str, *, keep: bool) -> tuple[str, Any]:
    """Return a name for the source to use in messages, and its content.

    With `keep`, the tensors will outlive the call, so they must not depend on the file.
    """
    if not isinstance(source, str | os.PathLike):
        return "the model given" if isinstance(source, nn.Module) else name, source
    path = as_path(source)
    with reading(path) as file:
        head = file.read(64)
    try:
        reader = arrays.reader_for(path, head)
        if reader is None and (format := recognise(head)):
            if not format.named_weights:
                raise FormatError(
                    f"It is an {format.title} program, whose weights have no names. "
                    "Use its checkpoint."
                )
            return str(path), _read_model(path)
        if reader is None:
            raise FormatError(_what_else(head))
        content = _read_safetensors(path) if reader is arrays.read_safetensors else reader(path)
    except arrays.IsAModelError:
        return str(path), _read_model(path)
    except FormatError as error:
        raise FormatError(f"Cannot load {path}. {error}") from error
    if reader is arrays.read_numpy and isinstance(content, dict):
        content = {key: _as_tensor(array) for key, array in content.items()}
    if reader is arrays.read_safetensors and keep:  # it maps the file, which may be overwritten
        content = {key: tensor.clone() for key, tensor in content.items()}
    return str(path), content


def _read_model(path: PathLike) -> nn.Module:
    with open_model(path) as model:
        return loaded(model)


def _read_safetensors(path: PathLike) -> dict[str, torch.Tensor]:
    from safetensors.torch import load_file

    with arrays.safetensors_errors():
        return load_file(path)


def _what_else(head: bytes) -> str:
    if not head:
        return "It is empty. Save or download it again."
    if head.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer, not the file itself. Run `git lfs pull`."
    return "Its format is unknown. Use a file from torch.save, .safetensors, .npz or TorchScript."


def _as_tensor(array: Any) -> Any:
    try:
        return torch.from_numpy(np.asarray(array, array.dtype.newbyteorder("=")))
    except TypeError:  # such as text, which is reported with the other misfits
        return array


def _weights_in(content: Mapping[Any, Any], name: str) -> Mapping[Any, Any]:
    inner = {
        key: value
        for key, value in content.items()
        if _holds_tensors(value) and not str(key).endswith(EXTRA_STATE)
    }
    usual = [key for key in _WEIGHTS_KEYS if key in inner]
    if len(usual) == 1:
        return _weights_in(inner[usual[0]], name)
    if usual or (inner and not any(map(torch.is_tensor, content.values()))):
        keys = usual or list(inner)
        raise InvalidValueError(
            f"Cannot tell where {name} keeps the weights: it has tensors under "
            f"{', '.join(map(repr, keys))}. Pass the one that you mean, such as "
            f"checkpoint[{keys[0]!r}]."
        )
    # A module without weights leaves an empty dict, and no tensors to tell it by.
    empty = [key for key in _WEIGHTS_KEYS if isinstance(content.get(key), Mapping)]
    return content[empty[0]] if empty and not content[empty[0]] else content


def _holds_tensors(value: object, depth: int = 3) -> bool:
    if depth == 0 or not isinstance(value, Mapping):
        return False
    return any(torch.is_tensor(item) or _holds_tensors(item, depth - 1) for item in value.values())
