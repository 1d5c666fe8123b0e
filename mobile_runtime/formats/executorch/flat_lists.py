"""Translates between nested samples and results, and the flat lists that a method of a .pte has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.units import format_tensor
from mobile_runtime.formats.executorch.plans import FlatValue, Plan, Tree, filled
from mobile_runtime.manifest.model import WRITTEN, Kind, Role, Value
from mobile_runtime.wire.leaves import Leaf, output_leaves, walk
from mobile_runtime.wire.protocol import InputReport, path_of
from mobile_runtime.wire.trials import Trial

REFUSED = {
    Kind.CUSTOM: "custom TorchScript, which ExecuTorch cannot run. Pass the finished tensor",
    Kind.STR: "a string, which ExecuTorch cannot take. Export the method without it",
    Kind.DEVICE: "a device, which ExecuTorch cannot take. Export the method without it",
}


def refusal(kind: Kind, place: str) -> InvalidTypeError:
    return InvalidTypeError(f"Bundled input argument {place} is {REFUSED[kind]}.")


def placed(
    plan: Plan, names: Sequence[str], arguments: Sequence[Value], sample: str
) -> Iterator[tuple[int, str, Value]]:
    """Yield each leaf of a sample, with its position among the method's inputs and its name."""
    if len(arguments) != len(plan.arguments):
        raise InvalidTypeError(
            f"Sample {sample} has {len(arguments)} arguments, but the method takes "
            f"{len(plan.arguments)}. Make new samples for this model."
        )
    for name, argument, tree in zip(names, arguments, plan.arguments, strict=True):
        wanted = {path_of(keys): leaf for keys, leaf in walk(tree)}
        for path, value in argument.leaves(""):
            if value.role is Role.PLACEHOLDER and any(own.startswith(path) for own in wanted):
                wanted = {own: at for own, at in wanted.items() if not own.startswith(path)}
                continue
            place, position = f"{sample}.{name}{path}", wanted.pop(path, None)
            if value.kind in REFUSED:
                raise refusal(value.kind, place)
            if position is None or isinstance(position, int) == bool(value.annotation):
                raise InvalidValueError(
                    f"Bundled input argument {place} has no place in the exported method, whose "
                    f"{name} is {filled(tree, list(map(str, plan.inputs)))}. Change the sample."
                )
            if isinstance(position, int):
                _check(plan.inputs[position], value, place)
                yield position, place, value
        for path in wanted:
            raise InvalidValueError(f"Sample {sample} lacks {name}{path}. Add it.")


def _check(wanted: FlatValue, value: Value, place: str) -> None:
    tensor = value.tensor
    if tensor is None:
        if wanted.type == "Tensor" or value.scalar != wanted.value:
            raise InvalidValueError(
                f"Bundled input argument {place} is {value.scalar!r}, but the method was exported "
                f"with {wanted}, and ExecuTorch takes no other. To vary it, export it as a tensor."
            )
        return
    shape = tensor.layout.shape
    within = len(shape) == len(wanted.shape) and all(map(int.__le__, shape, wanted.shape))
    fits = within if wanted.dynamic else shape == wanted.shape
    if value.role is Role.CHUNKED:  # the runtime checks the size of each chunk
        fits = len(shape) == len(wanted.shape)
    if tensor.dtype.name != wanted.dtype or not fits:
        remedy = "Change the sample"
        if tensor.dtype.name == wanted.dtype:
            remedy += ", or export the method with dynamic shapes that allow it"
        raise InvalidValueError(
            f"Bundled input argument {place} is {format_tensor(tensor.dtype.name, shape)}, but "
            f"the method takes {wanted}. {remedy}."
        )


def check_strides(
    plan: Plan, names: Sequence[str], arguments: Sequence[Value], sample: str
) -> None:
    """Refuse another memory format."""
    for position, place, value in placed(plan, names, arguments, sample):
        layout = value.tensor and value.tensor.layout
        if layout and layout.strides != plan.inputs[position].strides(layout.shape):
            raise InvalidValueError(
                f"{place} has another memory format than this model takes, and would be misread. "
                "`model-bundler add MODEL --from SAMPLES` converts it."
            )


def nested(plan: Plan, trial: Trial) -> Trial:
    """Return a worker's flat report with the paths that the method's author gave."""
    inputs = trial.inputs
    if inputs is not None and len(inputs) == len(plan.inputs):
        inputs = [
            structs.replace(inputs[leaf], keys=(position, *keys))
            if isinstance(leaf, int)
            else InputReport((position, *keys), type(leaf).__name__)
            for position, tree in enumerate(plan.arguments)
            for keys, leaf in walk(tree)
        ]
    leaves = trial.leaves
    if trial.error is None and len(leaves) == len(plan.outputs):
        results = {at for _, at in walk(plan.result) if isinstance(at, int)}
        written = [leaf for at, leaf in enumerate(leaves) if at not in results]
        leaves = output_leaves(filled(plan.result, list(map(_unwrapped, leaves))))
        leaves += [replace(leaf, keys=(WRITTEN, number)) for number, leaf in enumerate(written)]
    return replace(trial, inputs=inputs, leaves=leaves, randomness="method" if plan.random else "")


def _unwrapped(leaf: Leaf) -> Tree:
    """Return a number as Python's own, since a list of numbers counts as one leaf."""
    plain = leaf.dtype in ("int", "float") and leaf.values is not None and not leaf.shape
    return leaf.values.item() if plain and leaf.values is not None else leaf
