"""The step of `add` that runs the model: it checks some samples' answers, and records others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from bundler.api.addition import Added, Addition
from bundler.api.draft_run import DraftRun, check_outputs
from bundler.api.entries import NewSamples
from bundler.api.existing import Existing
from bundler.api.kept import Kept
from bundler.sources.spec import CheckSettings
from bundler.targets.base import Target
from bundler.targets.table import suffix_of
from inflaters.errors import ModelError
from mobile_runtime.api import SampleFailedError, record_outputs
from mobile_runtime.formats import UnsupportedModelError
from mobile_runtime.host import Job, OnDevice
from mobile_runtime.manifest import Key, Manifest
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Reason, Verdict, VerdictError, reason
from mobile_runtime.wire import Leaf, SampleCheck


class AnswersMovedError(VerdictError):
    """A model's outputs differ from the recorded ones."""

    def __init__(
        self, reasons: Sequence[Reason], message: str, results: Sequence[SampleCheck]
    ) -> None:
        super().__init__(reasons, message, advise=not message)
        self.results = list(results)


@dataclass(frozen=True)
class Plan:
    """Which samples `add` checks against recorded outputs, and which it records."""

    shown: list[Key]  # the samples that are new to the output
    check: list[Key]  # kept samples, to check against their own expected outputs
    compare: list[Key]  # samples to check against those in the existing output file
    record: list[Key]
    expected: Mapping[Key, Sequence[Leaf]]  # outputs that the user gave
    existing: Existing
    without_outputs: int  # how many samples from another file have no expected outputs

    @classmethod
    def of(
        cls, addition: Addition, manifest: Manifest, kept: Kept, new: NewSamples, existing: Existing
    ) -> "Plan":
        keys = manifest.by_label()
        old = [keys[label] for label in kept.manifest.by_label() if label not in new.labels]
        shown = [*(old if addition.carries else ()), *(keys[label] for label in new.labels)]
        revised = addition.record or addition.allowed or addition.checks != CheckSettings()
        revised = revised or addition.model.weights_named
        unrun = {keys[label] for label in new.labels if label not in new.to_run}
        unrun.update(old if addition.checks.expect == "none" else ())
        if addition.checks.expect == "none" or not (addition.carries or revised or new.to_run):
            old = []
        check = [key for key in old if manifest.sample(key).expectation]
        bare = [key for key in old if not manifest.sample(key).expectation]
        into_model = addition.carries and not addition.companion
        record = old if kept.records_again else bare if into_model else []
        return cls(
            shown,
            check,
            [key for key in existing.keys if key not in unrun],
            [*record, *(keys[label] for label in new.to_run)],
            {keys[label]: leaves for label, leaves in new.expected.items()},
            existing,
            len(bare) if addition.source and record and not addition.record else 0,
        )


def check_and_record(
    addition: Addition, target: Target, manifest: Manifest, plan: Plan, executor: OnDevice
) -> tuple[Manifest, Added]:
    """Carry out `plan`, and return the manifest to write.

    Raise on a failure that is not allowed.
    """
    run = _Run(addition, plan, executor, Added(plan.shown, reasons=[*plan.existing.reasons]))
    if plan.without_outputs:
        count = counted(plan.without_outputs, "sample")
        run.added.notes.append(f"For {count}, there were no outputs to compare with.")
    # Without a run, nothing shows that other answers are right, so the existing ones stay.
    unrun = run.with_existing(manifest, [x for x in plan.existing.keys if x not in plan.compare])
    if not (addition.run and (plan.check or plan.record or plan.compare)):
        return unrun, run.added
    executor.progress("Running the samples")
    name = addition.name or addition.model.path
    draft = DraftRun(suffix_of(addition.output), name, addition.libraries, addition.timeout)
    try:
        with draft.job(target, unrun) as job:
            return run.checked_and_recorded(job, unrun), run.added
    except UnsupportedModelError as error:
        return run.not_run(error, run.with_existing(manifest, plan.existing.keys)), run.added


