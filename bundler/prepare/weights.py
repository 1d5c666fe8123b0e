"""`load_weights`: torch's `load_state_dict`, checked, and all or nothing.

Only a module's own hooks know which keys and shapes it accepts. So the checks run inside torch's
load, as each module's last pre-hook, and see just what torch is about to write. Where only torch's
own code is involved, writing waits until all have passed. Other code may read the weights as they
arrive, or fail afterwards, so then they are written at once and a snapshot undoes that.
"""

import collections
import contextlib
import functools
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from bundler import notices
from bundler.prepare import legacy, misfits, wrappers
from bundler.prepare.checkpoints import EXTRA_STATE, Source, Weights, read_weights
from bundler.prepare.slots import Slot, modules_by_prefix, own_slots, slots_by_key
from bundler.prepare.snapshots import Snapshot, copied, has_extra_state
from inflaters.errors import InvalidTypeError, InvalidValueError, ModelError
from mobile_runtime.torch_errors import TorchFailure, cause

# These read and edit the state dict, and change nothing in the module before the pre-hooks.
_PLAIN_LOADERS = {
    kind._load_from_state_dict for kind in (nn.Module, nn.BatchNorm2d, nn.InstanceNorm2d)
}


class SkippedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def load_weights(
    module: nn.Module, source: Source, *, strict: bool = True, assign: bool = False
) -> SkippedKeys:
    """Load all of `source` into `module`, or raise one error that lists what is wrong.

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
    slots = slots_by_key(modules)
    weights = wrappers.refit(read_weights(source, assign=assign), modules, slots)
    if weights.scripted:
        _unscript(weights, modules, slots)
    legacy.upgrade(weights, modules)
    _separate(weights.state, slots)
    own_code = _has_loading_code(modules)
    deferred = not (assign or own_code) and _only_copies(slots, weights.state)
    load = _Load(modules, slots, weights, assign=assign, deferred=deferred)
    if deferred:
        load.run()
        skipped = load.verdict(strict)
        _write(load.writes)
        return skipped

    # Detached, as torch would set requires_grad on a parameter that it assigns.
    state = {key: _detached(value) for key, value in weights.state.items()}
    if own_code and weights.borrowed:
        state = copied(state) if assign else _shielded(state, slots)
    weights.state.update(state)
    snapshot = Snapshot(load.distinct, slots.values())
    try:
        load.run()
        load.check_unseen(snapshot)
        skipped = load.verdict(strict)
        if assign:
            load.retie()
            if empty := _left_on_meta(module):
                notices.warn(
                    f"Still on the meta device, as no state dict holds them: {', '.join(empty)}. "
                    "Compute these buffers again before running the module."
                )
    except BaseException:
        snapshot.restore()
        raise
    return skipped


class _Load:
    """One pass of `load_state_dict`, and what it came across."""

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        slots: Mapping[str, Slot],
        weights: Weights,
        *,
        assign: bool,
        deferred: bool,
    ) -> None:
        self.root, self.slots, self.weights = modules[""], slots, weights
        self.assign, self.deferred = assign, deferred
        self.distinct = list({id(module): module for module in modules.values()}.values())
        self.seen: set[str] = set()
        self.loaded: dict[int, tuple[str, Any]] = {}  # each tensor's first key, and its value
        self.writes: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.problems: dict[str, list[str]] = collections.defaultdict(list)
        # torch's own lists, which outlive its error: missing keys, unexpected keys and messages.
        self.lists: tuple[list[str], ...] = ([], [], [])

    def run(self) -> None:
        state: Any = collections.OrderedDict(self.weights.state)
        state._metadata = self.weights.metadata
        options = {"assign": True} if self.assign else {}  # an override may not know of it
        try:
            with self._watching():
                self.root.load_state_dict(state, strict=False, **options)
        except TorchFailure as error:
            if self.lists[2] and str(error).startswith("Error(s) in loading state_dict"):
                return
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise ModelError(
                f"{self._headline()} Its loading code raised {type(error).__name__}: "
                f"{cause(error)} (in {frame.name}, {frame.filename}:{frame.lineno}). Check that "
                f"the source was saved from this kind of module.{misfits.listing(self.problems)}"
            ) from error

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        # Directly, as a ScriptModule runs these hooks but will not register them.
        tables: list[Any] = [module._load_state_dict_pre_hooks for module in self.distinct]
        try:
            for module, table in zip(self.distinct, tables, strict=True):
                table[self] = functools.partial(self._inspect, module)
            yield
        finally:
            for table in tables:
                table.pop(self, None)

    def _inspect(self, module: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        self.lists = rest[2:]
        for slot in own_slots(module):
            key = prefix + slot.name
            if key not in state or not slot.is_saved:
                continue
            self.seen.add(key)
            value = state[key]
            found = misfits.misfit(slot, value, assign=self.assign) or self._untied(key, value)
            if found:
                self.problems[found[0]].append(f"{key}: {found[1]}")
            elif self.deferred:
                self.writes.append((slot.tensor, value))
            if found or self.deferred:
                del state[key]

    def _untied(self, key: str, value: Any) -> misfits.Misfit | None:
        if key not in self.slots:  # a hook has only just made it
            return None
        first, other = self.loaded.setdefault(id(self.slots[key].tensor), (key, value))
        return None if misfits.are_equal(other, value) else (misfits.UNTIED, f"tied to {first}")

    def check_unseen(self, snapshot: Snapshot) -> None:
        """The tensors that a module filled by itself, without calling torch's loader."""
        for key, slot in slots_by_key(modules_by_prefix(self.root)).items():
            if key in self.seen or key not in self.weights.state or is_lazy(slot.tensor):
                continue
            old = self.slots.get(key)
            before = snapshot.values_of(old) if old else torch.zeros(())
            if found := misfits.non_finite(slot.tensor, slot._replace(tensor=before)):
                self.problems[misfits.NOT_FINITE].append(f"{key}: {found}")

    def verdict(self, strict: bool) -> SkippedKeys:
        missing, unexpected, messages = (list(dict.fromkeys(keys)) for keys in self.lists)
        missing = [key for key in missing if key not in self.seen and not self._twin_of(key)]
        sections = {**self.problems, misfits.REFUSED: messages}
        if strict:
            one_sided = misfits.one_sided(missing, unexpected, self.slots, self.weights.state)
            sections = one_sided | sections
        if text := misfits.listing(sections):
            raise InvalidValueError(self._headline() + text)
        return SkippedKeys(missing, unexpected)

    def _twin_of(self, key: str) -> str | None:
        """The key under which this tensor was loaded. safetensors keeps only one of a tie."""
        first = key in self.slots and self.loaded.get(id(self.slots[key].tensor))
        return first[0] if first else None

    def retie(self) -> None:
        """torch assigns each name a tensor of its own."""
        for key, slot in self.slots.items():
            twin = self._twin_of(key)
            tensor = twin and dict(self.slots[twin].table.items()).get(self.slots[twin].name)
            if not isinstance(tensor, torch.Tensor) or slot.name not in slot.table:
                continue
            if twin != key:
                setattr(slot.owner, slot.name, tensor)
            elif slot.tensor.requires_grad and not tensor.requires_grad:
                tensor.requires_grad_()  # torch sees to this only for an nn.Parameter

    def _headline(self) -> str:
        return f"Cannot load {self.weights.name} into {type(self.root).__name__}; nothing changed."


