"""What `model-bundler add` does. The model runs only in a worker process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bundler.api.draft_run import DraftRun
from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from bundler.sources.screening import screen
from bundler.sources.spec import CheckSettings, Globs, SampleEntry
from bundler.support.samples import Sample
from bundler.targets.binding import bind
from bundler.targets.draft import Draft
from bundler.targets.table import kind_of, suffix_of
from inflaters.errors import CheckError, InvalidValueError, ModelError
from inflaters.packing import Packer
from inflaters.wrappers import Exact
from mobile_runtime.api.record import SampleFailedError
from mobile_runtime.checks.revising import with_tolerances
from mobile_runtime.formats.bundles import Bundle, no_samples
from mobile_runtime.formats.info import ModelInfo, UnsupportedModelError
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.manifest.model import GET_INFO, CheckOptions, Key, Manifest, StoredSample
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress
from mobile_runtime.support.wording import counted, sample_place


@dataclass(frozen=True)
class Addition:
    model: ModelInfo
    output: str
    entries: Sequence[tuple[SampleEntry, Path]]  # each with the folder that its paths start from
    source: Bundle | None  # another file, whose samples to start from
    checks: CheckSettings  # for the samples that are kept
    record: bool = False  # whether to take their outputs afresh, instead of checking them
    replace: bool = False
    companion: bool = False
    keep_debug: bool = False
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT


def add(
    addition: Addition, progress: Progress, name: str | None = None
) -> tuple[list[Key], list[str]]:
    """Write the output. Return the samples that were added, and what the user should know."""
    context = Context(_floats(addition.model), addition.output)
    screen(addition.entries, addition.model.signatures, context.floats)
    draft = _draft(addition, progress)
    kept, source = _keep(addition, draft), addition.source
    added = list(kept) if source and not (addition.companion and source.manifest.companion) else []
    to_check, to_run = _to_check_and_record(addition, draft, kept)
    unproven = set(to_run) - set(to_check)
    if source and unproven and not addition.record:
        context.note(
            f"For {counted(len(unproven), 'sample')}, there were no outputs to compare with."
        )

    samples: dict[str, list[Sample]] = {}
    check_options: dict[str, list[CheckOptions]] = {}
    for entry, folder in addition.entries:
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
    manifest, notes = draft.manifest(), list[str]()
    if to_run or to_check:
        progress("Running the samples")
        run = DraftRun(
            OnDevice(progress),
            suffix_of(addition.output),
            name or addition.model.path,
            addition.libraries,
            addition.timeout,
        )
        manifest, notes = _run(run, draft, to_run, to_check, afresh=addition.record)
    progress("Saving")
    draft.target.write(manifest, addition.output)
    return added, [*context.notes, *draft.target.notes, *notes]


def _floats(model: ModelInfo) -> str:
    """Return the dtype that the model takes its floats in, as far as its file tells."""
    methods = model.bundle.manifest.methods
    dtypes = (*(x.dtype for method in methods for x in method.input_specs), *model.precision.floats)
    return next((dtype for dtype in dtypes if "float" in dtype), "float32")


def _draft(addition: Addition, progress: Progress) -> Draft:
    model = addition.model
    # Freezing upstream's bundle leaves only its accessors.
    frozen = GET_INFO in model.container.operators and not model.bundle.manifest.methods
    if frozen and not addition.replace and not addition.companion:
        raise _no_recipes(model.path)
    if addition.libraries:
        from mobile_runtime.worker.engines.torchscript import load_libraries

        load_libraries(addition.libraries)
    target = kind_of(model).for_file(model, addition.companion)
    target.keep_debug = addition.keep_debug
    return Draft(target, Packer(None, compressed=target.deflates), progress)


def _no_recipes(path: str) -> InvalidValueError:
    return InvalidValueError(
        f"{path} has samples from torch.utils.bundled_inputs or from its own "
        "generator. They have no recipes, so they cannot be kept.\n"
        "Pass --replace to drop them, or --companion to leave the model as it is."
    )


def _keep(addition: Addition, draft: Draft) -> list[Key]:
    """Give the draft the samples that it starts from, and return them."""
    own, source = addition.model.bundle, addition.source
    stays = not addition.replace and not addition.companion  # a companion's model keeps its own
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
    changed = {key: _revised(addition, sample) for key, sample in manifest.samples().items()}
    manifest = replace(manifest, quantized_engine="") if addition.record else manifest
    draft.keep(manifest.with_samples(changed), other_runtime=earlier.runtime != own.runtime)
    return list(changed)


def _revised(addition: Addition, sample: StoredSample) -> StoredSample:
    checks = addition.checks
    tolerances = {name: x for name in ("rtol", "atol") if (x := getattr(checks, name)) is not None}
    check_options = replace(sample.check_options, **tolerances)
    if checks.expect in ("fingerprint", "full"):
        check_options = replace(check_options, full=checks.expect == "full")
    expectation = None if addition.record else sample.expectation
    if expectation:
        expectation = with_tolerances(expectation, **tolerances)
    return replace(sample, check_options=check_options, expectation=expectation)


def _to_check_and_record(
    addition: Addition, draft: Draft, kept: list[Key]
) -> tuple[list[Key], list[Key]]:
    """Sort the kept samples. One whose outputs change their form is in both lists."""
    anew = addition.record or addition.checks.expect in ("fingerprint", "full")
    # A companion's outputs may be from a device, which this machine need not match.
    moved = addition.source and not addition.companion and addition.checks.expect != "none"
    held = kept if anew or moved else []
    return (
        [key for key in held if draft.sample(key).expectation],
        [key for key in held if anew or not draft.sample(key).expectation],
    )


def _read(
    entry: SampleEntry, folder: Path, draft: Draft, pending: int, context: Context
) -> Iterator[Sample]:
    signature, globs = draft.signature(entry.method), Globs(folder)
    reader = Reader(folder, context, globs.locate)
    args, kwargs = entry.arguments()
    for index, _ in enumerate(globs.turns(), draft.count(entry.method) + pending):
        place = sample_place(entry.method, entry.name or index)
        values = [
            given
            if isinstance(given, Exact)
            else reader.argument(given, p.type, f"{place}.{p.name}")
            for p, given in zip(
                signature.parameters, bind(signature, args, kwargs, place), strict=True
            )
        ]
        yield Sample(values, name=globs.name(entry.name), note=entry.note)


def _run(
    run: DraftRun, draft: Draft, record: list[Key], check: list[Key], *, afresh: bool
) -> tuple[Manifest, list[str]]:
    manifest = draft.manifest()
    try:
        return run.recorded(draft.target, manifest, record, check)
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
        if "--load-library" in str(error):
            remedy = f"--load-library names a library that has it, and {remedy}"
        if afresh:  # going on would only drop the old outputs
            raise ModelError(f"{reason} So nothing was recorded or written. {remedy}") from error
        lack = ", and have no expected outputs" if set(record) - set(check) else ""
        return manifest, [f"{reason} So the samples were not run{lack}. {remedy}"]
