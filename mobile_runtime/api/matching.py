"""Pairs the samples of a new model with those of an old one, by inputs and by name."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from mobile_runtime.manifest.model import Key, Manifest, StoredSample
from mobile_runtime.wire.results import SampleTiming


@dataclass(frozen=True)
class Identity:
    group: Hashable  # only samples of one group can match, such as those of one method
    label: str | int
    inputs: Hashable | None  # equal for equal inputs; None where they cannot be read

    @classmethod
    def of_stored(cls, manifest: Manifest, key: Key) -> "Identity":
        method = manifest.method(key[0])
        keys = [own for own, _ in manifest.steps(key)] or [key]
        inputs = None if method.opaque else tuple((k[0], _inputs(manifest.sample(k))) for k in keys)
        return cls(method.name, method.label(key[1]), inputs)

    @classmethod
    def of_timing(cls, row: SampleTiming, device: str) -> "Identity":
        # A scenario's digest covers only its first step, and no prompt, so its name counts too.
        steps = [(row.sample, step.method, step.calls) for step in row.steps]
        inputs = None if row.inputs is None else (row.inputs, *steps)
        return cls((device, row.threads, row.method), row.sample, inputs)

    def has_other_inputs(self, other: "Identity") -> bool:
        return None not in (self.inputs, other.inputs) and self.inputs != other.inputs


def _inputs(sample: StoredSample) -> Hashable:
    values = tuple(
        # As text, NaN equals itself.
        (x.kind, repr(x.scalar), x.checksum, x.tensor and (x.tensor.dtype, x.tensor.layout.shape))
        for x in sample.values()
    )
    step = sample.step
    return values, step and (step.links, step.chunks, step.decoding and step.decoding.prompt)


_LIKENESSES: Sequence[Callable[[Identity], Hashable | None]] = (  # the closest first
    lambda x: (x.group, x.label, x.inputs),
    lambda x: None if x.inputs is None else (x.group, x.inputs),
    lambda x: (x.group, x.label),
)


def match(old: Sequence[Identity], new: Sequence[Identity]) -> dict[int, int]:
    """Return the position in `new` for each position in `old` that has a match, in order."""
    found: dict[int, int] = {}
    for likeness in _LIKENESSES:
        taken, free = set(found.values()), dict[Hashable, list[int]]()
        for position, sample in enumerate(new):
            if position not in taken and (key := likeness(sample)) is not None:
                free.setdefault(key, []).append(position)
        for position, sample in enumerate(old):
            if position not in found and (alike := free.get(likeness(sample))):
                found[position] = alike.pop(0)
    return dict(sorted(found.items()))


def identities(manifest: Manifest) -> dict[Key, Identity]:
    return {key: Identity.of_stored(manifest, key) for key in manifest.runnable()}


def surviving(old: Manifest, new: Manifest, *, by_inputs: bool = True) -> dict[Key, Key | None]:
    """Map each old sample that has a match to its new key, or to None if its inputs changed.

    Without `by_inputs`, match by name only. Two runtimes store the same arguments differently.
    """
    before, after = (
        {key: one if by_inputs else replace(one, inputs=None) for key, one in side.items()}
        for side in (identities(old), identities(new))
    )
    old_keys, new_keys, found = list(before), list(after), dict[Key, Key | None]()
    for ours, theirs in match(list(before.values()), list(after.values())).items():
        then, now = old_keys[ours], new_keys[theirs]
        shortened = _tokens(new, now) < _tokens(old, then)
        found[then] = None if shortened or before[then].has_other_inputs(after[now]) else now
    return found


def _tokens(manifest: Manifest, key: Key) -> int:
    return sum(step.decoding.count for _, step in manifest.steps(key) if step.decoding)
