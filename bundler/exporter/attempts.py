"""Makes an export in the first way that gives the eager model's answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from bundler.api.bundle import filled
from bundler.exporter import agreement, bodies
from bundler.exporter import input_specs as input_specs
from bundler.exporter.assembly import assemble
from bundler.exporter.dead_code import prune as prune_graph
from bundler.exporter.folding import eval_copy, fold
from bundler.exporter.methods import ExportedMethod
from bundler.targets.draft import Draft
from bundler.targets.input_specs import check_sample
from bundler.targets.table import open_target
from bundler.targets.torchscript.private import Module
from inflaters.dtypes import as_dtype
from inflaters.errors import (
    CheckError,
    Error,
    InvalidTypeError,
    InvalidValueError,
    ModelError,
)
from inflaters.packing import Packer
from inflaters.user_code import user_code
from mobile_runtime.api import SampleFailedError
from mobile_runtime.manifest import CheckOptions
from mobile_runtime.support import Progress, cause
from mobile_runtime.verdicts import VerdictError
from mobile_runtime.wire import path_of, walk

_BAKED = (
    "A trace keeps the sizes, branches and Python state of its example. Compute with tensors "
    "rather than Python numbers, script that part, or fix the size in the spec."
)


@dataclass(frozen=True)
class Export:
    original: torch.nn.Module
    methods: Sequence[ExportedMethod]
    constants: Mapping[str, Any]
    prune: bool
    drop: Collection[str]
    dtype: object
    freeze: bool
    check_options: CheckOptions
    limit: int | None
    progress: Progress
    allowed: frozenset[str]

    def in_mode(self, mode: str) -> tuple[Any, list[str]]:
        rows = [
            [agreement.concrete(list(s.args)) for s in method.samples] for method in self.methods
        ]
        answers, module = [], eval_copy(self.original)
        for method, samples in zip(self.methods, rows, strict=True):
            self.progress(f"Running {method.name}")
            specs = input_specs.stored(method.input_specs, method.names)
            for index, row in enumerate(samples):
                tensors = {
                    name + path_of(keys): (as_dtype(x.dtype).name, tuple(x.shape))
                    for name, tree in zip(method.names, row, strict=True)
                    for keys, x in walk(tree)
                    if isinstance(x, torch.Tensor)
                }
                check_sample(specs, tensors, method.place(index))
                with agreement.running(method.place(index)):
                    answer = method.answer(module, agreement.concrete(row))
            method.keys(answer)
            answers.append(answer)
        del module
        if mode != "auto" or isinstance(self.original, Module):
            return self._made("script" if mode == "auto" else mode, rows, answers)
        try:
            return self._made("script", rows, answers)
        except (_NeededError, VerdictError):
            raise
        except Error as scripting:
            try:
                return self._made("trace", rows, answers)
            except VerdictError:
                raise
            except (CheckError, ModelError) as tracing:
                raise type(tracing)(f"{tracing}\nIt was traced because: {scripting}") from tracing

    def _made(
        self, mode: str, rows: list[list[list[Any]]], answers: list[Any]
    ) -> tuple[Any, list[str]]:
        self.progress(f"Exporting ({mode})")
        module = eval_copy(self.original)
        notes = fold(module)
        model: Any
        if mode == "executorch":
            from bundler.exporter.programs import Exported, lowered

            programs = {
                m.name: Exported(module, m, own) for m, own in zip(self.methods, rows, strict=True)
            }
            names = {
                m.name: self._kept(m, m.names, programs[m.name].needed()) for m in self.methods
            }
            model = lowered(programs, names, self.constants)
        else:
            model, names = self._torchscript(module, mode, rows, answers, notes)
        with open_target(model) as (kind, target):
            draft = Draft(target, Packer(self.limit, compressed=target.deflates), self.progress)
        samples = {}
        for method in self.methods:
            kept = [i for i, name in enumerate(method.names) if name in names[method.name]]
            own = [method.names[i] for i in kept]
            draft.input_specs[method.name] = input_specs.stored(
                [method.input_specs[i] for i in kept], own
            )
            samples[method.name] = [
                replace(s, args=[s.args[i] for i in kept]) for s in method.samples
            ]
        remedy = (
            _BAKED
            if mode == "trace"
            else "For a small difference, raise rtol; else try another mode."
        )
        try:
            manifest, more = filled(
                kind, draft, samples, self.check_options, self.progress, self.allowed
            )
            agreement.check(self.original, self.methods, manifest, self.dtype)
        except SampleFailedError as error:
            raise CheckError(
                f"The export fails where the eager model does not. {error.failure}\n{remedy}"
            ) from error
        except VerdictError:
            raise
        except CheckError as error:
            raise CheckError(
                f"The export gives other answers than the eager model. {error}\n{remedy}"
            ) from error
        return target.in_memory(manifest), notes + more

    def _torchscript(
        self,
        module: torch.nn.Module,
        mode: str,
        rows: list[list[list[Any]]],
        answers: list[Any],
        notes: list[str],
    ) -> tuple[Module, dict[str, list[str]]]:
        def explain(error: Exception) -> Error:
            if isinstance(error, InvalidTypeError | InvalidValueError):
                return error
            other = 'Try mode="trace".' if mode == "script" else "Check that part."
            return ModelError(f"torch cannot {mode} this model: {cause(error)}. {other}")

        with user_code(explain):
            if mode == "script":
                source, made = bodies.scripted(module, self.methods, answers)
            else:  # at the largest sizes, as a size of 1 broadcasts and squeezes
                examples = [max(own, key=_elements) for own in rows]
                source, made = bodies.traced(module, self.methods, examples, notes)
            for body in made:
                if self.drop or self._prunes(body.method):
                    prune_graph(body.graph)
                body.keep(self._kept(body.method, list(body.parameters), body.needed()))
                kinds = " ".join(kind.annotation_str for kind, _ in body.parameters.values())
                if "__torch__" in kinds or "Union[" in kinds:
                    notes.append(
                        f"{body.method.name} takes a NamedTuple or a Union, on which the lite "
                        'interpreter crashes. For a .ptl, use mode="trace".'
                    )
            whole = not any(map(self._prunes, self.methods))
            model = assemble(source, made, self.constants, whole=whole, dtype=self.dtype)
            if self.freeze:
                model = torch.jit.freeze(model, [*(m.name for m in self.methods), *self.constants])
        return model, {body.method.name: list(body.parameters) for body in made}

    def _prunes(self, method: ExportedMethod) -> bool:
        return self.prune and method.choice is not None

    def _kept(self, method: ExportedMethod, names: list[str], needed: set[str]) -> list[str]:
        for name in needed.intersection(self.drop):
            raise _NeededError(
                f"{method.name} cannot do without its input {name!r}: an output may depend on it. "
                "Keep it, or choose outputs that do not."
            )
        return [n for n in names if n in needed or not (self._prunes(method) or n in self.drop)]


class _NeededError(InvalidValueError):
    """An input was to be dropped that an output needs."""


def _elements(row: list[Any]) -> int:
    return sum(x.numel() for _, x in walk(row) if isinstance(x, torch.Tensor))
