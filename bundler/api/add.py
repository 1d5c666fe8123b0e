"""What `model-bundler add` does. The model runs only in a worker process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bundler.api.save import save, suffix_of
from bundler.api.trying import Trying
from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from bundler.sources.spec import Checks, Globs, SampleEntry
from bundler.support.samples import Sample
from bundler.targets.draft import Draft
from bundler.targets.executorch.draft import ProgramDraft
from bundler.targets.executorch.program import as_program
from bundler.targets.schemas import bind
from bundler.targets.torchscript import private
from bundler.targets.torchscript.companion import stand_in
from bundler.targets.torchscript.copies import as_module
from bundler.targets.torchscript.draft import ScriptDraft
from inflaters.errors import CheckError, InvalidValueError, ModelError
from inflaters.packing import Packer
from inflaters.wrappers import Exact
from mobile_runtime.api.record import SampleFailedError
from mobile_runtime.formats.bundles import BundleFile, no_samples
from mobile_runtime.formats.load_errors import UnsupportedModelError
from mobile_runtime.manifest.model import GET_INFO, CheckOptions, Key, StoredSample
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress
from mobile_runtime.support.wording import counted, sample_place
from mobile_runtime.worker.engines.torchscript import load_libraries


@dataclass(frozen=True)
class Request:
    model: BundleFile
    output: str
    entries: Sequence[tuple[SampleEntry, Path]]  # each with the folder that its paths start from
    source: BundleFile | None  # another file, whose samples to start from
    checks: Checks  # for the samples that are kept
    floats: str = "float32"  # the dtype of an input that names none
    record: bool = False  # their outputs afresh, instead of holding the model to them
    replace: bool = False
    companion: bool = False
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT


def add(
    request: Request, progress: Progress, name: str | None = None
) -> tuple[list[Key], list[str]]:
    """Returns the samples that were added, and what the user should know."""
    draft, context = _draft(request, progress), Context(request.floats, request.output)
    kept, source = _keep(request, draft), request.source
    added = list(kept) if source and not (request.companion and source.manifest.companion) else []
    to_check, to_run = _to_check_and_record(request, draft, kept)
    unproven = set(to_run) - set(to_check)
    if source and unproven and not request.record:
        context.note(
            f"For {counted(len(unproven), 'sample')}, there were no outputs to compare with."
        )

    samples: dict[str, list[Sample]] = {}
    check_options: dict[str, list[CheckOptions]] = {}
    for entry, folder in request.entries:
        rows = samples.setdefault(entry.method, [])
        for sample in _read(entry, folder, draft, len(rows), context):
            added.append((entry.method, draft.count(entry.method) + len(rows)))
            progress(f"Reading {entry.method}[{added[-1][1]}]")
            rows.append(sample)
            options = CheckOptions(entry.expect == "full", entry.rtol, entry.atol)
            check_options.setdefault(entry.method, []).append(options)
            to_run += [] if entry.expect == "none" else added[-1:]
    for method, rows in samples.items():
        draft.add(method, rows, check_options=check_options[method])
    draft.attach()
    notes: list[str] = []
    if to_run or to_check:
        progress("Running the samples")
        model = request.model.path if request.companion else None
        trying = Trying(
            suffix_of(request.output),
            name or request.model.path,
            progress,
            model,
            request.libraries,
            request.timeout,
        )
        notes = _run(trying, draft, to_run, to_check, afresh=request.record)
    progress("Saving")
    save(draft.model(), request.output)
    return added, [*context.notes, *draft.notes, *notes]


def _draft(request: Request, progress: Progress) -> Draft:
    path = request.model.path
    load_libraries(request.libraries)
    if program := as_program(path):
        packer = Packer(None, compressed=False)
        return ProgramDraft(program, packer, progress, companion=request.companion)
    module = stand_in(path) if request.companion else as_module(path)
    if hasattr(module, GET_INFO) and not request.replace and not request.model.manifest.methods:
        raise _no_recipes(path)  # freezing upstream's bundle leaves only its accessors
    draft = ScriptDraft(module, Packer(None), progress, companion=request.companion)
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
    """Returns the samples that the draft starts from."""
    own, source = request.model, request.source
    stays = not request.replace and not request.companion  # a companion's model keeps its own
    if source and not source.manifest.methods:
        raise no_samples(source.path)
    if source and stays and own.manifest.methods:
        raise InvalidValueError(
            f"{own.path} has samples of its own, which --from would drop. Pass --replace."
        )
    earlier = source or (own if stays else None)
    if earlier is None:
        return []
    if any(method.opaque for method in earlier.manifest.methods):
        raise _no_recipes(earlier.path)
    manifest = earlier.manifest
    changed = {key: _under(request, sample) for key, sample in manifest.samples().items()}
    manifest = replace(manifest, quantized_engine="") if request.record else manifest
    other = (earlier.format == "executorch") != (own.format == "executorch")
    draft.keep(manifest.with_samples(changed), other_runtime=other)
    return list(changed)


def _under(request: Request, sample: StoredSample) -> StoredSample:
    checks = request.checks
    tolerances = {name: x for name in ("rtol", "atol") if (x := getattr(checks, name)) is not None}
    check_options = replace(sample.check_options, **tolerances)
    if checks.expect in ("fingerprint", "full"):
        check_options = replace(check_options, full=checks.expect == "full")
    expectation = None if request.record else sample.expectation
    if expectation:
        outputs = tuple(replace(output, **tolerances) for output in expectation.outputs)
        expectation = replace(expectation, outputs=outputs)
    return replace(sample, check_options=check_options, expectation=expectation)


def _to_check_and_record(
    request: Request, draft: Draft, kept: list[Key]
) -> tuple[list[Key], list[Key]]:
    """A sample whose outputs are to be stored in another form is among both."""
    anew = request.record or request.checks.expect in ("fingerprint", "full")
    # A companion's outputs may be from a device, which this machine need not match.
    moved = request.source and not request.companion and request.checks.expect != "none"
    held = kept if anew or moved else []
    return (
        [key for key in held if draft.sample(key).expectation],
        [key for key in held if anew or not draft.sample(key).expectation],
    )


def _read(
    entry: SampleEntry, folder: Path, draft: Draft, pending: int, context: Context
) -> Iterator[Sample]:
    schema, globs = draft.schema(entry.method), Globs(folder)
    reader = Reader(folder, context, globs.locate)
    args, kwargs = entry.arguments()
    for index, _ in enumerate(globs.turns(), draft.count(entry.method) + pending):
        place = sample_place(entry.method, entry.name or index)
        values = [
            given
            if isinstance(given, Exact)
            else reader.argument(given, p.type, f"{place}.{p.name}")
            for p, given in zip(schema.parameters, bind(schema, args, kwargs, place), strict=True)
        ]
        yield Sample(values, name=globs.name(entry.name), note=entry.note)


def _run(
    trying: Trying, draft: Draft, record: list[Key], check: list[Key], *, afresh: bool
) -> list[str]:
    try:
        return trying.run(draft, record, check)
    except SampleFailedError as error:
        remedy = "dtype= and shape= change them, and --expect none skips this run."
        raise SampleFailedError(f"{error}\nAn input's {remedy}") from error
    except CheckError as error:
        remedy = (
            "For rounding, raise --rtol. Otherwise the models differ, perhaps in a branch that an "
            "export fixed. `add --record` takes the outputs afresh."
        )
        raise CheckError(f"{error}\n{remedy}") from error
    except UnsupportedModelError as error:
        reason = str(error).partition("\n")[0]
        remedy = "`model-bundler verify --record` takes outputs from a device."
        if afresh:  # going on would only drop the old outputs
            raise ModelError(f"{reason} So nothing was recorded or written. {remedy}") from error
        lack = ", and have no expected outputs" * bool(set(record) - set(check))
        return [f"{reason} So the samples were not run{lack}. {remedy}"]