def _unscript(
    weights: Weights, modules: Mapping[str, nn.Module], slots: Mapping[str, Slot]
) -> None:
    """TorchScript saves non-persistent buffers too, and calls every module version 1."""
    for key, slot in slots.items():
        if not slot.is_saved:
            weights.state.pop(key, None)
    for prefix, module in modules.items():
        weights.metadata[prefix[:-1]] = {"version": module._version}


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_meta or value.is_nested)
    )


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _homes(slots: Mapping[str, Slot]) -> dict[int, list[str]]:
    """The keys that lie in each block of the module's memory."""
    homes: dict[int, list[str]] = {}
    for key, slot in slots.items():
        if _is_plain(slot.tensor):
            homes.setdefault(_address(slot.tensor), []).append(key)
    return homes


def _separate(state: dict[str, Any], slots: Mapping[str, Slot]) -> None:
    """Copy the values that lie in the module's memory under another key, before it changes."""
    homes = _homes(slots)
    for key, value in state.items():
        if _is_plain(value) and key not in homes.get(_address(value), [key]):
            state[key] = value.detach().clone()


def _has_loading_code(modules: Mapping[str, nn.Module]) -> bool:
    stock = getattr(modules[""].load_state_dict, "__func__", None) is nn.Module.load_state_dict
    return not (stock and all(map(_loads_plainly, modules.values())))


def _loads_plainly(module: nn.Module) -> bool:
    return getattr(module._load_from_state_dict, "__func__", None) in _PLAIN_LOADERS and not (
        module._load_state_dict_pre_hooks
        or module._load_state_dict_post_hooks
        or has_extra_state(module)
    )


def _only_copies(slots: Mapping[str, Slot], state: Mapping[str, Any]) -> bool:
    """Whether each write is a `copy_` that cannot fail once the checks have passed."""
    return (
        not torch.__future__.get_swap_module_params_on_conversion()
        and all(_is_writable(slot.tensor) for slot in slots.values() if slot.is_saved)
        and all(_is_plain(value) for key, value in state.items() if key in slots)
    )


def _is_writable(tensor: torch.Tensor) -> bool:
    return _is_plain(tensor) and not tensor.is_inference() and 0 not in tensor.stride()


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


def _shielded(state: Mapping[str, Any], slots: Mapping[str, Slot]) -> dict[str, Any]:
    """Stand-ins that the module's code can change or keep without touching the caller's."""
    own = _homes(slots)
    shielded = {}
    for key, value in state.items():
        if _is_plain(value) and not key.endswith(EXTRA_STATE):
            with contextlib.suppress(RuntimeError):  # memory that torch did not allocate
                # A lazy clone takes no memory until something writes to it.
                shielded[key] = value if _address(value) in own else torch._lazy_clone(value)
    return {key: shielded[key] if key in shielded else copied(state[key]) for key in state}


def _left_on_meta(module: nn.Module) -> list[str]:
    return [
        key
        for key, slot in slots_by_key(modules_by_prefix(module)).items()
        if not slot.is_saved and slot.tensor.is_meta
    ]
