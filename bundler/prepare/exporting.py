"""`export`. See docs/export.md."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from bundler.bundling import DEFAULT_LIMIT, check_options, filled, new_draft
from bundler.notices import warn
from bundler.prepare import agreement, bodies
from bundler.prepare import specs as input_specs
from bundler.prepare.assembling import assemble
from bundler.prepare.entries import Choice, Entry, Function, bound, check_name
from bundler.prepare.folding import eval_copy, fold, unwrapped
from bundler.prepare.pruning import prune as prune_graph
from bundler.progress import progress
from bundler.samples import Samples, by_method, method_name
from bundler.targets.specs import check_sample, check_specs
from bundler.targets.torchscript.copies import manifest_of
from bundler.targets.torchscript.literals import source_of
from bundler.targets.torchscript.private import Module
from inflaters.dtypes import as_dtype
from inflaters.errors import (
    CheckError,
    Error,
    InvalidTypeError,
    InvalidValueError,
    ModelError,
    NotFoundError,
)
from mobile_runtime.extras import require_executorch
from mobile_runtime.leaves import walk
from mobile_runtime.manifest.model import Wish
from mobile_runtime.protocol import path_of
from mobile_runtime.recording import SampleFailedError
from mobile_runtime.steps import Step
from mobile_runtime.torch_errors import TorchFailure, cause, quiet_torch
from mobile_runtime.wording import choices

Mode = Literal["auto", "script", "trace", "executorch"]
_BAKED = (
    "A trace keeps the sizes and the branches of its example. Compute with tensors rather than "
    "Python numbers, script that part, or fix the size in the spec."
)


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
    check_options(expect or "None", rtol=rtol, atol=atol, limit=limit)
    _check_mode(mode, dtype, freeze)
    original, attribute = _as_module(module)
    with progress(None) as step, quiet_torch():
        step("Copying the model")
        entries = _entries(unwrapped(original), attribute, specs, samples, outputs)
        values = _constants(unwrapped(original), constants, entries)
        drop = [drop] if isinstance(drop, str) else list(drop)
        for name in drop:
            known = [own for entry in entries for own in entry.names]
            if name not in known:
                raise NotFoundError(f"There is no input {name!r} to drop. {choices(name, known)}")
        work = _Export(
            original,
            entries,
            values,
            prune,
            drop,
            dtype,
            freeze,
            Wish(expect == "full", rtol, atol),
            limit,
            step,
        )
        result, notes = work.in_some_way(mode)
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
    """And its method that a plain list of specs is for."""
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


def _entries(
    module: torch.nn.Module, attribute: str, specs: Any, samples: Samples | None, outputs: Any
) -> list[Entry]:
    by_name = isinstance(specs, Mapping)
    given = {method_name(key): own for key, own in specs.items()} if by_name else {"forward": specs}
    if not given:
        raise InvalidValueError("There are no specs. For a method without arguments, pass [].")
    own = by_method(samples) if samples else {}
    first = "forward" if "forward" in given else next(iter(given))
    chosen = dict(outputs) if isinstance(outputs, Mapping) else {first: outputs}
    for name in (*own, *chosen):
        if name not in given:
            raise NotFoundError(
                f"There are no specs for the method {name!r}. {choices(name, given)}"
            )
    entries = [
        bound(
            module, name, name if by_name else attribute, tree, own.get(name, ()), chosen.get(name)
        )
        for name, tree in given.items()
    ]
    earlier = manifest_of(module) if isinstance(module, Module) else None
    for entry in entries if earlier else ():
        stored = input_specs.stored(entry.specs, entry.names)
        check_specs(earlier.method(entry.attribute).specs if earlier else (), stored, entry.name)
    return entries


def _constants(module: torch.nn.Module, given: Any, entries: Sequence[Entry]) -> dict[str, Any]:
    values = dict(given) if isinstance(given, Mapping) else {}
    for name in () if values else [given] if isinstance(given, str) else given:
        if not hasattr(module, name):
            raise NotFoundError(
                f"The module has no attribute {name!r}. {choices(name, vars(module))}"
            )
        value = getattr(module, name)
        values[name] = value() if isinstance(value, torch.ScriptMethod) else value
    for name, value in values.items():
        if check_name(name, "a constant") in (entry.name for entry in entries) or hasattr(
            torch.nn.Module(), name
        ):
            raise InvalidValueError(f"The constant {name} has the name of a method. Rename it.")
        try:
            source_of(value)
        except Error as error:
            raise type(error)(f"The constant {name}: {error}") from error
    return values


@dataclass(frozen=True)
class _Export:
    original: torch.nn.Module
    entries: Sequence[Entry]
    constants: Mapping[str, Any]
    prune: bool
    drop: Collection[str]
    dtype: object
    freeze: bool
    wish: Wish
    limit: int | None
    step: Step

    def in_some_way(self, mode: str) -> tuple[Any, list[str]]:
        rows = [[agreement.concrete(list(s.args)) for s in entry.samples] for entry in self.entries]
        answers, module = [], eval_copy(self.original)
        for entry, samples in zip(self.entries, rows, strict=True):
            self.step(f"Running {entry.name}")
            specs = input_specs.stored(entry.specs, entry.names)
            for index, row in enumerate(samples):
                tensors = {
                    name + path_of(keys): (as_dtype(x.dtype).name, tuple(x.shape))
                    for name, tree in zip(entry.names, row, strict=True)
                    for keys, x in walk(tree)
                    if isinstance(x, torch.Tensor)
                }
                check_sample(specs, tensors, entry.place(index))
                with agreement.running(entry.place(index)):
                    answer = entry.answer(module, agreement.concrete(row))
            entry.keys(answer)
            answers.append(answer)
        del module
        if mode != "auto" or isinstance(self.original, Module):
            return self._made("script" if mode == "auto" else mode, rows, answers)
        try:
            return self._made("script", rows, answers)
        except _NeededError:
            raise
        except Error as scripting:
            try:
                return self._made("trace", rows, answers)
            except (CheckError, ModelError) as tracing:
                raise type(tracing)(f"{tracing}\nIt was traced because: {scripting}") from tracing

    def _made(
        self, mode: str, rows: list[list[list[Any]]], answers: list[Any]
    ) -> tuple[Any, list[str]]:
        self.step(f"Exporting ({mode})")
        module = eval_copy(self.original)
        notes = fold(module)
        model: Any
        if mode == "executorch":
            from bundler.prepare.programs import Exported, as_program

            methods = {
                e.name: Exported(module, e, own) for e, own in zip(self.entries, rows, strict=True)
            }
            names = {e.name: self._kept(e, e.names, methods[e.name].needed()) for e in self.entries}
            model = as_program(methods, names, self.constants)
        else:
            model, names = self._torchscript(module, mode, rows, answers)
        draft = new_draft(model, self.limit, (), True, self.step)
        samples = {}
        for entry in self.entries:
            kept = [i for i, name in enumerate(entry.names) if name in names[entry.name]]
            own = [entry.names[i] for i in kept]
            draft.specs[entry.name] = input_specs.stored([entry.specs[i] for i in kept], own)
            samples[entry.name] = [
                replace(s, args=[s.args[i] for i in kept]) for s in entry.samples
            ]
        remedy = _BAKED if mode == "trace" else "If it is only rounding, raise rtol."
        try:
            notes += filled(draft, samples, self.wish, self.step)
            agreement.check(self.original, self.entries, draft.manifest)
        except SampleFailedError as error:
            reason = str(error).removesuffix(" Check its shapes and dtypes.")
            raise CheckError(
                f"The export fails where the eager model does not. {reason}\n{remedy}"
            ) from error
        except CheckError as error:
            raise CheckError(
                f"The export gives other answers than the eager model. {error}\n{remedy}"
            ) from error
        return draft.model(), notes

    def _torchscript(
        self, module: torch.nn.Module, mode: str, rows: list[list[list[Any]]], answers: list[Any]
    ) -> tuple[Module, dict[str, list[str]]]:
        try:
            if mode == "script":
                source, made = bodies.scripted(module, self.entries, answers)
            else:  # at the largest sizes, as a size of 1 broadcasts and squeezes
                examples = [max(own, key=_elements) for own in rows]
                source, made = bodies.traced(module, self.entries, examples)
            for body in made:
                if self.drop or self._prunes(body.entry):
                    prune_graph(body.graph)
                body.keep(self._kept(body.entry, list(body.parameters), body.needed()))
            whole = not any(map(self._prunes, self.entries))
            model = assemble(source, made, self.constants, whole=whole, dtype=self.dtype)
            if self.freeze:
                model = torch.jit.freeze(model, [*(e.name for e in self.entries), *self.constants])
        except (_NeededError, InvalidTypeError):
            raise
        except TorchFailure as error:
            other = 'Try mode="trace".' if mode == "script" else "Return only tensors."
            raise ModelError(f"torch cannot {mode} this model: {cause(error)}. {other}") from error
        return model, {body.entry.name: list(body.parameters) for body in made}

    def _prunes(self, entry: Entry) -> bool:
        return self.prune and entry.choice is not None

    def _kept(self, entry: Entry, names: list[str], needed: set[str]) -> list[str]:
        for name in needed.intersection(self.drop):
            raise _NeededError(
                f"{entry.name} cannot do without its input {name!r}: the outputs depend on it. "
                "Keep it, or choose outputs that do not."
            )
        return [n for n in names if n in needed or not (self._prunes(entry) or n in self.drop)]


class _NeededError(InvalidValueError):
    """An input was to be dropped that an output needs."""


def _elements(row: list[Any]) -> int:
    return sum(x.numel() for _, x in walk(row) if isinstance(x, torch.Tensor))
