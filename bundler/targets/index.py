"""The JSON that tells an app which samples and scenarios a model has. See docs/lookup.md."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mobile_runtime.formats import ModelInfo
from mobile_runtime.manifest import Decoding, Key, Manifest, ModelDigest, Step, input_digest

INDEX_VERSION = 1
Json = dict[str, Any]


def bundled_index(
    model: ModelInfo,
    manifest: Manifest,
    digest: ModelDigest | None,
    unchecked: Callable[[Key], str],
    left_out: Mapping[Key, str],
    not_in_java: Mapping[Key, str] | None = None,
) -> str:
    """Return the index, in ASCII. `unchecked` says why a step is not judged, if so.

    `left_out` has the samples and scenarios without a place among the scores, with the reasons.
    """
    samples = [
        _without_blanks(
            name=manifest.sample(key).name,
            digest=input_digest(manifest.sample(key)),
            reload=_needs_saved_state(manifest, key),
            left_out=left_out.get(key),
            not_in_java=(not_in_java or {}).get(key),
        )
        | {"steps": list(_steps(model, manifest, key, unchecked))}
        for key in manifest.runnable()
    ]
    index = _without_blanks(version=INDEX_VERSION, model=digest and str(digest), samples=samples)
    return json.dumps(index, separators=(",", ":"))


def _without_blanks(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _needs_saved_state(manifest: Manifest, key: Key) -> bool:
    """Return whether a scenario needs a reset first. A cache written by position does not."""
    return any(
        manifest.method(method).stateful and not (step.decoding and step.decoding.positions)
        for (method, _), step in manifest.steps(key)
    )


def _steps(
    model: ModelInfo, manifest: Manifest, first: Key, unchecked: Callable[[Key], str]
) -> Iterator[Json]:
    steps = manifest.steps(first) or [(first, Step(position=0))]
    for key, step in steps:
        (method, index), chunks = key, step.chunks
        links = [
            {"to": to, "step": link.step, "from": source}
            for link in step.links
            for to, source in model.engine_links(
                method, link.keys, steps[link.step][0][0], link.source
            )
        ]
        cut = chunks and {
            "to": model.engine_keys(method, chunks.keys),
            "axis": chunks.axis,
            "size": chunks.size,
            **_without_blanks(rate=chunks.rate),
        }
        yield {
            "method": method,
            "index": index,
            **_without_blanks(
                unchecked=unchecked(key),
                links=links,
                chunks=cut,
                generation=step.decoding and _generation(model, method, step.decoding),
            ),
        }


def _generation(model: ModelInfo, method: str, decoding: Decoding) -> Json:
    prompt = len(decoding.prompt)
    generated = decoding.generated or (0,) * decoding.count
    feeds = {
        "tokens": decoding.tokens,
        "start" if decoding.only_start else "positions": decoding.positions,
        "mask": decoding.mask,
    }
    return {
        "tokens": [*decoding.prompt, *generated],
        "prompt": prompt,
        "prefill": (decoding.most or prompt) if decoding.cached else prompt,
        **_without_blanks(prefill_method=decoding.prefill),
        "cached": decoding.cached,
        "feeds": [
            {
                "to": model.engine_keys(method, feed.keys),
                "with": content,
                "dtype": feed.dtype,
                "rank": feed.rank,
                **_without_blanks(size=feed.size),
            }
            for content, feed in feeds.items()
            if feed
        ],
    }
