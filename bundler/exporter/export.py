"""`export`, and the checks on what it is given. See docs/export.md."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch

from bundler.api.bundle import DEFAULT_LIMIT
from bundler.exporter import agreement
from bundler.exporter import input_specs as input_specs
from bundler.exporter.attempts import export_torchscript
from bundler.exporter.bundling import Export
from bundler.exporter.folding import unwrapped
from bundler.exporter.lowered import export_program
from bundler.exporter.methods import (
    Choice,
    ExportedMethod,
    Function,
    Wanted,
    bound,
    check_name,
    method_of,
    parameters_of,
)
from bundler.exporter.options import Host, Options, Result
from bundler.exporter.saved import verify_on_lite
from bundler.exporter.saved_programs import ProgramModule
from bundler.support import scenarios as steps
from bundler.support.notices import warn
from bundler.support.progress import progress_bar
from bundler.support.samples import Sample, Samples, by_method, method_name
from bundler.support.scenarios import Generation, Scenario, Stream
from bundler.targets.input_specs import check_specs
from bundler.targets.torchscript.copies import manifest_of
from bundler.targets.torchscript.literals import source_of
from bundler.targets.torchscript.private import Module
from inflaters.errors import Error, InvalidTypeError, InvalidValueError, NotFoundError
from mobile_runtime.support import choices, quiet_torch
from mobile_runtime.verdicts import Allow
from mobile_runtime.wire import walk

Mode = Literal["auto", "script", "trace", "executorch"]


def export(
    module: Any,
    specs: Any = None,
    samples: Samples | None = None,
    *,
    mode: Mode = "auto",
    outputs: Choice | Mapping[str, Choice] = None,
    prune: bool = True,
    drop: Collection[str] = (),
    constants: Sequence[str] | Mapping[str, Any] = (),
    dtype: object = None,
    freeze: bool = False,
    quantize: Literal["fp16", "int8", "int8-dynamic", "int4"] | None = None,
    backend: Any = None,
    data: Any = None,
    min_agreement: str | None = None,
    max_accuracy_drop: str | None = None,
    scenarios: Sequence[Scenario | Stream | Generation] = (),
    expect: Literal["fingerprint", "full"] = "fingerprint",
    check: str | Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    outliers: float | None = None,
    limit: int | None = DEFAULT_LIMIT,
    self_test: bool = False,
    allow: Allow = (),
) -> Any:
    """Export `module` with samples, check it against the original, and return the result.

    module: a module, one of its bound methods, a plain function, or an `ExportedProgram`.
    specs: a list with an `InputSpec` or an example for each argument, or a dict of lists by method.
        Without any, the samples give the shapes, and the sizes in which they differ are free.
    samples: your own, as for `bundle`, beside those that are made from the specs.
    mode: "auto" scripts, and traces if that fails. "executorch" makes a .pte, and is
        implied by `quantize`, `backend` and `data`.
    outputs: the keys or positions of the outputs to keep, or a dict of those by method.
    prune: whether to remove the inputs and weights that the chosen outputs do not need.
    drop: inputs to remove. It is an error if an output needs one.
    constants: values by name, or names of the module's attributes. Each becomes a method.
    dtype: the float type to store parameters in. The model still computes in its own.
    freeze: fold the weights into the code, after which the result cannot be trained.
    quantize: how to quantize. Layers stay in float where the check needs that.
    backend: "xnnpack" (the default), "coreml", "vulkan", "none", or ExecuTorch's partitioners.
    data: a data set, as for `compare`, to calibrate on and to pass the check on. It is not stored.
    min_agreement, max_accuracy_drop: limits over `data`, in place of the check on each example.
    The other options are those of `bundle`.
    """
    options = {name: value for name, value in locals().items() if name in Options.__annotations__}
    with progress_bar(None) as progress:
        result = run_export(module, specs, samples, Options(**options), Host(progress))
    for note in dict.fromkeys([*result.notes, *(one.message for one in result.reasons)]):
        warn(note)
    if result.kept_in_float:
        warn("\n".join(result.summary))
    return result.model


def run_export(
    module: Any, specs: Any, samples: Samples | None, options: Options, host: Host
) -> Result:
    options = options.checked(is_program=isinstance(module, torch.export.ExportedProgram))
    original, attribute = as_module(module)
    with quiet_torch():
        host.progress("Running the eager model")
        methods = _methods(unwrapped(original), attribute, specs, samples, options)
        values = _constants(unwrapped(original), options.constants, methods)
        for name in options.drop:
            known = [own for method in methods for own in method.names]
            if name not in known:
                raise NotFoundError(f"There is no input {name!r} to drop. {choices(name, known)}")
        work = Export(original, methods, values, options, host)
        answers = agreement.first_answers(original, methods)
        if options.mode == "executorch":
            return export_program(work)  # whose outputs are checked on its saved file
        result = export_torchscript(work, answers)
        verify_on_lite(result.model)
        return result


def as_module(given: Any) -> tuple[torch.nn.Module, str]:
    """Return `given` as a module, and the name of the method that a list of input specs is for."""
    owner = getattr(given, "__self__", None)
    if isinstance(given, torch.export.ExportedProgram):
        return ProgramModule(given), "forward"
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
    module: torch.nn.Module, attribute: str, specs: Any, samples: Samples | None, options: Options
) -> list[ExportedMethod]:
    no_samples = samples is None or (isinstance(samples, Collection) and not len(samples))
    own = {} if samples is None or no_samples else by_method(samples)
    calls: dict[str, list[Sample]] = {}
    for name, call in _plain_calls(module, attribute, options.scenarios):
        calls.setdefault(name, []).append(call)
    program = module if isinstance(module, ProgramModule) else None
    specs = program.specs if program and specs is None else specs
    by_name = isinstance(specs, Mapping)
    given = {method_name(key): x for key, x in specs.items()} if by_name else {"forward": specs}
    given = {name: x for name, x in given.items() if x is not None}
    given |= {name: None for name in (*own, *calls) if name not in given}
    if not given:
        raise InvalidValueError(
            "There are no specs or samples, which say what the model takes. For a method without "
            "arguments, pass [] as its specs."
        )
    first = "forward" if "forward" in given else next(iter(given))
    outputs = options.outputs
    chosen = dict(outputs) if isinstance(outputs, Mapping) else {first: outputs}
    for name in chosen.keys() - given.keys():
        raise NotFoundError(f"There are no specs for the method {name!r}. {choices(name, given)}")
    methods = []
    for name, tree in given.items():
        wanted = Wanted(
            name,
            attribute if name == "forward" and not by_name else name,
            tree,
            own.get(name, ()),
            chosen.get(name),
            calls.get(name, ()),
            program.names if program else (),
        )
        methods.append(bound(module, wanted, is_pte=options.mode == "executorch"))
    earlier = manifest_of(module) if isinstance(module, Module) else None
    if earlier:
        for method in methods:
            stored = input_specs.stored(method.input_specs, method.names)
            check_specs(earlier.method(method.attribute).input_specs, stored, method.name)
    return methods


def _plain_calls(
    module: torch.nn.Module, attribute: str, scenarios: Any
) -> Iterator[tuple[str, Sample]]:
    """Yield the calls of scenarios whose shapes show before they run. A stream gives one chunk."""
    for call in (call for scenario in steps.as_scenarios(scenarios) for call in scenario.calls):
        name, args, kwargs = method_name(call.method), list(call.args), dict(call.kwargs or {})
        fed = any(isinstance(x, steps.Result) for _, x in walk([args, kwargs]))
        if fed or isinstance(call, Generation):
            continue
        if isinstance(call, Stream):
            method = method_of(module, attribute if name == "forward" else name)
            names = [parameter.name for parameter in parameters_of(method)]
            values = dict(zip([*names, *range(len(args))], args, strict=False)) | kwargs
            key = [*values][call.argument] if isinstance(call.argument, int) else call.argument
            whole = agreement.concrete(values.get(key))
            if not isinstance(whole, torch.Tensor) or not -whole.dim() <= call.axis < whole.dim():
                raise InvalidValueError(
                    f"A stream cuts axis {call.axis} of the argument {call.argument!r} of {name}, "
                    "which has no such tensor. Name another."
                )
            shape = list(whole.shape)
            shape[call.axis] = call.chunk
            own = list((values | {key: whole.new_zeros(shape)}).values())
            args, kwargs = own[: len(args)], dict(zip(kwargs, own[len(args) :], strict=True))
        yield name, Sample(args, kwargs)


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
