"""`strip`: removes all of a model's samples, or some of them."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from bundler.support.text import first_few
from bundler.targets.base import Target
from bundler.targets.draft import Draft
from bundler.targets.self_tests import NothingToJudgeError
from bundler.targets.table import check_output, kind_of, open_target, spare_companion
from inflaters.errors import Error, InvalidValueError
from inflaters.packing import Packer
from mobile_runtime.formats import Bundle, ModelInfo, bundle_of, is_companion
from mobile_runtime.host import Subject
from mobile_runtime.manifest import Key, Kind, Manifest, input_digest
from mobile_runtime.support import is_same_file

T = TypeVar("T")


def strip(model: Any, *, method: str | None = None, sample: int | str | None = None) -> Any:
    """Return a copy of `model` without samples.

    This includes those of submodules, and those from `torch.utils.bundled_inputs`.

    method, sample: remove only these. A sample is a name or an index.
    """
    with open_target(model) as (_, target):
        if method is None and sample is None:
            return target.in_memory(None)
        if target.model.is_companion:
            refuse_companion(target.model.path)
        gone = _samples_to_remove(target.model.bundle, method, sample)
        return _write_remaining(
            target, _remaining_samples(target, target.model, gone), target.in_memory
        )


def strip_file(
    subject: Subject,
    output: str,
    libraries: tuple[str, ...],
    *,
    method: str | None = None,
    sample: str | None = None,
    replace: bool = False,
) -> list[str]:
    """Write `output`, a companion if the samples come from one. Return notes for the user."""
    model, source, partly = subject.model, subject.source, (method, sample) != (None, None)
    companion = None if source is model else source
    check_output(output, kind_of(model))
    if companion:
        _check_companion(companion, output, partly=partly)
    else:
        spare_companion(output)
    if not replace and not is_same_file(source.path, output):
        _check_no_samples_lost(output, source)
    if libraries:
        from mobile_runtime.support import load_libraries  # which needs torch

        load_libraries(libraries)
    target = kind_of(model).for_file(model, bool(companion))
    left = (
        _remaining_samples(target, source, _samples_to_remove(source.bundle, method, sample))
        if partly
        else None
    )
    if companion and left is None:
        raise InvalidValueError(f"No sample would be left. Delete {companion.path} instead.")
    _write_remaining(target, left, lambda manifest: target.write(manifest, output))
    if left and not companion and (nested := model.nested_bundles()):
        note = f"The samples in the submodule {min(nested)} stay. A plain `strip` removes them."
        target.notes[note] = None
    return list(target.notes)


def _write_remaining(
    target: Target, left: Manifest | None, write: Callable[[Manifest | None], T]
) -> T:
    """Call `write` with the remaining samples. Drop the self-test if it can check none of them."""
    try:
        return write(left)
    except NothingToJudgeError:
        target.notes["The self-test is gone too, as it can check none of the other samples."] = None
        return write(left and replace(left, self_test=False))


def refuse_companion(path: str) -> NoReturn:
    raise InvalidValueError(
        f"{path} is a companion file, which holds only samples. To remove one, name its model: "
        f"`model-bundler strip MODEL --samples {path} --sample NAME -o {path}`."
    )


def _check_companion(companion: ModelInfo, output: str, *, partly: bool) -> None:
    if not companion.is_companion:
        raise InvalidValueError(f"{companion.path} is a model. Strip it without --samples.")
    if not partly:
        raise InvalidValueError("With --samples, say what to remove: --sample or --method.")
    if os.path.exists(output) and not is_companion(output):
        raise InvalidValueError(f"A companion would take the place of {output}. Name another file.")


def _check_no_samples_lost(output: str, source: ModelInfo) -> None:
    """Refuse to replace a model that has samples or recorded outputs which `source` lacks."""
    try:
        old = bundle_of(output).manifest if os.path.isfile(output) else None
    except Error:  # it is no model
        return
    if old is None or not old.methods:
        return

    def facts(manifest: Manifest, key: Key) -> object:
        sample = manifest.sample(key)
        return key[0], sample.name, sample.note, input_digest(sample), sample.expectation

    own = source.bundle.manifest
    held = {facts(own, key) for key in own.samples()}
    places = [old.place(key) for key in old.samples() if facts(old, key) not in held]
    if lost := [*dict.fromkeys(places), *(x.name for x in old.methods if x.opaque)]:
        raise InvalidValueError(
            f"{output} has samples that would be lost: {first_few(lost)}. "
            "Name another file, or pass --replace."
        )


def _samples_to_remove(bundle: Bundle, method: str | None, sample: int | str | None) -> set[Key]:
    """Return the samples to remove, and every step of the scenarios to remove."""
    if any(x.opaque for x in bundle.manifest.methods):
        raise InvalidValueError(
            f"{bundle.path} has samples from torch.utils.bundled_inputs or from its own generator, "
            "which can only be removed all together. Leave out --sample and --method."
        )
    selection = bundle.select(method, sample)
    if sample is not None and len(selection) > 1:
        raise InvalidValueError(
            f"{' and '.join(selection)} each have a sample {sample!r}. Add --method."
        )
    keys = {(name, index) for name, indices in selection.items() for index in indices or ()}
    return keys | {step for key in keys for step, _ in bundle.manifest.steps(key)}


def _remaining_samples(target: Target, source: ModelInfo, gone: set[Key]) -> Manifest | None:
    """Return the manifest of the other samples, with their outputs as they were recorded."""
    old = source.bundle.manifest
    left = {key: sample for key, sample in old.samples().items() if key not in gone}
    if not left:
        return None
    methods = (
        replace(method, samples=tuple(x for (name, _), x in left.items() if name == method.name))
        for method in old.methods
    )
    used = {x.scalar for sample in left.values() for x in sample.values() if x.kind is Kind.CUSTOM}
    helpers = tuple(helper for helper in old.helpers if helper.name in used)
    # The recipes stay, and so a file that was made for an app must gain no kernel.
    target.allows = source.container.all_operators().__contains__
    draft = Draft(target, Packer(None))
    draft.keep(replace(old, methods=tuple(x for x in methods if x.samples), helpers=helpers))
    return replace(draft.manifest(), self_test=old.self_test, model=old.model)