@dataclass(frozen=True)
class _Run:
    addition: Addition
    plan: Plan
    executor: OnDevice
    added: Added

    def with_existing(self, manifest: Manifest, keys: Sequence[Key]) -> Manifest:
        """Give these samples the output file's expected outputs, unless they were given others."""
        existing, given = self.plan.existing, {*self.plan.expected}
        given |= {*self.plan.check} if self.addition.source else set()
        samples = (existing.samples_of(key) for key in keys if key not in given)
        if not (changed := {key: sample for own in samples for key, sample in own.items()}):
            return manifest
        engine = existing.manifest.quantized_engine
        return replace(manifest.with_samples(changed), quantized_engine=engine)

    def checked_and_recorded(self, job: Job, manifest: Manifest) -> Manifest:
        addition, plan, existing = self.addition, self.plan, self.plan.existing
        kind = "changed-answers" if addition.source or addition.record else "wrong-answers"
        moved = self._check(job, manifest, plan.check, kind, accepted=addition.record)
        outdated = self._check(
            job,
            existing.manifest,
            plan.compare,
            "changed-answers",
            accepted=addition.record_over_output,
            origin=addition.output,
        )
        # Answers that still pass stay as they are, so that small changes cannot add up.
        staying = [
            key
            for key in plan.compare
            if key not in {*outdated, *plan.expected}
            and not addition.record_over_output
            and _has_same_checks(manifest, existing.manifest, key)
        ]
        manifest = self.with_existing(manifest, staying)
        # A companion's answers may be from a device, which this machine need not match.
        again = moved if addition.carries or not addition.companion else []
        record = [key for key in dict.fromkeys([*plan.record, *again]) if key not in staying]
        drifted = {(x.method, x.index) for x in self.added.results if x.metrics.get("distance")}
        if not addition.record and drifted.intersection(record) - {*moved, *outdated}:
            note = "The earlier outputs passed their checks, and were replaced with this model's."
            self.added.notes.append(note)
        return self._record(job, manifest, record) if record else manifest

    def _check(
        self,
        job: Job,
        manifest: Manifest,
        keys: Sequence[Key],
        kind: str,
        *,
        accepted: bool,
        origin: str = "",
    ) -> list[Key]:
        """Run the samples, and return those whose outputs changed.

        Raise unless the change is `accepted`, or its `kind` is allowed.
        """
        if not keys:
            return []
        addition, added = self.addition, self.added
        results, notes, faults = check_outputs(
            self.executor, _with_manifest(job, manifest).running(keys)
        )
        added.results += results
        added.notes += notes
        reasons = [*faults, *_reasons(results, kind, accepted, asked=addition.carries)]
        verdict = Verdict.of(reasons, addition.allow)
        if any(one.kind == kind for one in verdict.failures):
            message = self._refusal(results, verdict, origin)
            raise AnswersMovedError(verdict.reasons, message, results)
        if not verdict.ok:
            raise AnswersMovedError(verdict.reasons, "", results)
        added.reasons += verdict.reasons
        if not (accepted or addition.carries):
            added.notes += (one.message for row in results if row.ok for one in row.reasons)
        return [(row.method, row.index) for row in results if not row.ok]

    def _refusal(self, results: Sequence[SampleCheck], verdict: Verdict, origin: str) -> str:
        source = self.addition.source
        answers = f"the answers in {origin}" if origin else "the recorded answers"
        if origin and source and not self.addition.name:  # --record would drop the source's too
            accept = f"To take the answers of {source.path} in their place, pass --replace."
        elif self.addition.name and not origin:
            accept = verdict.advice
        else:
            accept = "To accept this model's answers, pass --record."
        lines = [
            f"The model does not give {answers}, so nothing was written.",
            *(f"  {one.message}" for one in verdict.failures),
            *dict.fromkeys(row.remedy for row in results if not row.ok),
            accept,
        ]
        return "\n".join(filter(None, lines))

    def _record(self, job: Job, manifest: Manifest, keys: Sequence[Key]) -> Manifest:
        addition = self.addition
        if addition.record:  # so nothing is left that needs the old quantized engine
            manifest = replace(manifest, quantized_engine="")
        job = _with_manifest(job, manifest).running(keys)
        try:
            recording = record_outputs(self.executor, job, self.plan.expected, allow=addition.allow)
        except SampleFailedError as error:
            if error.fits_model:
                raise
            remedy = "An input takes dtype= and shape=, and --expect none skips this run."
            raise SampleFailedError(str(error), remedy) from error
        self.added.notes += recording.notes
        self.added.reasons += recording.reasons
        return recording.manifest

    def not_run(self, error: UnsupportedModelError, manifest: Manifest) -> Manifest:
        """Handle a model that cannot run here: return the manifest to write, or raise.

        It is written if every sample already has expected outputs, or if `unsupported` is allowed.
        """
        remedy = "`model-bundler verify --record` takes outputs from a device."
        if self.addition.record:
            raise ModelError(f"{error}\nSo nothing was recorded or written. {remedy}") from error
        lacking = any(not manifest.sample(key).expectation for key in self.plan.record)
        lack = f", and have no expected outputs. {remedy}" if lacking else "."
        message = f"{error}\nSo the samples were not run{lack}"
        verdict = Verdict.of([reason("unsupported", message)], self.addition.allow)
        if lacking and not verdict.ok:
            raise VerdictError(verdict.reasons, f"{message}\nNothing was written.") from error
        self.added.reasons += verdict.reasons
        return manifest


def _reasons(
    results: Sequence[SampleCheck], kind: str, accepted: bool, *, asked: bool
) -> Iterator[Reason]:
    """Yield a reason of this `kind` for each failed sample, marked as allowed if `accepted`.

    If the user `asked` for the comparison, also yield the reasons of partly checked samples.
    """
    for row in results:
        if not row.ok and accepted:
            message = f"{row.place} has new answers: {row.detail}."
            yield structs.replace(reason(kind, message, sample=row.place), allowed=True)
        elif not row.ok:
            yield from (structs.replace(one, kind=kind) for one in row.reasons)
        elif asked and not accepted:
            yield from row.reasons


def _with_manifest(job: Job, manifest: Manifest) -> Job:
    """Return the job with another manifest: the same inputs, with other expected outputs."""
    subject = replace(job.subjects[0], manifest=manifest)
    return replace(job, subjects=(subject,), quantized_engine=manifest.quantized_engine)


def _has_same_checks(new: Manifest, old: Manifest, key: Key) -> bool:
    """Return whether a sample has the same checks and token counts in both manifests."""
    ours, theirs = (
        (
            side.sample(key).check_options,
            [step.decoding.count for _, step in side.steps(key) if step.decoding],
        )
        for side in (new, old)
    )
    return ours == theirs
