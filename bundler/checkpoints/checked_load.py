"""One pass of torch's `load_state_dict`, with our checks inside it.

Only a module's own hooks know which keys and shapes it accepts. So the checks run as each module's
last pre-hook, and see just what torch is about to write.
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

from bundler.checkpoints import misfits
from bundler.checkpoints.backups import Backup
from bundler.checkpoints.files import Weights
from bundler.checkpoints.members import Member, members_by_key, modules_by_prefix, own_members
from inflaters.errors import InvalidValueError, ModelError
from inflaters.user_code import user_code
from mobile_runtime.support import cause


class SkippedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class CheckedLoad:
    """One checked load. If `deferred`, it writes nothing, and lists the copies in `writes`."""

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        members: Mapping[str, Member],
        weights: Weights,
        *,
        assign: bool,
        deferred: bool,
    ) -> None:
        self.root, self.members, self.weights = modules[""], members, weights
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
        with user_code(self._failure), self._watching():
            self.root.load_state_dict(state, strict=False, **options)

    def _failure(self, error: Exception) -> ModelError | None:
        if self.lists[2] and str(error).startswith("Error(s) in loading state_dict"):
            return None  # `verdict` reports torch's messages together with ours
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return ModelError(
            f"{self._headline()} Its loading code raised {type(error).__name__}: "
            f"{cause(error)} (in {frame.name}, {frame.filename}:{frame.lineno}). Check that "
            f"the source was saved from this kind of module.{misfits.listing(self.problems)}"
        )

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        # Edit the tables directly, as a ScriptModule runs these hooks but will not register them.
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
        for member in own_members(module):
            key = prefix + member.name
            if key not in state or not member.is_saved:
                continue
            self.seen.add(key)
            value = state[key]
            found = misfits.misfit(member, value, assign=self.assign) or self._untied(key, value)
            if found:
                self.problems[found[0]].append(f"{key}: {found[1]}")
            elif self.deferred:
                self.writes.append((member.tensor, value))
            if found or self.deferred:
                del state[key]

    def _untied(self, key: str, value: Any) -> misfits.Misfit | None:
        if key not in self.members:  # a hook has only just made it
            return None
        first, other = self.loaded.setdefault(id(self.members[key].tensor), (key, value))
        return None if misfits.are_equal(other, value) else (misfits.UNTIED, f"tied to {first}")

    def check_unseen(self, backup: Backup) -> None:
        """Check the tensors that a module filled by itself, without calling torch's loader."""
        for key, member in members_by_key(modules_by_prefix(self.root)).items():
            if key in self.seen or key not in self.weights.state or is_lazy(member.tensor):
                continue
            old = self.members.get(key)
            before = backup.values_of(old) if old else torch.zeros(())
            if found := misfits.non_finite(member.tensor, member._replace(tensor=before)):
                self.problems[misfits.NOT_FINITE].append(f"{key}: {found}")

    def verdict(self, strict: bool) -> SkippedKeys:
        missing, unexpected, messages = (list(dict.fromkeys(keys)) for keys in self.lists)
        missing = [key for key in missing if key not in self.seen and not self._loaded_key(key)]
        sections = {**self.problems, misfits.REFUSED: messages}
        if strict:
            one_sided = misfits.one_sided(missing, unexpected, self.members, self.weights.state)
            sections = one_sided | sections
        if text := misfits.listing(sections):
            raise InvalidValueError(self._headline() + text)
        return SkippedKeys(missing, unexpected)

    def _loaded_key(self, key: str) -> str | None:
        """Return the key under which this tensor was loaded, which differs for a tied weight."""
        first = key in self.members and self.loaded.get(id(self.members[key].tensor))
        return first[0] if first else None

    def retie(self) -> None:
        """Tie shared tensors again, as assign=True gives each name a tensor of its own."""
        for key, member in self.members.items():
            twin = self._loaded_key(key)
            tensor = twin and dict(self.members[twin].table.items()).get(self.members[twin].name)
            if not isinstance(tensor, torch.Tensor) or member.name not in member.table:
                continue
            if twin != key:
                setattr(member.owner, member.name, tensor)
            elif member.tensor.requires_grad and not tensor.requires_grad:
                tensor.requires_grad_()  # torch sees to this only for an nn.Parameter

    def _headline(self) -> str:
        return f"Cannot load {self.weights.name} into {type(self.root).__name__}; nothing changed."
