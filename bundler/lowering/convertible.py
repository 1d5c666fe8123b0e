"""Refuses what `convert` cannot take, before the seconds that importing torch costs."""

from inflaters.errors import InvalidValueError
from mobile_runtime.formats import Bundle
from mobile_runtime.formats.executorch import REFUSED, refusal


def check_convertible(bundle: Bundle) -> None:
    model, methods = bundle.path, bundle.manifest.methods
    if bundle.runtime != "torch":
        raise InvalidValueError(f"{model} is an ExecuTorch program already. Name a .ptl or a .pt.")
    if not methods or any(method.opaque for method in methods):
        raise InvalidValueError(
            f"{model} has no samples with recipes, and converting takes its shapes and its proof "
            f"from them. Add some with `model-bundler add{' --replace' if methods else ''}`."
        )
    for method in methods:
        for index, sample in enumerate(method.samples):
            for name, argument in zip(method.argument_names, sample.arguments, strict=True):
                for path, value in argument.leaves(name):
                    if value.kind in REFUSED:
                        raise refusal(value.kind, f"{method.place(index)}.{path}")
