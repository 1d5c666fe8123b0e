"""What `model-bundler add` does. The model runs only in a worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bundler.api.allowed import check_finished, cost_notes, restrict, restricted
from bundler.api.draft_run import AnswersMovedError, DraftRun, check_outputs, verdict_line
from bundler.api.entries import add_entries
from bundler.api.kept import changes_form, recorded_again, revised
from bundler.size.allowed import Allowed
from bundler.sources.options import Context
from bundler.sources.screening import screen
from bundler.sources.spec import CheckSettings, Entry
from bundler.targets.draft import Draft
from bundler.targets.table import kind_of, suffix_of
from inflaters.errors import InvalidValueError, ModelError
from inflaters.packing import Packer
from mobile_runtime.api import SampleFailedError, record_outputs, with_given_outputs
from mobile_runtime.formats import Bundle, ModelInfo, UnsupportedModelError, no_samples, open_model
from mobile_runtime.host import Executor, Job, OnDevice
from mobile_runtime.manifest import Key, Manifest
from mobile_runtime.support import DEFAULT_TIMEOUT, Progress, counted
from mobile_runtime.wire import Leaf, SampleCheck


@dataclass(frozen=True)
class Addition:
    model: ModelInfo
    output: str
    entries: Sequence[tuple[Entry, Path]]  # each with the folder that its paths start from
    source: Bundle | None  # another file, whose samples to start from
    checks: CheckSettings  # for the samples that are kept
    record: bool = False  # whether to take their outputs afresh, instead of checking them
    replace: bool = False
    companion: bool = False
    keep_debug: bool = False
    self_test: bool | None = None  # None: if the samples that are kept had one
    allowed: Allowed | None = None  # the operators that the output must keep to
    run: bool = True  # whether the model may be run at all
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT


@dataclass
class Added:
    keys: list[Key] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    results: list[SampleCheck] = field(default_factory=list)  # kept samples, on their old outputs


def add(addition: Addition, progress: Progress, name: str | None = None) -> Added:
    """Write the output. `name` is what messages call the model, if not by its path."""
    context, executor = Context(_floats(addition.model), addition.output), OnDevice(progress)
    screen(addition.entries, addition.model.signatures, context.floats)
    draft, source = _draft(addition, progress), addition.source
    if addition.allowed:
        restrict(draft.target, addition.allowed, addition.output)
    anew = _keep(addition, draft, executor)
    kept = list(draft.manifest().by_label())
    new = add_entries(addition.entries, draft, context, progress)
    manifest = draft.manifest()
    if addition.allowed:
        free, manifest = manifest, restricted(draft.target, manifest, progress)
        for note in cost_notes(draft.target, free, manifest, addition.allowed):
            context.note(note)
    keys = manifest.by_label()

    carried = source and not (addition.companion and source.manifest.companion)
    added = Added([keys[label] for label in (*(kept if carried else ()), *new.labels)])
    revising = addition.record or addition.allowed or addition.checks != CheckSettings()
    runs = addition.checks.expect != "none" and (carried or revising or new.to_run)
    held = [keys[label] for label in kept] if runs else []
    check = [key for key in held if manifest.sample(key).expectation]
    unproven = (
        sorted(set(held) - set(check)) if (carried and not addition.companion) or anew else []
    )
    if source and unproven and not addition.record:
        context.note(
            f"For {counted(len(unproven), 'sample')}, there were no outputs to compare with."
        )
    record = [*(held if anew else unproven), *(keys[label] for label in new.to_run)]
    expected = {keys[label]: leaves for label, leaves in new.expected.items()}
    manifest = with_given_outputs(manifest, expected, addition.model.precision)
    if addition.run and (check or record):
        progress("Running the samples")
        run = DraftRun(
            suffix_of(addition.output),
            name or addition.model.path,
            addition.libraries,
            addition.timeout,
        )
        try:
            with run.job(draft.target, manifest) as job:
                if check:
                    added.results, added.notes = check_outputs(executor, job.running(check))
                    added.notes += _judged(addition, added.results, anew=anew)
                if record:
                    manifest, notes = _recorded(addition, executor, job.running(record), expected)
                    added.notes += notes
        except UnsupportedModelError as error:
            lacking = any(not manifest.sample(key).expectation for key in record)
            added.notes.append(_not_run(error, lacking, needed=addition.record))
    progress("Saving")
    manifest = replace(manifest, self_test=_has_self_test(addition))
    if addition.allowed:
        check_finished(draft.target, manifest, addition.allowed, addition.output)
    draft.target.write(manifest, addition.output)
    added.notes = list(dict.fromkeys([*context.notes, *draft.target.notes, *added.notes]))
    return added


def _has_self_test(addition: Addition) -> bool:
    if addition.self_test is not None:
        return addition.self_test
    earlier = addition.source or (None if addition.replace else addition.model.bundle)
    # What one kind of file can hold, the other may not: a companion cannot call the model.
    return bool(
        earlier
        and earlier.manifest.self_test
        and (earlier.manifest.companion or not addition.companion)
    )


def _floats(model: ModelInfo) -> str:
    """Return the dtype that the model takes its floats in, as far as its file tells."""
    methods = model.bundle.manifest.methods
    dtypes = (*(x.dtype for method in methods for x in method.input_specs), *model.precision.floats)
    return next((dtype for dtype in dtypes if "float" in dtype), "float32")


def _draft(addition: Addition, progress: Progress) -> Draft:
    model = addition.model
    # Accessors without a bundle were written by hand, or are all that freezing left of one.
    accessors = () if model.bundle.manifest.methods else model.added_methods
    if accessors and not addition.replace and not addition.companion:
        raise _no_recipes(model.path, f"its own {max(accessors)}")
    if addition.libraries:
        from mobile_runtime.support import load_libraries

        load_libraries(addition.libraries)
    target = kind_of(model).for_file(model, addition.companion)
    target.keep_debug = addition.keep_debug
    return Draft(target, Packer(None, compressed=target.deflates), progress)


def _no_recipes(path: str, origin: str) -> InvalidValueError:
    return InvalidValueError(
        f"{path} has samples from {origin}. They have no recipes, so they cannot be kept.\n"
        "Pass --replace to drop them, or --companion to leave the model as it is."
    )


def _keep(addition: Addition, draft: Draft, executor: Executor) -> bool:
    """Give the draft the samples that it starts from. Return whether to record them again."""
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
        return False
    if any(method.opaque for method in earlier.manifest.methods):
        raise _no_recipes(earlier.path, "torch.utils.bundled_inputs or from its own generator")
    manifest, anew = revised(earlier.manifest, addition.checks), changes_form(addition.checks)
    if anew and not addition.record and earlier is not own:
        # The new model is to be held to the old one's answers, in the new form.
        with open_model(earlier.path) as old:
            again = recorded_again(executor, old, manifest, addition.libraries, addition.timeout)
        recorded = any(sample.expectation for sample in manifest.samples().values())
        if again is None and recorded and addition.checks.check:
            raise InvalidValueError(
                f"--check needs the old answers in full, and {earlier.path} cannot give them again "
                "here. Name the model that gave them with --from, or pass --record to take this "
                "model's own."
            )
        manifest, anew = again or manifest, again is None
    draft.keep(manifest, other_runtime=earlier.runtime != own.runtime)
    return anew or addition.record


def _judged(addition: Addition, results: Sequence[SampleCheck], *, anew: bool) -> list[str]:
    """Raise if the file would fail its own `verify`. Return a note on each lesser doubt."""
    failed = [result for result in results if not result.ok]
    if addition.record:
        return []
    # A companion's outputs may be from a device, which this machine need not match.
    from_device = addition.companion and addition.source and addition.source.manifest.companion
    if failed and not (from_device and addition.checks == CheckSettings()):
        lines = [
            "The model does not give the recorded answers, so nothing was written.",
            *(f"  {verdict_line(result)}" for result in failed),
            "For rounding, raise --rtol; for a quantized model, name a --check, such as top1. "
            "Otherwise the models differ, perhaps in a branch that an export fixed. "
            "`add --record` takes the outputs afresh.",
        ]
        raise AnswersMovedError("\n".join(lines), results)
    notes = [f"{verdict_line(result)}." for result in results if result.status != "ok"]
    if anew and any(result.metrics.get("distance") for result in results):
        notes.append("The earlier outputs passed their checks, and give way to this model's own.")
    return notes


def _recorded(
    addition: Addition, executor: Executor, job: Job, expected: Mapping[Key, list[Leaf]]
) -> tuple[Manifest, list[str]]:
    (subject,) = job.subjects
    if addition.record:  # so nothing is left that needs the old quantized engine
        subject = replace(subject, manifest=replace(subject.manifest, quantized_engine=""))
    try:
        recording = record_outputs(executor, replace(job, subjects=(subject,)), expected)
        return recording.manifest, recording.notes
    except SampleFailedError as error:
        if error.fits_model:
            raise
        remedy = "An input takes dtype= and shape=, and --expect none skips this run."
        raise SampleFailedError(f"{error}\n{remedy}") from error


def _not_run(error: UnsupportedModelError, lacking: bool, *, needed: bool) -> str:
    reason = str(error).partition("\n")[0]
    remedy = "`model-bundler verify --record` takes outputs from a device."
    if "--load-library" in str(error):
        remedy = f"--load-library names a library that has it, and {remedy}"
    if needed:
        raise ModelError(f"{reason} So nothing was recorded or written. {remedy}") from error
    lack = ", and have no expected outputs" if lacking else ""
    return f"{reason} So the samples were not run{lack}. {remedy}"
