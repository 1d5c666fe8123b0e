"""Makes TorchScript in the first way that gives the eager model's answers."""

from typing import Any

import torch

from bundler.exporter import agreement, bodies
from bundler.exporter.assembly import assemble
from bundler.exporter.bundling import Export, MismatchError, NeededError
from bundler.exporter.dead_code import prune as prune_graph
from bundler.exporter.folding import eval_copy, fold
from bundler.exporter.options import Result
from bundler.targets.torchscript.private import Module
from inflaters.errors import CheckError, Error, InvalidTypeError, InvalidValueError, ModelError
from inflaters.user_code import user_code
from mobile_runtime.support import cause
from mobile_runtime.verdicts import VerdictError
from mobile_runtime.wire import walk

_REMEDIES = {
    "trace": "A trace keeps the sizes, branches and Python state of its example. Compute with "
    "tensors rather than Python numbers, script that part, or fix the size in the spec.",
    "script": "For a small difference, raise rtol; else try another mode.",
}


def export_torchscript(work: Export, answers: list[Any]) -> Result:
    """Script the model, or trace it if that fails. `answers` has one full result per method."""
    mode = work.options.mode
    if mode != "auto" or isinstance(work.original, Module):
        return _attempt(work, "script" if mode == "auto" else mode, answers)
    try:
        return _attempt(work, "script", answers)
    except (NeededError, VerdictError):
        raise
    except Error as scripting:
        try:
            return _attempt(work, "trace", answers)
        except VerdictError:
            raise
        except (CheckError, ModelError) as tracing:
            raise type(tracing)(f"{tracing}\nIt was traced because: {scripting}") from tracing


def _attempt(work: Export, mode: str, answers: list[Any]) -> Result:
    work.host.progress(f"Exporting with torch.jit.{mode}")
    if mode == "trace":
        agreement.refuse_lost_state(work.original, work.methods, "a trace", ", or script the model")
    module = eval_copy(work.original)
    notes = fold(module)
    model, names = _torchscript(work, module, mode, answers, notes)
    try:
        with work.bundled(model, names) as (result, _):
            result.notes[:0] = notes
            return result
    except MismatchError as error:
        raise CheckError(f"{error}\n{_REMEDIES[mode]}") from error


def _torchscript(
    work: Export, module: torch.nn.Module, mode: str, answers: list[Any], notes: list[str]
) -> tuple[Module, dict[str, list[str]]]:
    def explain(error: Exception) -> Error:
        if isinstance(error, InvalidTypeError | InvalidValueError):
            return error
        other = 'Try mode="trace".' if mode == "script" else "Check that part."
        return ModelError(f"torch cannot {mode} this model: {cause(error)}. {other}")

    methods, options = work.methods, work.options
    with user_code(explain):
        if mode == "script":
            source, made = bodies.scripted(module, methods, answers)
        else:  # at the largest sizes, as a size of 1 broadcasts and squeezes
            examples = [max(agreement.rows(method), key=_elements) for method in methods]
            source, made = bodies.traced(module, methods, examples)
        for body in made:
            if options.drop or work.prunes(body.method):
                prune_graph(body.graph)
            body.keep(work.kept(body.method, list(body.parameters), body.needed()))
            kinds = " ".join(kind.annotation_str for kind, _ in body.parameters.values())
            if "__torch__" in kinds or "Union[" in kinds:
                notes.append(
                    f"{body.method.name} takes a NamedTuple or a Union, on which the lite "
                    'interpreter crashes. For a .ptl, use mode="trace".'
                )
        whole = not any(map(work.prunes, methods))
        model = assemble(source, made, work.constants, whole=whole, dtype=options.dtype)
        if options.freeze:
            model = torch.jit.freeze(model, [*(m.name for m in methods), *work.constants])
    return model, {body.method.name: list(body.parameters) for body in made}


def _elements(row: list[Any]) -> int:
    return sum(x.numel() for _, x in walk(row) if isinstance(x, torch.Tensor))
