"""Spells a stored scenario out as calls, and gathers what they gave into one trial."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.manifest.model import Key, Manifest
from mobile_runtime.manifest.steps import Decoding, IntegerInput, Step
from mobile_runtime.wire.leaves import Leaf
from mobile_runtime.wire.protocol import Call, Chunk, Feed, Integers, Keys, Link
from mobile_runtime.wire.trials import Trial


def calls_of(model: ModelInfo, manifest: Manifest, key: Key, *, timing: bool) -> list[Call]:
    """List the calls of a sample, or of the scenario that starts at `key`."""
    steps = manifest.steps(key)
    if not steps:
        return [Call(*key)]
    needed = {link.step for _, step in steps for link in step.links}
    calls: list[Call] = []
    for (method, index), step in steps:
        links = {
            link: [
                Link(keys, link.step, source)
                for keys, source in model.engine_links(
                    method, link.keys, steps[link.step][0][0], link.source
                )
            ]
            for link in step.links
        }
        picked = sum(call.row is not None for call in calls)
        for number, (feeds, row) in enumerate(_own_feeds(model, method, step, picked, timing)):
            # The first call of a step has no state to be fed, and takes what is stored.
            ready = (own for link, own in links.items() if number or link.step < step.position)
            keep = step.position if step.position in needed else None
            calls.append(Call(method, index, (*itertools.chain(*ready), *feeds), keep, row))
    return calls


def _own_feeds(
    model: ModelInfo, method: str, step: Step, picked: int, timing: bool
) -> Iterator[tuple[list[Feed], int | None]]:
    """Yield each call's chunk or tokens, and the row of its logits that gives the next token."""
    if chunks := step.chunks:
        keys = model.engine_keys(method, chunks.keys)
        for start in chunks.starts:
            yield [Chunk(keys, chunks.axis, start, chunks.size)], None
    elif decoding := step.decoding:
        # Recorded tokens are fed, so that one near tie does not spoil the rest. Without any, the
        # worker picks its own; timing needs none, as a call's work does not depend on them.
        free = [0 if timing else -1 - picked - number for number in range(decoding.count)]
        tokens = [*decoding.prompt, *(decoding.generated or free)]
        for start, end in decoding.spans():
            feeds = _decoding_inputs(decoding, tokens, start, end)
            chooses = end >= len(decoding.prompt) and not timing
            yield (
                [_integers(model.engine_keys(method, x.keys), x, values) for x, values in feeds],
                end - start - 1 if chooses else None,
            )
    else:
        yield [], None


def _decoding_inputs(
    decoding: Decoding, tokens: Sequence[int], start: int, end: int
) -> Iterator[tuple[IntegerInput, Sequence[int]]]:
    yield decoding.tokens, tokens[start:end]
    if decoding.positions:
        yield decoding.positions, [start] if decoding.only_start else range(start, end)
    if decoding.mask:
        yield decoding.mask, [1] * end


def _integers(keys: Keys, form: IntegerInput, values: Sequence[int]) -> Feed:
    padded = [*values, *[0] * (form.size - len(values))]
    return Integers(keys, form.dtype, (1, len(padded))[2 - form.rank :], padded)


def gathered(manifest: Manifest, key: Key, trials: Sequence[Trial]) -> Trial:
    """Return the trials of a scenario's calls as one, whose leaves are those of all its steps."""
    steps, remaining = manifest.steps(key), iter(trials)
    if not steps:
        return trials[0]
    parts = []
    for _, step in steps:
        if calls := list(itertools.islice(remaining, step.calls)):
            parts.append(_step_trial(step, calls, (step.position,) if steps[1:] else ()))
    error = trials[-1].error
    if error is not None:
        last = parts[-1]
        name = manifest.call_name((last.method, last.index), len(last.calls) - 1)
        error = f"{name}: {error}"
    return replace(
        parts[0],
        leaves=[] if error else [leaf for part in parts for leaf in part.leaves],
        randomness=next((trial.randomness for trial in trials if trial.randomness), ""),
        error=error,
        seen=tuple(sorted({word for trial in trials for word in trial.seen})),
        steps=tuple(parts),
    )


def _step_trial(step: Step, trials: Sequence[Trial], prefix: Keys) -> Trial:
    calls = [trial.leaves for trial in trials]
    if trials[-1].error is not None:
        return replace(trials[0], leaves=[], calls=calls)
    if step.decoding:  # only the logits that tokens are chosen from
        calls = [[replace(x[-1], keys=())] for x in calls[step.decoding.prefill_calls - 1 :]]
    calls = [[replace(leaf, keys=(*prefix, *leaf.keys)) for leaf in leaves] for leaves in calls]
    if not step.chunks and not step.decoding:
        return replace(trials[0], leaves=calls[0], calls=calls)
    by_keys: dict[Keys, list[Leaf]] = {}
    for leaf in itertools.chain(*calls):
        by_keys.setdefault(leaf.keys, []).append(leaf)
    return replace(trials[0], leaves=list(map(_joined, by_keys.values())), calls=calls)


def _joined(leaves: Sequence[Leaf]) -> Leaf:
    """Make one leaf of one output of many calls, so that each axis keeps its meaning if it can."""
    if any(leaf.values is None for leaf in leaves):
        return replace(leaves[0], dtype="object", values=None)
    filled = [leaf for leaf in leaves if leaf.dtype not in ("None", "empty")] or leaves
    arrays = [np.asarray(leaf.values) for leaf in filled]
    shapes = tuple(dict.fromkeys(array.shape for array in arrays))
    first, alike = shapes[0], len(set(map(len, shapes))) == 1
    varying = [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]
    if not alike or varying[1:]:
        values = np.concatenate([array.reshape(-1) for array in arrays])
    elif varying or (len(first) > 1 and first[0] == 1):  # or a batch of one
        values = np.concatenate(arrays, varying[0] if varying else 0)
    else:
        values = np.stack(arrays)
    widest = max(filled, key=lambda leaf: np.asarray(leaf.values).dtype == values.dtype)
    return replace(widest, values=values, joined=shapes)
