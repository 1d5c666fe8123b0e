"""A drop-in for `torch.utils.bundled_inputs`: change the import, and keep the calls.

Like torch's version, it does not run the model, so it records no expected outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import inflaters
from bundler.api.bundle import DEFAULT_LIMIT
from bundler.support.samples import Sample, as_samples, method_name
from bundler.targets.draft import Draft
from bundler.targets.torchscript.accessors import accessor_source
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.packing import Packer
from inflaters.tensors import capture
from inflaters.wrappers import Custom
from mobile_runtime.manifest import ATTRIBUTE, GENERATOR, GET_INFO, UPSTREAM_HELPER, Payload

if TYPE_CHECKING:
    from bundler.targets.torchscript.private import Module

__all__ = [
    "InflatableArg",
    "augment_many_model_functions_with_bundled_inputs",
    "augment_model_with_bundled_inputs",
    "bundle_inputs",
    "bundle_large_tensor",
    "bundle_randn",
]

MAX_RAW_TENSOR_SIZE = 16  # upstream's constant; here the limit is in bytes, as in `bundler.bundle`
_RANDN = "torch.randn_like({})"
Function = Callable[..., Any]
Inputs = Sequence[tuple[Any, ...]] | None


class InflatableArg(NamedTuple):
    """A stored `value`, with TorchScript code that turns it into the argument on the device.

    `fmt` is an expression with `{}` for the value. `fmt_fn` is instead a whole method, with `{}`
    for its name. Both are format strings, so other braces are doubled.
    """

    value: Any
    fmt: str = "{}"
    fmt_fn: str = ""


def bundle_inputs(
    model: Module,
    inputs: Inputs | Mapping[Function, Inputs],
    info: list[str] | Mapping[Function, list[str]] | None = None,
    *,
    _receive_inflate_expr: list[str] | None = None,
) -> Module:
    """Return a copy of `model` with these inputs, which replace any that it had."""
    if info is not None and isinstance(info, Mapping) != isinstance(inputs, Mapping):
        raise InvalidTypeError("inputs and info must both be lists, or both be dicts by method.")
    return _bundled(model, _by_name(inputs), _by_name(info), _receive_inflate_expr, False)


def augment_model_with_bundled_inputs(
    model: Module,
    inputs: Inputs = None,
    _receive_inflate_expr: list[str] | None = None,
    info: list[str] | None = None,
    skip_size_check: bool = False,
) -> None:
    """Add inputs for `forward` to `model`, in place."""
    _augment(model, {"forward": inputs}, {"forward": info}, _receive_inflate_expr, skip_size_check)


def augment_many_model_functions_with_bundled_inputs(
    model: Module,
    inputs: Mapping[Function, Inputs],
    _receive_inflate_expr: list[str] | None = None,
    info: Mapping[Function, list[str]] | None = None,
    skip_size_check: bool = False,
) -> None:
    """Add inputs for several methods to `model`, in place.

    A method's inputs are None where the model defines `_generate_bundled_inputs_for_<method>`.
    """
    _augment(model, _by_name(inputs), _by_name(info), _receive_inflate_expr, skip_size_check)


def bundle_randn(*size: Any, dtype: Any = None) -> InflatableArg:
    """Return a normal noise input. Unlike torch's version it is seeded, so its values are fixed."""
    import torch

    shape = inflaters.randn(*size, dtype=dtype).layout.shape  # which checks them
    return InflatableArg(torch.zeros((), dtype=dtype).expand(shape), _RANDN)


def bundle_large_tensor(t: Any) -> InflatableArg:
    """Mark a tensor to be stored in the model whatever its size."""
    return InflatableArg(t)


def _get_bundled_inputs_attributes_and_methods(
    script_module: Module,
) -> tuple[list[str], list[str]]:
    """Return the methods, and then the attributes, that belong to the module's bundle."""
    from bundler.targets.torchscript.copies import added_methods

    methods = added_methods(script_module)
    bundled = getattr(script_module, GET_INFO)() if GET_INFO in methods else ()
    return methods, [ATTRIBUTE + name for name in bundled]


