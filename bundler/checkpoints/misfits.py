"""Finds what keeps a saved tensor from loading, and lists all such problems in one message."""

import cmath
import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from bundler.checkpoints.members import Member
from mobile_runtime.support import counted

# Each heads a section of the message, and carries its remedy.
NOT_TENSORS = "Not tensors (convert them with torch.as_tensor)"
SHAPES = "Wrong shape (build the module as it was trained, or drop these and pass strict=False)"
NOT_FINITE = "Not finite (use a checkpoint from before training diverged)"
TYPES = "Lost in the module's dtype (build the module in the source's dtype)"
NO_VALUES = "Without values in the source (save a module that holds real weights)"
ON_META = "On the meta device, with no memory to load into (pass assign=True)"
UNTIED = "Tied in the module, but different in the source (untie them, or drop one of each pair)"
REFUSED = "Refused by torch or by the module's hooks (correct the source as they say)"
_MISSING = "Missing from the source (add them, or pass strict=False to keep the module's own)"
_UNEXPECTED = "Unexpected in the source (rename them, or pass strict=False to skip them)"

Misfit = tuple[str, str]  # a heading, and the detail


def misfit(member: Member, value: Any, *, assign: bool) -> Misfit | None:
    own = member.tensor
    if not torch.overrides.is_tensor_like(value):
        return NOT_TENSORS, type(value).__name__
    if is_lazy(value):
        return None if is_lazy(own) else (NO_VALUES, "a lazy parameter that was never initialised")
    if is_lazy(own) or not isinstance(value, torch.Tensor):
        return None  # left to torch
    if value.shape != own.shape and (value.shape, own.shape) != ((1,), ()):  # as torch allows
        return SHAPES, f"{list(value.shape)} in the source, {list(own.shape)} in the module"
    if value.is_meta:
        return None if own.is_meta else (NO_VALUES, "on the meta device")
    if own.is_meta and not assign:
        return ON_META, str(list(own.shape))
    if found := non_finite(value, member):
        return NOT_FINITE, found
    if not assign and is_lost(value, own.dtype):
        return TYPES, f"{value.dtype} values that {own.dtype} cannot hold"
    return None


def non_finite(value: torch.Tensor, member: Member | None = None) -> str:
    """Describe how many NaNs and new infinities `value` has, or return "" if it has none.

    An infinity is not new if `member` already holds it, as a mask does.
    """
    if not (value.is_floating_point() or value.is_complex()):
        return ""
    try:
        # One pass and no temporary. Only a sum that is not finite calls for a closer look.
        if cmath.isfinite(_numbers(value).sum().item()):
            return ""
        value = _numbers(value)
        nans, infinite = (
            int(value.isnan().sum()),
            int((value.isinf() & ~_kept(value, member)).sum()),
        )
    except (RuntimeError, TypeError):  # a subclass or a packed dtype that has no arithmetic
        return ""
    counts = {"NaN value": nans, "infinite value": infinite}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def _numbers(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        tensor = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    return tensor.float() if tensor.itemsize == 1 else tensor


def _kept(value: torch.Tensor, member: Member | None) -> torch.Tensor:
    if member is None:
        return torch.tensor(False)
    if member.tensor.is_meta:  # nothing to compare with, so trust what looks like a mask
        return (value == -torch.inf) & member.is_buffer
    own = _numbers(member.tensor).to(value.device)
    if member.is_buffer:  # the pattern of a mask may differ from one instance to the next
        return ((value == -torch.inf) & (own == -torch.inf).any()) | (
            (value == torch.inf) & (own == torch.inf).any()
        )
    return value == own if value.numel() == own.numel() else torch.tensor(False)


def is_lost(value: torch.Tensor, dtype: torch.dtype) -> bool:
    """Return whether casting `value` to `dtype` would overflow or truncate, and not just round."""
    if value.dtype == dtype or dtype.is_complex:
        return False
    if value.is_complex():
        return True
    try:
        if not dtype.is_floating_point:
            exact = _numbers(value).cpu().double()
            # Averaging checkpoints leaves a fraction in counters such as num_batches_tracked.
            exact = exact if exact.ndim else exact.trunc()
            return not torch.equal(value.to(dtype).cpu().double(), exact)
        limit = torch.finfo(dtype).max
        if value.is_floating_point() and torch.finfo(value.dtype).max <= limit:
            return False
        value = _numbers(value).to(torch.double if value.dtype == torch.double else torch.float)
        return bool((value.isfinite() & (value.abs() > limit)).any())
    except (RuntimeError, TypeError):  # no arithmetic, so torch's own copy decides
        return False


def are_equal(first: Any, second: Any) -> bool:
    if first is second or not (torch.is_tensor(first) and torch.is_tensor(second)):
        return True
    try:
        return torch.equal(first.reshape(-1), second.to(first.device).reshape(-1))
    except (RuntimeError, TypeError, ValueError):  # meta, lazy or sparse: there is no telling
        return True


def one_sided(
    missing: Sequence[str],
    unexpected: Sequence[str],
    members: Mapping[str, Member],
    state: Mapping[str, Any],
) -> dict[str, list[str]]:
    """Return the message's sections for keys that only the module or only the source has."""
    shapes = {key: _shape(members[key].tensor if key in members else None) for key in missing}
    lines = []
    for key in unexpected:
        fitting = [name for name, shape in shapes.items() if shape == _shape(state.get(key))]
        likely = next(_renames(key, fitting), None)
        lines.append(f"{key}: did you mean {likely}?" if likely else key)
        shapes.pop(likely or "", None)
    return {_MISSING: list(missing), _UNEXPECTED: lines}


def _shape(value: Any) -> torch.Size | None:
    return value.shape if isinstance(value, torch.Tensor) and not is_lazy(value) else None


def _renames(key: str, names: list[str]) -> Iterator[str]:
    """Yield the names that `key` may have meant, with the likeliest and cheapest to find first."""
    yield from (name for name in names if key.endswith(f".{name}") or name.endswith(f".{key}"))
    owner, _, leaf = key.rpartition(".")
    alike = [name for name in names if name.rpartition(".")[2] == leaf]
    yield from alike if len(alike) == 1 else difflib.get_close_matches(key, alike, 1)
    siblings = [name for name in names if name.rpartition(".")[0] == owner]
    yield from difflib.get_close_matches(key, siblings, 1)


def listing(sections: Mapping[str, Sequence[str]]) -> str:
    return "".join(
        f"\n{heading}:" + "".join(f"\n  {line}" for line in lines)
        for heading, lines in sections.items()
        if lines
    )
