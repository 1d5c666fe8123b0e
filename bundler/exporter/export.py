"""`export`, and the checks on what it is given. See docs/export.md."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import torch

from bundler.api.bundle import DEFAULT_LIMIT, validate_options
from bundler.exporter import input_specs as input_specs
from bundler.exporter.attempts import Export
from bundler.exporter.folding import unwrapped
from bundler.exporter.methods import Choice, ExportedMethod, Function, bound, check_name
from bundler.exporter.saved import verify_on_lite
from bundler.support.notices import warn
from bundler.support.progress import progress_bar
from bundler.support.samples import Samples, by_method, method_name
from bundler.targets.input_specs import check_specs
from bundler.targets.torchscript.copies import manifest_of
from bundler.targets.torchscript.literals import source_of
from bundler.targets.torchscript.private import Module
from inflaters.dtypes import as_dtype
from inflaters.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    NotFoundError,
)
from mobile_runtime.manifest import CheckOptions
from mobile_runtime.support import choices, quiet_torch, require_executorch
from mobile_runtime.verdicts import Allow, parse_allowed

Mode = Literal["auto", "script", "trace", "executorch"]


def export(
    module: Any,
    specs: Any,
    samples: Samples | None = None,
    *,
    mode: Mode = "auto",
    outputs: Choice | Mapping[str, Choice] = None,
    prune: bool = True,
    drop: Collection[str] = (),
    constants: Sequence[str] | Mapping[str, Any] = (),
    dtype: object = None,
    freeze: bool = False,
    expect: Literal["fingerprint", "full"] = "fingerprint",
    rtol: float | None = None,
    atol: float | None = None,
    limit: int | None = DEFAULT_LIMIT,
    allow: Allow = (),
) -> Any:
    """Return a bundled model that gives the answers of `module`, which stays as it is.

    module: a module, one of its bound methods, or a plain function.
    specs: a list with an `InputSpec` or an example for each argument, or a dict of lists by method.
    samples: your own, as for `bundle`, beside those that are made from the specs.
    mode: "auto" scripts, and traces if that fails. "executorch" makes a program for XNNPACK.
    outputs: the keys or positions of the outputs to keep, or a dict of those by method.
    prune: whether inputs and weights go that the chosen outputs do not need.
    drop: inputs that must go. It is an error if one is needed.
    constants: values by name, or names of the module's attributes. Each becomes a method.
    dtype: the float type to store parameters in. The model still computes in its own.
    freeze: fold the weights into the code, after which the result cannot be trained.
    The other options are those of `bundle`.
    """
    validate_options(expect or "None", rtol=rtol, atol=atol, limit=limit)
    _check_mode(mode, dtype, freeze)
    original, attribute = _as_module(module)
    with progress_bar(None) as progress, quiet_torch():
        progress("Copying the model")
        methods = _methods(unwrapped(original), attribute, specs, samples, outputs)
        values = _constants(unwrapped(original), constants, methods)
        drop = [drop] if isinstance(drop, str) else list(drop)
        for name in drop:
            known = [own for method in methods for own in method.names]
            if name not in known:
                raise NotFoundError(f"There is no input {name!r} to drop. {choices(name, known)}")
        work = Export(
            original,
            methods,
            values,
            prune,
            drop,
            dtype,
            freeze,
            CheckOptions(expect == "full", rtol, atol),
            limit,
            progress,
            parse_allowed(allow),
        )
        result, notes = work.in_mode(mode)
        if isinstance(result, Module):  # a program's outputs were recorded from its saved file
            verify_on_lite(result)
    for note in notes:
        warn(note)
    return result


def _check_mode(mode: str, dtype: object, freeze: bool) -> None:
    modes = ("auto", "script", "trace", "executorch")
    if mode not in modes:
        raise InvalidValueError(f"mode cannot be {mode!r}. {choices(str(mode), modes)}")
    if dtype is not None and as_dtype(dtype).name not in (
        "float16",
        "bfloat16",
        "float32",
        "float64",
    ):
        raise InvalidValueError(f"Weights cannot be stored as {dtype}. Use float16 or bfloat16.")
    if dtype is not None and (freeze or mode == "executorch"):
        raise InvalidValueError(
            "Freezing and ExecuTorch would turn weights of another dtype back. Convert the whole "
            "model instead, as with model.half(), and give it specs of that dtype."
        )
    if mode == "executorch":
        require_executorch("Exporting a .pte")


def _as_module(given: Any) -> tuple[torch.nn.Module, str]:
    """Return `given` as a module, and the name of the method that a list of input specs is for."""
    owner = getattr(given, "__self__", None)
    if isinstance(given, torch.nn.Module):
        return given, "forward"
    if isinstance(owner, torch.nn.Module):
        return owner, given.__name__
    if not callable(given) or isinstance(given, type):
        raise InvalidTypeError(f"export takes a module, a method or a function, not {given!r:.60}.")
    outside = inspect.getclosurevars(given) if inspect.isfunction(given) else None
    for name, value in {**outside.globals, **outside.nonlocals}.items() if outside else ():
        if isinstance(value, torch.nn.Module):
            raise InvalidTypeError(
                f"The function uses the module {name}, which export cannot copy from there. "
                "Make it a method of a module that holds that one."
            )
    return Function(given), "forward"


def _methods(
    module: torch.nn.Module, attribute: str, specs: Any, samples: Samples | None, outputs: Any
) -> list[ExportedMethod]:
    by_name = isinstance(specs, Mapping)
    given = {method_name(key): own for key, own in specs.items()} if by_name else {"forward": specs}
    if not given:
        raise InvalidValueError("There are no specs. For a method without arguments, pass [].")
    own = (
        {}
        if samples is None or (isinstance(samples, Collection) and not len(samples))
        else by_method(samples)
    )
    first = "forward" if "forward" in given else next(iter(given))
    chosen = dict(outputs) if isinstance(outputs, Mapping) else {first: outputs}
    for name in (*own, *chosen):
        if name not in given:
            raise NotFoundError(
                f"There are no specs for the method {name!r}. {choices(name, given)}"
            )
    methods = [
        bound(
            module, name, name if by_name else attribute, tree, own.get(name, ()), chosen.get(name)
        )
        for name, tree in given.items()
    ]
    earlier = manifest_of(module) if isinstance(module, Module) else None
    if earlier:
        for method in methods:
            stored = input_specs.stored(method.input_specs, method.names)
            check_specs(earlier.method(method.attribute).input_specs, stored, method.name)
    return methods


def _constants(
    module: torch.nn.Module, given: Any, methods: Sequence[ExportedMethod]
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if isinstance(given, Mapping):
        values, attributes = dict(given), []
    else:
        attributes = [given] if isinstance(given, str) else list(given)
    for name in attributes:
        if not hasattr(module, name):
            raise NotFoundError(
                f"The module has no attribute {name!r}. "
                + choices(name, (own for own in vars(module) if own[0] != "_"))
            )
        value = getattr(module, name)
        values[name] = value() if isinstance(value, torch.ScriptMethod) else value
    for name, value in values.items():
        if (
            check_name(name, "a constant") in (method.name for method in methods)
            or hasattr(torch.nn.Module(), name)
            or name in {key.partition(".")[0] for key in module.state_dict()}
        ):
            raise InvalidValueError(
                f"The constant {name} has the name of a method or a weight. Rename it."
            )
        try:
            source_of(value)
        except Error as error:
            raise type(error)(f"The constant {name}: {error}") from error
    return values