def _by_name(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {method_name(function): value for function, value in given.items()}
    return {"forward": given}


def _augment(
    model: Module,
    inputs: Mapping[str, Inputs],
    info: Mapping[str, list[str] | None],
    receiver: list[str] | None,
    skip_size_check: bool,
) -> None:
    from bundler.targets.torchscript.private import become

    if hasattr(model, "get_all_bundled_inputs") or hasattr(model, GET_INFO):
        raise InvalidValueError(
            "Models can only be augmented with bundled inputs once. "
            "Use bundle_inputs, which replaces them in a copy."
        )
    become(model, _bundled(model, inputs, info, receiver, skip_size_check))


def _bundled(
    model: Module,
    inputs: Mapping[str, Inputs],
    info: Mapping[str, list[str] | None],
    receiver: list[str] | None,
    skip_size_check: bool,
) -> Module:
    from bundler.targets.torchscript.modules import ModuleTarget
    from bundler.targets.torchscript.private import Module

    if not isinstance(model, Module):
        raise InvalidTypeError("Only ScriptModule is supported. Script or trace the model first.")
    if not inputs:
        raise InvalidValueError("Please provide inputs for at least 1 function.")
    target = ModuleTarget(model)
    draft = Draft(target, Packer(DEFAULT_LIMIT, compressed=False))  # for torch's own savers
    for name, rows in inputs.items():
        generated = GENERATOR + name in target.signatures({})
        if generated and rows is not None:
            raise InvalidValueError(
                f"inputs[{name}] is not None, but {GENERATOR}{name} is already defined. "
                "Pass None, or remove that method."
            )
        if rows is None and not generated:
            raise InvalidValueError(
                f"inputs for {name} must be specified if {GENERATOR}{name} is not already defined."
            )
        samples = None if generated else _translate(name, rows, skip_size_check)
        draft.add(name, samples, info.get(name) or ())
    module: Module = target.in_memory(draft.manifest())
    if receiver is not None:
        source = accessor_source(draft.manifest(), Payload())
        receiver += [source for rows in inputs.values() if rows is not None]
    return module


def _translate(method: str, rows: Inputs, skip_size_check: bool) -> list[Sample]:
    samples = []
    for index, sample in enumerate(as_samples(method, rows)):
        if sample.expected is not None or sample.check is not None:
            raise InvalidValueError(
                f"Sample {method}[{index}] has expected= or check=, but the drop-in records no "
                "outputs. Pass it to bundler.bundle instead."
            )
        keywords, count = sample.kwargs or {}, len(sample.args)
        values = [
            _inflatable(arg, method, index, position) if _is_inflatable(arg) else arg
            for position, arg in enumerate((*sample.args, *keywords.values()))
        ]
        if skip_size_check:
            values = list(map(inflaters.exact, values))
        kwargs = dict(zip(keywords, values[count:], strict=True))
        samples.append(replace(sample, args=values[:count], kwargs=kwargs))
    return samples


def _is_inflatable(arg: object) -> bool:
    return getattr(arg, "_fields", None) == InflatableArg._fields  # upstream's class, too


def _inflatable(arg: InflatableArg, method: str, index: int, position: int) -> object:
    place, value = f"{method}[{index}], number {position},", inflaters.exact(arg.value)
    if not isinstance(arg.fmt, str) or not isinstance(arg.fmt_fn, str):
        raise InvalidTypeError(f"Bundled input argument {place} needs text as fmt and fmt_fn.")
    if arg.fmt_fn and arg.fmt not in ("{}", ""):
        raise InvalidValueError(
            f"Bundled input argument {place} has both fmt and fmt_fn. Keep one of them."
        )
    try:
        if arg.fmt_fn:
            name = f"{UPSTREAM_HELPER}{method}_input_{index}_arg_{position}"
            return Custom(value, arg.fmt_fn.format(name), name)
        expression = arg.fmt.format("value")
    except (LookupError, ValueError) as error:
        raise InvalidValueError(
            f"Bundled input argument {place} has a bad format string ({error}). Double its braces."
        ) from error
    if arg.fmt == _RANDN and capture(arg.value).layout.span == 1:  # from bundle_randn
        return inflaters.randn(arg.value.shape, dtype=arg.value.dtype)
    return value if arg.fmt == "{}" else Custom(value, expression, typed_by_place=True)
