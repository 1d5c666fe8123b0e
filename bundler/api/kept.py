"""What `add` does with the samples that a file already has: its own, or those of `--from`."""

import contextlib
from dataclasses import dataclass, replace

from bundler.api.addition import Addition
from bundler.api.draft_run import check_outputs
from bundler.sources.spec import CheckSettings
from bundler.targets.draft import Draft
from inflaters.errors import InvalidValueError
from mobile_runtime.api import computed_constant_reasons, interface_reasons, record_outputs
from mobile_runtime.checks import FAULTS, with_tolerances
from mobile_runtime.formats import ModelInfo, UnsupportedModelError, no_samples, open_model
from mobile_runtime.host import Executor, Job, OnDevice, Subject
from mobile_runtime.manifest import Manifest, StoredSample
from mobile_runtime.verdicts import Reason, Verdict, VerdictError


@dataclass(frozen=True)
class Kept:
    manifest: Manifest
    records_again: bool = False  # whether this model's answers take the place of theirs


def keep_samples(addition: Addition, draft: Draft, executor: Executor) -> Kept:
    """Copy the model's own samples, or those of --from, into the draft."""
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
        return Kept(draft.manifest())
    if any(method.opaque for method in earlier.manifest.methods):
        raise no_recipes(earlier.path, "torch.utils.bundled_inputs or from its own generator")
    manifest, again = revised(earlier.manifest, addition.checks), _needs_recording(addition.checks)
    lacking = addition.run and not addition.name and _lacks_answers(manifest, addition.checks)
    if (again or lacking) and not addition.record and earlier is not own:
        # The new model is checked against the old one's answers, in the new form.
        with open_model(earlier.path) as old:
            fresh = recorded_again(executor, old, manifest, addition.libraries, addition.timeout)
        recorded = any(sample.expectation for sample in manifest.samples().values())
        if fresh is None and recorded and addition.checks.check:
            raise InvalidValueError(
                f"--check needs the old outputs in full, and {earlier.path} cannot compute them "
                "here. Pass the model that computed them with --from, or pass --record to accept "
                "this model's outputs."
            )
        manifest, again = fresh or manifest, again and fresh is None
    named = {entry.name for entry, _ in addition.entries if entry.name}
    draft.keep(manifest, other_runtime=earlier.runtime != own.runtime, to_replace=named)
    return Kept(draft.manifest(), again or addition.record)


def interface_changes(addition: Addition, executor: OnDevice) -> list[Reason]:
    """Compare the model's interface with that of --from. Return the changes that were allowed.

    Raise on any other change that could break an app.
    """
    source, model = addition.source, addition.model
    if not source or source.manifest.companion or not addition.run or addition.name:
        return []
    with open_model(source.path) as old:
        reasons = interface_reasons(old, model)
        job = Job((Subject(old, old, source.manifest),), "", addition.libraries, addition.timeout)
        with contextlib.suppress(UnsupportedModelError):  # which running the samples will report
            reasons += computed_constant_reasons(old, model, executor, job)
    verdict = Verdict.of(reasons, addition.allow)
    if not verdict.ok:
        head = f"An app that calls {source.path} could break on this model, so nothing was written."
        lines = [head, *(f"  {one.message}" for one in verdict.failures)]
        raise VerdictError(verdict.reasons, "\n".join(lines))
    return verdict.reasons


def no_recipes(path: str, origin: str) -> InvalidValueError:
    return InvalidValueError(
        f"{path} has samples from {origin}. They have no recipes, so they cannot be kept.\n"
        "Pass --replace to drop them, or --companion to leave the model as it is."
    )


def _lacks_answers(manifest: Manifest, checks: CheckSettings) -> bool:
    """Return whether a sample lacks expected outputs, including those of a stateful second call.

    Version 0.2.0 did not record the second call.
    """
    stored = (manifest.sample(key).expectation for key in manifest.runnable())
    lacking = (own is None or (own.leaves_state and not own.next_call) for own in stored)
    return checks.expect != "none" and any(lacking)


def _needs_recording(checks: CheckSettings) -> bool:
    """Return whether these settings need the outputs to be recorded again."""
    return checks.expect in ("fingerprint", "full") or bool(checks.check)


def revised(manifest: Manifest, checks: CheckSettings) -> Manifest:
    """Return the manifest with these check settings. Recorded outputs only get new tolerances."""
    samples = {key: _revised(manifest.sample(key), checks) for key in manifest.runnable()}
    return manifest.with_samples(samples)


def _revised(sample: StoredSample, checks: CheckSettings) -> StoredSample:
    tolerances = {"rtol": checks.rtol, "atol": checks.atol, "outliers": checks.outliers}
    expectation = None if checks.expect == "none" else sample.expectation
    return replace(
        sample,
        check_options=checks.options(sample.check_options),
        expectation=expectation and with_tolerances(expectation, **tolerances),
    )


def recorded_again(
    executor: Executor,
    old: ModelInfo,
    manifest: Manifest,
    libraries: tuple[str, ...],
    timeout: float,
) -> Manifest | None:
    """Record the old model under the settings in `manifest`.

    Return None if it cannot run here, or no longer gives its own answers.
    """
    if old.is_companion:
        return None
    with contextlib.suppress(UnsupportedModelError):
        job = Job.of(Subject.of(old), libraries=libraries, timeout=timeout)
        job = job.running(manifest.runnable())
        if all(result.ok for result in check_outputs(executor, job)[0]):
            subject = replace(job.subjects[0], manifest=manifest)
            job = replace(job, subjects=(subject,))
            return record_outputs(executor, job, allow=FAULTS).manifest  # the new model is judged
    return None
