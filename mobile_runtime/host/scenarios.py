"""Expands a stored scenario into calls, and gathers their results into one trial."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.decoding import (
    SHARE_BUFFERS,
    fed_integers,
    generation_flaw,
    stated_context,
)
from mobile_runtime.manifest.model import Key, Manifest
from mobile_runtime.manifest.steps import Decoding, Step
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
        own = _own_calls(model, (method, index), step, picked, timing)
        if not timing and step is steps[-1][1]:
            own = itertools.chain(own, _call_at_the_end(model, manifest, (method, index), step))
        for number, call in enumerate(own):
            # The first call of a step has no state to be fed, and takes what is stored.
            ready = (fed for link, fed in links.items() if number or link.step < step.position)
            keep = step.position if step.position in needed else None
            feeds = (*itertools.chain(*ready), *call.feeds)
            calls.append(structs.replace(call, feeds=feeds, keep=keep))
    return calls


def _own_calls(model: ModelInfo, key: Key, step: Step, picked: int, timing: bool) -> Iterator[Call]:
    """Yield a step's calls, with their chunks or tokens."""
    if chunks := step.chunks:
        keys = model.engine_keys(key[0], chunks.keys)
        for start in chunks.starts:
            yield Call(*key, (Chunk(keys, chunks.axis, start, chunks.size),))
    elif decoding := step.decoding:
        # Recorded tokens are fed, so that one near tie does not spoil the rest. Without any, the
        # worker picks its own; timing needs none, as a call's work does not depend on them.
        free = [0 if timing else -1 - picked - number for number in range(decoding.count)]
        tokens, prompt = [*decoding.prompt, *(decoding.generated or free)], len(decoding.prompt)
        for start, end in decoding.spans():
            yield Call(
                *key,
                _token_feeds(model, key[0], decoding, tokens[start:end], start),
                row=end - start - 1 if end >= prompt and not timing else None,
                callee=decoding.prefill if end <= prompt else "",
            )
    else:
        yield Call(*key)


def _call_at_the_end(model: ModelInfo, manifest: Manifest, key: Key, step: Step) -> Iterator[Call]:
    """Yield a call at the last position of the stated context, which too short a cache refuses.

    Only a cache that the model keeps itself, and is told the position in, can be tried so.
    """
    decoding, context = step.decoding, stated_context(model)
    own_cache = manifest.method(key[0]).stateful and not _passes_state(step)
    if not (context and own_cache and decoding and decoding.cached and decoding.positions):
        return
    if not decoding.mask and decoding.tokens.size <= 1:
        feeds = _token_feeds(model, key[0], decoding, decoding.prompt[-1:], context - 1)
        yield Call(*key, feeds, row=0)


def _passes_state(step: Step) -> bool:
    return any(link.step == step.position for link in step.links)


def _token_feeds(
    model: ModelInfo, method: str, decoding: Decoding, tokens: Sequence[int], start: int
) -> tuple[Feed, ...]:
    return tuple(
        Integers(model.engine_keys(method, form.keys), form.dtype, shape, values)
        for form, shape, values in fed_integers(decoding, tokens, start)
    )


def gathered(model: ModelInfo, manifest: Manifest, key: Key, trials: Sequence[Trial]) -> Trial:
    """Return the trials of a scenario's calls as one, whose leaves are those of all its steps."""
    steps, remaining = manifest.steps(key), iter(trials)
    if not steps:
        return trials[0]
    parts: list[Trial] = []
    for (method, _), step in steps:
        if calls := list(itertools.islice(remaining, step.calls)):
            part = _step_trial(step, calls, (step.position,) if steps[1:] else ())
            parts.append(replace(part, hint=_state_hint(model, method, parts)))
    flaws = [
        generation_flaw(model, method, step.decoding, _passes_state(step))
        for (method, _), step in steps
        if step.decoding
    ]
    if at_the_end := next(remaining, None):
        trials = trials[:-1]
        flaws += [_context_flaw(model, at_the_end.error)] if at_the_end.error else []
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
        flaw=next(filter(None, flaws), ""),
    )


def _context_flaw(model: ModelInfo, error: str) -> str:
    return (
        f"the program states a context of {stated_context(model):,} tokens, but fails at the last "
        f"of them ({error}). Export it with a cache of that length, or state the cache's own in "
        "get_max_context_len and get_max_seq_len"
    )


def _state_hint(model: ModelInfo, method: str, earlier: Sequence[Trial]) -> str:
    """Return a hint if this method has its own copy of a buffer that an earlier step changed."""
    for other in reversed(earlier):
        if other.method != method and model.has_private_state(other.method):
            return (
                f"{other.method} and {method} each have their own copy of any buffer, so {method} "
                f"does not see what {other.method} changes. To share it, export with "
                f"{SHARE_BUFFERS}"
            )
    return ""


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
