"""What `model-bundler add` does. The model runs only in a worker process."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bundler.bundling import save, wants_lite
from bundler.samples import Sample
from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from bundler.sources.spec import Entry, Globs
from bundler.targets.torchscript import private
from bundler.targets.torchscript.arguments import bind
from bundler.targets.torchscript.companion import stand_in
from bundler.targets.torchscript.copies import as_module
from bundler.targets.torchscript.draft import Draft
from inflaters.errors import InvalidValueError
from inflaters.packing import Packer
from inflaters.wrappers import Exact
from mobile_runtime.bundles import find_bundle, no_samples
from mobile_runtime.containers import open_container
from mobile_runtime.devices.local import Local
from mobile_runtime.engines import load_libraries
from mobile_runtime.manifest.model import GET_INFO, Manifest, Wish
from mobile_runtime.planning import model_file
from mobile_runtime.protocol import Job, Subject
from mobile_runtime.recording import Key, SampleFailedError, record_outputs, through_worker
from mobile_runtime.steps import Step
from mobile_runtime.torch_errors import UnsupportedModelError
from mobile_runtime.traits import Precision


@dataclass(frozen=True)
class Request:
    model: str
    output: str
    entries: Sequence[tuple[Entry, Path]]  # each with the folder that its paths start from
    replace: bool
    companion: bool
    samples: str | None  # a companion file, whose samples to keep
    libraries: tuple[str, ...]
    timeout: float


def add(request: Request, step: Step) -> tuple[list[Key], list[str]]:
    """Returns the samples that were added, and what the user should know."""
    with open_container(request.model) as container:
        container.check()
        precision = Precision.of(container)
        blank = stand_in(container) if request.companion else None
    load_libraries(request.libraries)
    module = as_module(request.model) if blank is None else blank
    draft = Draft(module, Packer(None), step, companion=request.companion)
    if not request.replace:
        draft.keep(_earlier(request, upstream=hasattr(module, GET_INFO)))
    if wants_lite(request.output):
        private.serialise(draft.module, lite=True)  # fail now, rather than after all the work

    context = Context(next(iter(precision.floats), "float32"))
    samples: dict[str, list[Sample]] = {}
    wishes: dict[str, list[Wish]] = {}
    to_run: list[Key] = []
    added: list[Key] = []
    for entry, folder in request.entries:
        rows = samples.setdefault(entry.method, [])
        for sample in _read(entry, folder, draft, len(rows), context):
            added.append((entry.method, draft.count(entry.method) + len(rows)))
            step(f"Reading {entry.method}[{added[-1][1]}]")
            rows.append(sample)
            wish = Wish(entry.expect == "full", entry.rtol, entry.atol)
            wishes.setdefault(entry.method, []).append(wish)
            to_run += [] if entry.expect == "none" else added[-1:]
    for name, rows in samples.items():
        draft.add(name, rows, wishes=wishes[name])
    manifest, notices = draft.attach(), list[str]()
    if to_run:
        step("Running the samples")
        manifest, notices = _record(request, draft, manifest, to_run, precision, step)
        draft.store(manifest)
    step("Saving")
    save(draft.module, request.output)
    return added, [*context.notes, *draft.notices(), *notices]


def _earlier(request: Request, upstream: bool) -> Manifest:
    bundle = find_bundle(request.samples or request.model)
    methods = bundle.manifest.methods
    if request.companion and not request.samples:
        return Manifest(())  # the model keeps whatever it has
    if request.samples and not methods:
        raise no_samples(request.samples)
    if any(method.opaque for method in methods) or (upstream and not methods):
        raise InvalidValueError(
            f"{bundle.path} has samples from torch.utils.bundled_inputs or from its own "
            "generator. They have no recipes, so they cannot be kept.\n"
            "Pass --replace to drop them, or --companion to leave the model as it is."
        )
    if request.samples and not request.companion and find_bundle(request.model).manifest.methods:
        raise InvalidValueError(
            f"{request.model} has samples of its own, which --samples would drop. Strip it first."
        )
    return bundle.manifest


def _read(
    entry: Entry, folder: Path, draft: Draft, pending: int, context: Context
) -> Iterator[Sample]:
    schema, globs = draft.schema(entry.method), Globs(folder)
    reader = Reader(folder, context, globs.locate)
    args = entry.inputs if isinstance(entry.inputs, list) else []
    kwargs = entry.kwargs if isinstance(entry.inputs, list) else entry.inputs | entry.kwargs
    for index, _ in enumerate(globs.turns(), draft.count(entry.method) + pending):
        place = f"{entry.method}[{index if entry.name is None else entry.name!r}]"
        values = [
            given
            if isinstance(given, Exact)
            else reader.argument(given, p.type, f"{place}.{p.name}")
            for p, given in zip(
                schema.arguments[1:], bind(schema, args, kwargs, place), strict=True
            )
        ]
        yield Sample(values, name=globs.name(entry.name), note=entry.note)


def _record(
    request: Request,
    draft: Draft,
    manifest: Manifest,
    to_run: Sequence[Key],
    precision: Precision,
    step: Step,
) -> tuple[Manifest, list[str]]:
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        lite = wants_lite(request.output)
        path = os.path.join(folder, "draft.ptl" if lite else "draft.pt")
        save(draft.module, path)
        samples = model_file(path)
        model = model_file(request.model) if request.companion else samples

        job = Job((Subject(model, samples),), None, "", request.libraries, request.timeout)
        run = through_worker(Local(), job, manifest, step, request.model)
        try:
            return record_outputs(manifest, to_run, precision, run)
        except SampleFailedError as error:
            remedy = "dtype= and shape= change them, and --expect none skips this run."
            raise SampleFailedError(f"{error}\nAn input's {remedy}") from error
        except UnsupportedModelError as error:
            reason = str(error).partition("\n")[0]
            return manifest, [
                f"{reason} So the samples were not run, and have no expected outputs. "
                "`model-bundler verify --record` takes them from a device."
            ]
