"""What `model-bundler add` does, step by step. The model runs only in a worker process."""

from dataclasses import replace

from bundler.api.addition import Added, Addition
from bundler.api.allowed import check_finished, cost_notes, restrict, restricted
from bundler.api.backend_tolerances import for_backends
from bundler.api.entries import add_entries
from bundler.api.existing import existing_samples
from bundler.api.kept import interface_changes, keep_samples, no_recipes
from bundler.api.trial_run import Plan, check_and_record
from bundler.sources.options import Context
from bundler.sources.screening import screen
from bundler.targets.draft import Draft
from bundler.targets.table import kind_of
from inflaters.packing import Packer
from mobile_runtime.api import with_given_outputs
from mobile_runtime.formats import ModelInfo
from mobile_runtime.host import OnDevice
from mobile_runtime.manifest import Manifest
from mobile_runtime.support import Progress


def add(addition: Addition, progress: Progress) -> Added:
    """Write the model with its samples to `addition.output`.

    On an error, that file is unchanged.
    """
    context, executor = Context(_float_dtype(addition.model), addition.output), OnDevice(progress)
    screen(addition.entries, addition.model.signatures, context.floats)

    # Gather the samples: those that are kept, and then the new ones.
    draft = _empty_draft(addition, progress)
    changes = interface_changes(addition, executor)
    kept = keep_samples(addition, draft, executor)
    new = add_entries(addition.entries, draft, context, progress)
    manifest = for_backends(
        _restricted_manifest(addition, draft, context, progress), addition.model
    )

    # Decide which to check against recorded answers, and which to record.
    existing = existing_samples(addition, manifest, kept.manifest, draft.replaced, executor)
    plan = Plan.of(addition, manifest, kept, new, existing)
    manifest = with_given_outputs(manifest, plan.expected, addition.model.precision)

    # Do that on a temporary file.
    manifest, added = check_and_record(addition, draft.target, manifest, plan, executor)

    added.reasons += changes
    progress("Saving")
    manifest = replace(for_backends(manifest, addition.model), self_test=_has_self_test(addition))
    if addition.allowed:
        check_finished(draft.target, manifest, addition.allowed, addition.output)
    draft.target.write(manifest, addition.output)
    added.notes = list(dict.fromkeys([*context.notes, *draft.target.notes, *added.notes]))
    return added


def _float_dtype(model: ModelInfo) -> str:
    """Return the model's float dtype, from its input specs or its weights.

    The default is float32.
    """
    methods = model.bundle.manifest.methods
    dtypes = (*(x.dtype for method in methods for x in method.input_specs), *model.precision.floats)
    return next((dtype for dtype in dtypes if "float" in dtype), "float32")


def _empty_draft(addition: Addition, progress: Progress) -> Draft:
    model = addition.model
    # Accessors without a bundle were written by hand, or are all that freezing left of one.
    accessors = () if model.bundle.manifest.methods else model.added_methods
    if accessors and not addition.replace and not addition.companion:
        raise no_recipes(model.path, f"its own {max(accessors)}")
    if addition.libraries:
        from mobile_runtime.support import load_libraries

        load_libraries(addition.libraries)
    target = kind_of(model).for_file(model, addition.companion)
    target.keep_debug = addition.keep_debug
    if addition.allowed:
        restrict(target, addition.allowed, addition.output)
    return Draft(target, Packer(None, compressed=target.deflates), progress)


def _restricted_manifest(
    addition: Addition, draft: Draft, context: Context, progress: Progress
) -> Manifest:
    """Return the draft's manifest, with only the recipes that --app or --ops-allowed can run."""
    free = draft.manifest()
    if not addition.allowed:
        return free
    manifest = restricted(draft.target, free, progress)
    for note in cost_notes(draft.target, free, manifest, addition.allowed):
        context.note(note)
    return manifest


def _has_self_test(addition: Addition) -> bool:
    """Return whether to write a self-test: as asked, or else if the kept samples had one."""
    if addition.self_test is not None:
        return addition.self_test
    earlier = addition.source or (None if addition.replace else addition.model.bundle)
    # A companion cannot call the model, so it does not inherit a model's self-test.
    return bool(
        earlier
        and earlier.manifest.self_test
        and (earlier.manifest.companion or not addition.companion)
    )
