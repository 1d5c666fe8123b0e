"""`diagnose`: opens the model, its reference and its samples."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from bundler.api.draft_run import check_outputs
from bundler.api.save import save
from bundler.checkpoints.files import read_weights
from bundler.diagnosis.examining import Findings, Run, against_reference, without_reference
from bundler.diagnosis.preprocessing import check_input
from bundler.diagnosis.records import Diagnosis
from bundler.exporter.agreement import concrete
from bundler.exporter.loading import load_source
from bundler.gate.config import GIT
from bundler.gate.references import source_file
from bundler.layers.opening import Reference, keywords_of, traced
from bundler.layers.traces import Traced
from bundler.support.samples import Sample, Samples, by_method
from inflaters.errors import InvalidTypeError, InvalidValueError, NotFoundError
from mobile_runtime.api import MadeCall, identities, local_session, made_calls
from mobile_runtime.formats import ModelInfo, open_model
from mobile_runtime.host import (
    CallError,
    Devices,
    InProcess,
    Job,
    OnDevice,
    Subject,
    chosen_keys,
    parse_devices,
)
from mobile_runtime.support import DEFAULT_TIMEOUT, PathLike, Progress, no_method, silent
from mobile_runtime.verdicts import Allow, Reason, Verdict, parse_allowed, reason, sentence


def diagnose(
    model: Any,
    against: Any = None,
    samples: Samples | PathLike | None = None,
    *,
    names: Any = None,
    input: PathLike | Sequence[PathLike] = (),
    method: str | None = None,
    sample: int | str | None = None,
    device: Devices = "local",
    runner: PathLike | None = None,
    load_library: Sequence[PathLike] = (),
    timeout: float = DEFAULT_TIMEOUT,
    allow: Allow = (),
    progress: Progress = silent,
) -> Diagnosis:
    """Compare a model with a reference layer by layer, to find where its outputs go wrong.

    model: a .pte or TorchScript file, or such a model in memory.
    against: the reference: a module, an `ExportedProgram`, a model file, a .pt2, "MODULE:FACTORY"
        or "git:REF". For another device than `local`, the default is the model itself on `local`.
    samples: as for `bundle`, or a companion file. By default, those of both model files are tried.
    names: a checkpoint or a state dict, whose weights give the layers their names.
    input: to find preprocessing mistakes, one or more files, each with the tensor that your app
        computed from a sample's image or audio.
    allow: the kinds of problem that do not fail the result, such as ["suspect-layer"].
    """
    (where, *others), allowed = parse_devices(device, runner), parse_allowed(allow)
    dumps = [input] if isinstance(input, str | os.PathLike) else list(input or ())
    if others:
        raise InvalidValueError("diagnose looks at one device at a time. Name only one.")

    def job_of(*files: ModelInfo) -> Job:
        job = Job.of(Subject.of(*files), libraries=load_library, timeout=timeout)
        return dataclasses.replace(job, quantized_engine=job.quantized_engine or engine)

    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(_opened(model))
        engine = ours.bundle.manifest.quantized_engine
        reference, label = stack.enter_context(_reference(against, ours))
        if reference is None and not dumps and where.name != "local":
            reference, label = ours, f"{ours.path} on local"
        own_job, extra = None, list[Run]()
        if samples is None or isinstance(samples, str | os.PathLike):
            files = [ours] if samples is None else [ours, stack.enter_context(open_model(samples))]
            if not samples and not ours.added_methods and isinstance(reference, ModelInfo):
                files = [reference] if reference.added_methods else files
            job = _chosen(job_of(*files), method, sample)
            runs: list[Run] = list(made_calls(job, job.subjects[0].keys))
            own_job = job if files[0] is ours else None
            # A model that was calibrated on wrong inputs looks healthy on samples like those.
            if own_job and not samples and isinstance(reference, ModelInfo):
                with contextlib.suppress(NotFoundError):  # it has none, or not the chosen ones
                    theirs = _chosen(job_of(reference), method, sample)
                    extra = list(_reference_runs(theirs, own_job, str(label)))
        else:
            runs = _given_runs(ours, samples, method, sample)
        checked = [check_input(dump, [run[0] for run in runs]) for dump in dumps]
        found: Findings | None = None
        if reference is not None or not dumps:
            state = None if names is None else read_weights(names, assign=False).state
            methods = list(dict.fromkeys(call.method for run in runs + extra for call in run))
            executor = OnDevice(progress, where)
            tapped = stack.enter_context(
                traced(ours, methods, lambda x: executor.session(job_of(x)))
            )
            if reference is None:
                found = without_reference(tapped, runs, state, progress)
            else:
                here = traced(
                    reference,
                    methods,
                    lambda x: local_session(job_of(x)),
                    keywords=keywords_of(ours),
                )
                usable, skipped = _split_by_fit(tapped, extra)
                runs += usable
                found = against_reference(tapped, stack.enter_context(here), runs, state, progress)
                found.notes += skipped
            if own_job and not found.reasons:
                found.reasons += _wrong_answers(own_job, executor)
    fields = dict(vars(found)) if found else {}
    reasons = [
        reason("wrong-preprocessing", sentence(mistake.message), sample=own.sample)
        for own in checked
        for mistake in own.mistakes
    ]
    verdict = Verdict.of([*reasons, *fields.pop("reasons", ())], allowed)
    return Diagnosis(
        model=os.fspath(model) if isinstance(model, str | os.PathLike) else "the model",
        against=label,
        device=where.name,
        ok=verdict.ok,
        inputs=checked,
        reasons=verdict.reasons,
        **fields,
    )


@contextlib.contextmanager
def _opened(model: Any) -> Iterator[ModelInfo]:
    with contextlib.ExitStack() as stack:
        if not isinstance(model, str | os.PathLike):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="model-bundler-"))
            path = Path(folder, "model.pt" if isinstance(model, torch.nn.Module) else "model.pte")
            save(model, path)
            model = path
        yield stack.enter_context(open_model(model))


@contextlib.contextmanager
def _reference(against: Any, model: ModelInfo) -> Iterator[tuple[Reference | None, str | None]]:
    """Open the reference, and yield it with its name for reports."""
    text = os.fspath(against) if isinstance(against, str | os.PathLike) else None
    if text is not None:
        is_factory = text.rpartition(":")[2].replace(".", "_").isidentifier() and ":" in text[2:]
        is_factory &= not text.startswith(GIT) and not os.path.exists(text)
        if not is_factory and not text.lower().endswith(".pt2"):
            with source_file(text, model.path) as path, open_model(str(path)) as file:
                yield file, text
            return
        with source_file(text, model.path) as path:
            against = load_source(str(path))[0]
        if against is None:
            raise InvalidTypeError(f"{text} returns None. Make it return the module.")
    if isinstance(against, torch.jit.ScriptModule) or hasattr(against, "write_to_file"):
        with _opened(against) as file:
            yield file, text or "the reference"
    elif isinstance(against, torch.nn.Module | torch.export.ExportedProgram):
        yield against, text or "the reference"
    elif against is None:
        yield None, None
    else:
        raise InvalidTypeError(
            f"The reference is {type(against).__name__}. Give a module or a model's file."
        )


def _chosen(job: Job, method: str | None, sample: int | str | None) -> Job:
    (subject,) = job.subjects
    return job.running(chosen_keys(InProcess(), job, subject, subject.select(method, sample)))


def _reference_runs(reference: Job, model: Job, label: str) -> Iterator[Run]:
    """Yield the reference's samples that the model lacks, if the model has their methods."""
    (theirs,), (ours,) = reference.subjects, model.subjects
    known = {one.inputs for key, one in identities(ours.manifest).items() if key in ours.keys}
    shared = {
        key for key, one in identities(theirs.manifest).items() if one.inputs in known - {None}
    }
    keys = [key for key in theirs.keys if key not in shared]
    for run in made_calls(reference, keys) if keys and theirs.model is not ours.model else ():
        if all(call.method in ours.model.signatures for call in run):
            yield [dataclasses.replace(call, place=f"{call.place} of {label}") for call in run]


