"""Checks samples, and new input specs, against the specs that a model was exported with."""

from collections.abc import Mapping, Sequence

from inflaters.errors import InvalidValueError
from inflaters.units import format_tensor
from mobile_runtime.manifest import FREE, StoredInputSpec


def _fits(spec: StoredInputSpec, dtype: str, shape: Sequence[int]) -> bool:
    sizes = zip(spec.shape, shape, strict=False)
    same_kind = (spec.dtype, len(spec.shape)) == (dtype, len(shape))
    return same_kind and all(own in (FREE, size) for own, size in sizes)


def check_sample(
    specs: Sequence[StoredInputSpec],
    tensors: Mapping[str, tuple[str, tuple[int, ...]] | None],
    place: str,
) -> None:
    """Raise if a sample's tensors do not fit the specs.

    `tensors` has each dtype and shape by path, or None for a custom value, whose shape is unknown.
    """
    for spec in specs:
        given = tensors.get(spec.path)
        unknown = any(x is None and spec.path.startswith(path) for path, x in tensors.items())
        if not unknown and not (given and _fits(spec, *given)):
            raise InvalidValueError(
                f"Bundled input argument {place}.{spec.path} is "
                f"{format_tensor(*given) if given else 'no tensor'}, but its input spec is {spec}. "
                "Change the sample, or export the model with a spec that allows it."
            )


def check_specs(
    earlier: Sequence[StoredInputSpec], later: Sequence[StoredInputSpec], method: str
) -> None:
    """Raise if the `later` specs differ, other than by fixing a size that was dynamic."""
    by_path = {spec.path: spec for spec in later}
    for old in earlier:
        new = by_path.get(old.path)
        if (
            new is None
            or not _fits(old, new.dtype, new.shape)
            or (old.name and new.name not in ("", old.name))
        ):
            now = (
                f"{new.name or new.path}: {new}"
                if new
                else f"for {', '.join(by_path) or 'nothing'}"
            )
            raise InvalidValueError(
                f"{method} was exported with the spec {old.name or old.path}: {old}, and the new "
                f"one is {now}. Keep its name, dtype, rank and fixed sizes, or export from the "
                "Python module."
            )
