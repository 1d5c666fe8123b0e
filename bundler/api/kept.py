"""What `add` does with the samples that a file already has: its own, or those of `--from`."""

import contextlib
from dataclasses import replace

from bundler.api.draft_run import check_outputs
from bundler.sources.spec import CheckSettings
from mobile_runtime.api import record_outputs
from mobile_runtime.checks import FAULTS, with_tolerances
from mobile_runtime.formats import ModelInfo, UnsupportedModelError
from mobile_runtime.host import Executor, Job, Subject
from mobile_runtime.manifest import Manifest, StoredSample


def changes_form(checks: CheckSettings) -> bool:
    """Return whether these settings need the outputs' values, which a fingerprint lacks."""
    return checks.expect in ("fingerprint", "full") or bool(checks.check)


def revised(manifest: Manifest, checks: CheckSettings) -> Manifest:
    """Return the manifest with these settings. Recorded outputs take only the new tolerances."""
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
