"""Reads the steps of scenarios, and refuses any that do not fit together."""

import msgspec

from mobile_runtime.manifest.model import Manifest, Role, StoredSample
from mobile_runtime.manifest.steps import Step
from mobile_runtime.support.limits import Limits


def read_step(text: str) -> Step:
    try:
        return msgspec.json.decode(text, type=Step)
    except msgspec.DecodeError as error:
        raise ValueError(f"a scenario's step is malformed ({error})") from error


def check_scenarios(manifest: Manifest, where: str) -> None:
    for method in manifest.methods:
        if any(sample.step for sample in method.samples[: method.count]):
            raise ValueError("a scenario's step stands among the samples")
    for name, steps in manifest.scenarios.items():
        in_order = [step.position for _, step in steps] == list(range(len(steps)))
        if not name or not in_order or not all(_fits(x, manifest.sample(key)) for key, x in steps):
            raise ValueError("a scenario's steps do not fit together")
    calls = sum(step.calls for steps in manifest.scenarios.values() for _, step in steps)
    Limits.current().check("calls", calls, where)


def _fits(step: Step, sample: StoredSample) -> bool:
    places = [link.keys for link in step.links]
    places += [own.keys for own in step.decoding.inputs] if step.decoding else []
    places += [step.chunks.keys] if step.chunks else []
    if any(keys[0] not in range(len(sample.arguments)) for keys in places):
        return False
    if chunks := step.chunks:
        whole = sample.arguments[int(chunks.keys[0])]
        shape = whole.tensor.layout.shape if whole.tensor and whole.role is Role.CHUNKED else ()
        if step.decoding or shape[chunks.axis : chunks.axis + 1] != (chunks.length,):
            return False
    return all(link.step <= step.position for link in step.links)
