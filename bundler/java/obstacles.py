"""Finds the samples of a .pte that ExecuTorch's Java API cannot run."""

from collections.abc import Iterator, Sequence

from mobile_runtime.formats.executorch import FlatValue, Plan, ProgramInfo
from mobile_runtime.manifest import Key, Manifest, Step

_DTYPES = ("uint8", "int8", "int32", "int64", "float16", "float32", "float64")
_SCALARS = ("bool", "int", "float")


def java_obstacles(model: ProgramInfo, manifest: Manifest) -> dict[Key, str]:
    """Return why Java cannot run a sample or a scenario, for each that it cannot."""
    plans = model.container.plans
    found = {}
    for key in manifest.runnable():
        steps = manifest.steps(key) or [(key, Step(position=0))]
        reasons = _obstacles([(plans[method], step) for (method, _), step in steps])
        if reason := next(reasons, None):
            found[key] = reason
    return found


def _obstacles(steps: Sequence[tuple[Plan, Step]]) -> Iterator[str]:
    for plan, step in steps:
        if step.decoding and step.decoding.prefill:
            yield f"{step.decoding.prefill} and {plan.name} need one cache, which Java keeps apart"
        for verb, values in (("takes", plan.inputs), ("returns", plan.outputs)):
            for what in filter(None, map(_unsupported, values)):
                yield f"{plan.name} {verb} {what}, which Java cannot pass on"
        taken_apart = list(plan.outputs) if step.chunks or step.decoding else []
        if step.chunks:
            taken_apart += [x for x in plan.inputs if len(x.shape) > step.chunks.axis]
        if any(list(value.order) != sorted(value.order) for value in taken_apart):
            yield f"{plan.name} has a channels-last tensor, which Java cannot cut or join"
    sharing = dict.fromkeys(plan.name for plan, _ in steps if plan.shares_buffers)
    if len(sharing) > 1:
        yield f"{' and '.join(sharing)} share buffers, which Java's Module keeps apart"


def _unsupported(value: FlatValue) -> str | None:
    if value.type == "Tensor":
        return None if value.dtype in _DTYPES else f"a tensor of {value.dtype}"
    if value.type in _SCALARS:
        return None
    return {"NoneType": "None", "str": "a string"}.get(value.type, "a list")