def _split_by_fit(model: Traced, runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Return the runs that the model can take, and a note on each of the others."""
    usable, notes = [], []
    for run in runs:
        try:
            model.plain(run)
        except (CallError, InvalidTypeError, InvalidValueError):
            notes.append(f"Skipped {run[0].place}, as the model cannot run that input.")
        else:
            usable.append(run)
    return usable, notes


def _wrong_answers(job: Job, executor: OnDevice) -> list[Reason]:
    """Return a reason for each sample that fails its own check.

    For use when no layer is suspect.
    """
    rows = check_outputs(InProcess() if executor.device.name == "local" else executor, job)[0]
    return [
        replace(found, message=f"{found.message} No layer stands out.")
        for row in rows
        if not row.ok
        for found in row.reasons
    ]


def _given_runs(
    model: ModelInfo, samples: Samples, method: str | None, sample: int | str | None
) -> list[Run]:
    runs: list[Run] = [
        [_call(model, name, row, f"{name}[{row.name or index!r}]")]
        for name, rows in by_method(samples).items()
        for index, row in enumerate(rows)
        if method in (None, name) and (sample is None or sample in (index, row.name))
    ]
    if not runs:
        raise NotFoundError("No sample fits `method` and `sample`. Leave them out.")
    return runs


def _call(model: ModelInfo, method: str, row: Sample, place: str) -> MadeCall:
    if method not in model.signatures:
        raise NotFoundError(no_method(model.path, method, model.signatures))
    signature, named, arguments = model.signatures[method], dict(row.kwargs or {}), list(row.args)
    for parameter in signature.parameters[len(arguments) :]:
        if parameter.name not in named and not parameter.fallback:
            raise InvalidTypeError(f"{place} lacks {parameter.name} for {signature}. Add it.")
        fallback = parameter.name not in named and parameter.fallback
        arguments.append(fallback() if fallback else named.pop(parameter.name))
    for name in named:
        raise InvalidTypeError(f"{place} has an argument {name!r}, which {signature} lacks.")
    return MadeCall(method, tuple(concrete(arguments)), place)
