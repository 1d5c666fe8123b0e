"""What `model-bundler add` does. The model runs only in a worker process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bundler.samples import Sample
from bundler.saving import save, suffix_of
from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from bundler.sources.spec import Checks, Entry, Globs
from bundler.targets.draft import Draft
from bundler.targets.executorch.draft import ProgramDraft
from bundler.targets.executorch.program import as_program
from bundler.targets.schemas import bind
from bundler.targets.torchscript import private
from bundler.targets.torchscript.companion import stand_in
from bundler.targets.torchscript.copies import as_module
from bundler.targets.torchscript.draft import ScriptDraft
from bundler.trying import Trying
from inflaters.errors import CheckError, InvalidValueError
from inflaters.packing import Packer
from inflaters.wrappers import Exact
from mobile_runtime.bundles import BundleFile, find_bundle, no_samples
from mobile_runtime.containers import open_container
from mobile_runtime.containers.contents import Container
from mobile_runtime.engines.torchscript import load_libraries
from mobile_runtime.limits import DEFAULT_TIMEOUT
from mobile_runtime.manifest.model import GET_INFO, Manifest, StoredSample, Wish
from mobile_runtime.recording import Key, SampleFailedError
from mobile_runtime.steps import Step
from mobile_runtime.torch_errors import UnsupportedModelError
from mobile_runtime.traits import Precision
from mobile_runtime.wording import counted


@dataclass(frozen=True)
class Request:
    model: str
    output: str
    entries: Sequence[tuple[Entry, Path]]  # each with the folder that its paths start from
    source: BundleFile | None  # another file, whose samples to start from
    checks: Checks  # for those samples
    replace: bool = False
    companion: bool = False
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT


def add(request: Request, step: Step, name: str | None = None) -> tuple[list[Key], list[str]]:
    """Returns the samples that were added, and what the user should know."""
    with open_container(request.model) as container:
        container.check()
        floats = Precision.of(container).floats
        draft = _draft(request, container, step)
    taken = [
        spec.dtype for specs in draft.specs.values() for spec in specs if "float" in spec.dtype
    ]
    context = Context(next(iter([*taken, *floats]), "float32"))
    added = _keep(request, draft)
    to_run = [key for key in added if not draft.sample(key).expectation]
    to_check = [key for key in added if draft.sample(key).expectation]
    if request.checks.expect == "none" or (request.companion and request.checks.expect is None):
        to_run, to_check = [], []  # a companion's outputs may be from a device
    elif to_run and request.checks.expect is None:
        context.note(
            f"For {counted(len(to_run), 'sample')}, there were no outputs to compare with."
        )

    samples: dict[str, list[Sample]] = {}
    wishes: dict[str, list[Wish]] = {}
    for entry, folder in request.entries:
        rows = samples.setdefault(entry.method, [])
        for sample in _read(entry, folder, draft, len(rows), context):
            added.append((entry.method, draft.count(entry.method) + len(rows)))
            step(f"Reading {entry.method}[{added[-1][1]}]")
            rows.append(sample)
            wish = Wish(entry.expect == "full", entry.rtol, entry.atol)
            wishes.setdefault(entry.method, []).append(wish)
            to_run += [] if entry.expect == "none" else added[-1:]
    for method, rows in samples.items():
        draft.add(method, rows, wishes=wishes[method])
    manifest, notices = draft.attach(), list[str]()
    if to_run or to_check:
        step("Running the samples")
        model = request.model if request.companion else None
        trying = Trying(
            suffix_of(request.output),
            name or request.model,
            step,
            model,
            request.libraries,
            request.timeout,
        )
        notices = _run(trying, draft, manifest, to_run, to_check)
    step("Saving")
    save(draft.model(), request.output)
    return added, [*context.notes, *draft.notes, *notices]


def _draft(request: Request, container: Container, step: Step) -> Draft:
    load_libraries(request.libraries)
    if program := as_program(request.model):
        packer = Packer(None, compressed=False)
        return ProgramDraft(program, packer, step, companion=request.companion)
    module = stand_in(container) if request.companion else as_module(request.model)
    if (
        hasattr(module, GET_INFO)
        and not request.replace
        and not find_bundle(request.model).manifest.methods
    ):
        raise _no_recipes(request.model)  # freezing upstream's bundle leaves only its accessors
    draft = ScriptDraft(module, Packer(None), step, companion=request.companion)
    if suffix_of(request.output) == ".ptl":
        private.serialise(draft.module, lite=True)  # fail now, rather than after all the work
    return draft


def _no_recipes(path: str) -> InvalidValueError:
    return InvalidValueError(
        f"{path} has samples from torch.utils.bundled_inputs or from its own "
        "generator. They have no recipes, so they cannot be kept.\n"
        "Pass --replace to drop them, or --companion to leave the model as it is."
    )


def _keep(request: Request, draft: Draft) -> list[Key]:
    """Returns the samples that are new to the model."""
    own, source = find_bundle(request.model), request.source
    stays = not request.replace and not request.companion  # a companion's model keeps its own
    if source and not source.manifest.methods:
        raise no_samples(source.path)
    if source and stays and own.manifest.methods:
        raise InvalidValueError(
            f"{request.model} has samples of its own, which --from would drop. Pass --replace."
        )
    earlier = source or (own if stays else None)
    if earlier is None:
        return []
    if any(method.opaque for method in earlier.manifest.methods):
        raise _no_recipes(earlier.path)
    manifest = earlier.manifest
    changed = {key: _under(request.checks, sample) for key, sample in manifest.samples().items()}
    other = (earlier.format == "executorch") != (own.format == "executorch")
    draft.keep(manifest.with_samples(changed), other_runtime=other)
    return list(changed) if source and not (request.companion and manifest.companion) else []


def _under(checks: Checks, sample: StoredSample) -> StoredSample:
    tolerances = {name: x for name in ("rtol", "atol") if (x := getattr(checks, name)) is not None}
    wish, expectation = replace(sample.wish, **tolerances), sample.expectation
    if checks.expect in ("fingerprint", "full"):
        return replace(sample, wish=replace(wish, full=checks.expect == "full"), expectation=None)
    if expectation:
        outputs = tuple(replace(output, **tolerances) for output in expectation.outputs)
        expectation = replace(expectation, outputs=outputs)
    return replace(sample, wish=wish, expectation=expectation)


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
            for p, given in zip(schema.parameters, bind(schema, args, kwargs, place), strict=True)
        ]
        yield Sample(values, name=globs.name(entry.name), note=entry.note)


def _run(
    trying: Trying, draft: Draft, manifest: Manifest, record: list[Key], check: list[Key]
) -> list[str]:
    try:
        return trying.run(draft, manifest, record, check)
    except SampleFailedError as error:
        remedy = "dtype= and shape= change them, and --expect none skips this run."
        raise SampleFailedError(f"{error}\nAn input's {remedy}") from error
    except CheckError as error:
        remedy = (
            "For rounding, raise --rtol. Otherwise the models differ, perhaps in a branch that an "
            "export fixed. `add --expect fingerprint` records the outputs afresh."
        )
        raise CheckError(f"{error}\n{remedy}") from error
    except UnsupportedModelError as error:
        reason = str(error).partition("\n")[0]
        lack = ", and have no expected outputs" * bool(record)
        return [
            f"{reason} So the samples were not run{lack}. "
            "`model-bundler verify --record` takes outputs from a device."
        ]
