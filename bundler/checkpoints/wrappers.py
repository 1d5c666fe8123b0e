"""Matches checkpoint keys to a module when DataParallel or torch.compile wraps only one of them."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping

from torch import nn

from bundler.checkpoints.files import Weights

# By class name, as importing torch.compile's takes seconds.
_INNER = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "OptimizedModule": "_orig_mod",
}
_WRAPPERS = set(_INNER.values())


def inner_name(module: nn.Module | None) -> str | None:
    """Return the name of the attribute that holds the wrapped module, or None for no wrapper."""
    return next(filter(None, (_INNER.get(kind.__name__) for kind in type(module).__mro__)), None)


def without_wrappers(key: str) -> str:
    *path, leaf = key.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), leaf])


def refit(weights: Weights, modules: Mapping[str, nn.Module], known: Collection[str]) -> Weights:
    """Add or remove wrappers' prefixes in the keys, to match the module's `known` keys."""
    text = "".join([*weights.state, *modules])
    if not any(f"{name}." in text for name in _WRAPPERS):
        return weights

    def fitted(key: str, outer: str) -> str:
        return _route(key.removeprefix(outer), modules)

    def matches(keys: Iterable[str]) -> int:
        return len(set(keys).intersection(known))

    # A module may have a child of its own called "module", so take off only as much as helps.
    outer = max(
        _outer_prefixes(list(weights.state)),
        key=lambda outer: matches(fitted(key, outer) for key in weights.state),
    )
    renamed = {key: fitted(key, outer) for key in weights.state}
    if matches(renamed.values()) < matches(weights.state):
        return weights
    taken = {key for key, new in renamed.items() if key == new}
    state = {}
    for key, new in renamed.items():
        # Of two keys with one meaning, one keeps its name and is reported as unexpected.
        state[key if new in taken else new] = weights.state[key]
        taken.add(new)
    metadata = {  # a wrapper comes before what it wraps, so the inner entry wins
        fitted(prefix, outer).removesuffix("."): entry
        for path, entry in weights.metadata.items()
        if (prefix := path and f"{path}.").startswith(outer)
    }
    return dataclasses.replace(weights, state=state, metadata=metadata)


def _outer_prefixes(keys: list[str]) -> list[str]:
    prefixes = [""]
    for part in keys[0].split(".") if keys else ():
        longer = f"{prefixes[-1]}{part}."
        if part not in _WRAPPERS or not all(key.startswith(longer) for key in keys):
            break
        prefixes.append(longer)
    return prefixes


def _route(key: str, modules: Mapping[str, nn.Module]) -> str:
    """Follow `key` down the module, dropping the wrappers it lacks and adding those it has."""
    *path, leaf = key.split(".")
    prefix = _inside(modules, "")
    for part in path:
        if part not in _WRAPPERS or f"{prefix}{part}." in modules:
            prefix = _inside(modules, f"{prefix}{part}.")
    return prefix + leaf


def _inside(modules: Mapping[str, nn.Module], prefix: str) -> str:
    inner = inner_name(modules.get(prefix))
    return _inside(modules, f"{prefix}{inner}.") if inner else prefix
