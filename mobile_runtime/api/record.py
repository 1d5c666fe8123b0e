"""Runs samples, refuses those that the model fails on, and records their outputs."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from inflaters.errors import CheckError, InvalidValueError, ModelError
from inflaters.units import format_tensor
from mobile_runtime.api.next_calls import run_samples, stateful_samples
from mobile_runtime.checks.agreement import as_dtype_of
from mobile_runtime.checks.faults import NAN_OUTPUT, fault_reasons
from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.checks.notes import Notes
from mobile_runtime.checks.recording import Evidence, choose_checks, record_draws, record_leaves
from mobile_runtime.checks.scenarios import with_digests, with_tokens
from mobile_runtime.checks.tolerances import PROBES
from mobile_runtime.formats.precision import QUANTIZED, Precision
from mobile_runtime.host.executors import Executor
from mobile_runtime.host.jobs import Job, Way
from mobile_runtime.manifest.model import FREE, WRITTEN, Expectation, Key, Manifest
from mobile_runtime.support.torch_messages import OTHER_RECIPES, missing_kernel
from mobile_runtime.verdicts.reasons import Reason
from mobile_runtime.verdicts.verdict import Verdict, VerdictError
from mobile_runtime.wire.leaves import Leaf, walk
from mobile_runtime.wire.protocol import Probing, path_of
from mobile_runtime.wire.trials import Trial, input_mismatch

PHONE_ENGINE = "qnnpack"
_DRAWS = 5  # of a random sample, to see its range and whether its shapes vary
_QUANTIZED_NUDGE = 1e-3  # enough to carry some inputs over a step of int8
_REASONS = {"input": "a custom input is random", "method": "the method is random"}
_SHOWN_ARGUMENTS = 8
# How the kernels of torch and of ExecuTorch refuse an index or a class.
_OUT_OF_RANGE = re.compile(
    r"ind(ex|ices).*(out of (range|bounds)|>=|< 0)|class values must", re.IGNORECASE
)


class SampleFailedError(InvalidValueError):
    """The model raised an error on a sample."""

    def __init__(self, failure: str, remedy: str = "", *, fits_model: bool = False) -> None:
        super().__init__(f"{failure} {remedy}".rstrip())
        self.failure = failure  # without the remedy
        self.fits_model = fits_model  # whether it has the shapes that the model declares


@dataclass(frozen=True)
class Recording:
    manifest: Manifest  # with outputs for the job's samples
    notes: list[str]  # what to warn of
    reasons: list[Reason]  # the model's faults that were allowed


def record_outputs(
    executor: Executor,
    job: Job,
    expected: Mapping[Key, Sequence[Leaf]] | None = None,
    *,
    allow: Collection[str] = frozenset(),
) -> Recording:
    """Record the job's outputs. Raise `VerdictError` for a fault that is not in `allow`.

    For a sample in `expected`, those outputs are stored instead, and the model must match them.
    """
    (subject,) = job.subjects
    manifest, precision = subject.manifest, subject.model.precision
    recorder = _Recorder(executor, job, manifest, precision, expected or {}, allow)
    if not precision.quantized or manifest.quantized_engine:  # one for the whole file
        return recorder.record(manifest.quantized_engine)
    try:
        return recorder.record(PHONE_ENGINE)
    except CheckError:
        raise
    except (ModelError, SampleFailedError):
        return recorder.record("")


def probed_job(job: Job) -> tuple[Job, int]:
    """Return a job that runs each sample plainly and under each probe, and the runs per sample.

    A probe perturbs rounding, to measure how much outputs could differ on another machine.
    """
    (subject,) = job.subjects
    ways: list[Way] = []
    for key in subject.keys:
        methods = subject.manifest.methods_of(key)
        quantized = any(QUANTIZED in subject.model.precision.of_method(x) for x in methods)
        ways += [None, *(Probing(seed, _QUANTIZED_NUDGE if quantized else 0) for seed in PROBES)]
    runs = 1 + len(PROBES)
    probing = replace(subject, keys=[key for key in subject.keys for _ in range(runs)], ways=ways)
    return replace(job, subjects=(probing,)), runs


def evidence_of(trial: Trial, probed: Sequence[Trial], precision: Precision) -> Evidence:
    """Collect a call's outputs under the probes, and the dtypes that it computes in.

    If the probes could not watch the operators, the dtypes come from the file.
    """
    finished = [other for other in probed if other.error is None]
    seen = _seen(finished) or {
        word
        for part in trial.steps or [trial]
        for word in (*precision.of_method(part.method), *(x.dtype for x in part.inputs or ()))
    }
    return Evidence(sorted(seen), [other.leaves for other in finished])


def next_evidence(first: Evidence, probed: Sequence[Trial]) -> Evidence:
    """Like `evidence_of`, for a stateful sample's second call, which may take another branch."""
    later = [x.next_call for x in probed if x.next_call and x.next_call.error is None]
    arithmetic = sorted({*first.arithmetic, *_seen(later)})
    return Evidence(arithmetic, [x.leaves for x in later], nan_allowed=first.nan_allowed)


def _seen(probed: Sequence[Trial]) -> set[str]:
    return {word for trial in probed for word in trial.seen}


@dataclass(frozen=True)
class _Recorder:
    executor: Executor
    job: Job
    manifest: Manifest
    precision: Precision
    expected: Mapping[Key, Sequence[Leaf]]
    allow: Collection[str]

    def record(self, wanted: str) -> Recording:
        """Record with the quantized engine `wanted`, if the runtime has it."""
        job = self._with_tokens(replace(self.job, quantized_engine=wanted))
        (subject,), notes = job.subjects, Notes()
        manifest = subject.manifest
        found: dict[Key, Expectation] = {}
        digests: dict[Key, bytes] = {}
        random: dict[Key, str] = {}
        engines: set[str] = set()
        faults: list[Reason] = []
        probing, runs = probed_job(job)
        with run_samples(self.executor, probing, stateful_samples(subject)) as reply:
            in_force = reply.started.quantized_engine
            if self.manifest.quantized_engine not in ("", in_force):
                raise ModelError(
                    f"The samples in this file were recorded with the quantized engine {wanted}, "
                    "which this torch lacks. Add the samples again with --replace."
                )
            for trial, *probed in _batches(iter(reply.trials), runs):
                key = self._checked(trial).key
                engines.add(trial.engine)
                own = fault_reasons(subject.model, manifest, trial, _seen(probed))
                faults += own
                if not Verdict.of(own, self.allow).ok:
                    continue
                evidence = evidence_of(trial, probed, self.precision)
                evidence = replace(evidence, nan_allowed=NAN_OUTPUT in self.allow)
                notes.add_call(trial)
                found[key] = self._expectation(trial, evidence, notes)
                if trial.steps:
                    digests |= with_digests(manifest, found[key], trial, probed)
                elif trial.next_call and not trial.randomness:
                    later = next_evidence(evidence, probed)
                    found[key] = self._with_next_call(found[key], trial, trial.next_call, later)
                if trial.randomness and key not in self.expected and found[key].outputs:
                    random[key] = _REASONS[trial.randomness]
        verdict = Verdict.of(faults, self.allow)
        if not verdict.ok:
            raise VerdictError(verdict.reasons)
        if random:
            repeated = [key for key in random for _ in range(_DRAWS)]
            with self.executor.run(job.running(repeated)) as reply:
                for draws in _batches(map(self._checked, reply.trials), _DRAWS):
                    key = draws[0].method, draws[0].index
                    found[key] = record_draws([draw.leaves for draw in draws], random[key])
        for key, expectation in found.items():
            notes.add_reason(self.manifest.place(key), key[0], expectation)
        recorded = {key: manifest.sample(key).with_step(digests=digests[key]) for key in digests}
        for key, expectation in found.items():
            recorded[key] = replace(
                recorded.get(key) or manifest.sample(key), expectation=expectation
            )
        in_force = in_force if self.precision.quantized else ""
        result = replace(manifest.with_samples(recorded), quantized_engine=in_force)
        said = [*subject.model.stand_in_notes(engines), *_engine_notes(in_force), *notes]
        return Recording(result, said, verdict.reasons)

    def _with_next_call(
        self, first: Expectation, trial: Trial, again: Trial, evidence: Evidence
    ) -> Expectation:
        """Add a second call's outputs, unless it fails, is random or returns nothing."""
        # A call that gives nothing, or other outputs the second time, has changed the model.
        gives_nothing = all(leaf.dtype == "None" for leaf in trial.leaves)
        moved = not judge_leaves(first, again.leaves).passes
        first = replace(first, leaves_state=gives_nothing or moved)
        if gives_nothing or not first.outputs or again.error is not None or again.randomness:
            return first
        options = self.manifest.sample(trial.key).check_options
        try:
            later, _ = record_leaves(again.leaves, options, evidence)
        except InvalidValueError:  # its outputs have a form that the given checks do not fit
            later, _ = record_leaves(again.leaves, replace(options, checks=()), evidence)
        return replace(first, next_call=later)

    def _with_tokens(self, job: Job) -> Job:
        """Run each generation freely and store its tokens, so that later runs are fed the same."""
        (subject,), manifest = job.subjects, self.manifest
        generations = {
            first: [(key, step.decoding) for key, step in manifest.steps(first) if step.decoding]
            for first in subject.keys
        }
        manifest = manifest.with_samples(
            {
                key: manifest.sample(key).with_step(decoding=decoding.with_generated(()))
                for key, decoding in itertools.chain(*generations.values())
            }
        )
        # One of each scenario at a time, since where one ends decides the state of the next.
        for turn in range(max(map(len, generations.values()), default=0)):
            keys = [first for first, own in generations.items() if own[turn:]]
            free, chosen = replace(subject, manifest=manifest, keys=keys), {}
            with self.executor.run(replace(job, subjects=(free,))) as reply:
                for trial in map(self._checked, reply.trials):
                    key, _ = generations[trial.key][turn]
                    chosen[key] = with_tokens(manifest, trial)[key]
            manifest = manifest.with_samples(chosen)
        return replace(job, subjects=(replace(subject, manifest=manifest),))

    def _checked(self, trial: Trial) -> Trial:
        for step in trial.steps:  # the last one has the error, if there is any
            self._checked(replace(step, error=trial.error if step is trial.steps[-1] else None))
        method = self.manifest.method(trial.method)
        place = method.place(trial.index)
        if trial.inputs is None and (kernel := missing_kernel(trial.error or "")):
            raise ModelError(
                f"Regenerating {place} needs the kernel {kernel}, which this runtime lacks. "
                f"{OTHER_RECIPES}"
            )
        if trial.inputs is None:
            raise InvalidValueError(
                f"Sample {place} cannot be regenerated: {trial.error}. Check its custom source."
            )
        wrong = input_mismatch(method, trial.index, trial.inputs)
        if wrong:
            raise ModelError(f"This torch regenerates {place} wrongly: {wrong}. Please report it.")
        if trial.error is None:
            return trial
        shown = []
        for report in trial.inputs[: 0 if method.samples[trial.index].step else _SHOWN_ARGUMENTS]:
            position, rest = report.keys[0], path_of(report.keys[1:])
            what = f"{report.text:.40}" or format_tensor(report.dtype, report.shape)
            shown.append(f"{method.argument_names[int(position)]}{rest}: {what}")
        declared = None if trial.steps else self._declared_remedy(trial)
        remedy = declared or "Check its shapes and dtypes."
        if _OUT_OF_RANGE.search(trial.error) and any("int" in x.dtype for x in trial.inputs):
            remedy = (
                "An integer may be out of the model's range, such as a token id beyond its "
                "vocabulary. Set a template's range with low and high, as in "
                "randint:1x8,low=0,high=1000."
            )
        given = f" ({', '.join(shown)})" if shown else ""
        raise SampleFailedError(
            f"Sample {place}{given} makes the model fail: {trial.error}.",
            remedy,
            fits_model=declared is not None,
        )

    def _declared_remedy(self, trial: Trial) -> str | None:
        """Return advice for a failing sample that fits the shapes which the model declares.

        Return None if the model declares none.
        """
        method = self.manifest.method(trial.method)
        signature = self.job.subjects[0].model.signatures.get(trial.method)
        if signature is None or method.samples[trial.index].step:
            return None
        exported = [x.exported for x in signature.parameters]
        if all(x is not None for x in exported):
            free = any(getattr(leaf, "dynamic", False) for _, leaf in walk(exported))
        elif method.input_specs:
            free = any(FREE in spec.shape for spec in method.input_specs)
        else:
            return None
        fault = "The model declares these shapes and dtypes, so the fault is in how it was exported"
        if free:
            return f"{fault}: it may run only at some of the sizes that it leaves free."
        return f"{fault}. Export it again, with contiguous example inputs or without its delegate."

    def _expectation(self, trial: Trial, evidence: Evidence, notes: Notes) -> Expectation:
        key, leaves = (trial.method, trial.index), trial.leaves
        options = self.manifest.method(trial.method).samples[trial.index].check_options
        if key in self.expected:
            leaves = _matched_to_model(self.expected[key], leaves)
            probed = () if trial.randomness else evidence.probed
            evidence = replace(evidence, probed=probed, own=trial.leaves)
        try:
            if any(leaf.values is None for leaf in leaves):
                return Expectation((), "it returns an object, whose values cannot be seen")
            if trial.randomness and key not in self.expected:
                choose_checks(leaves, options)  # only to refuse those that fit nothing
                return record_draws([leaves], _REASONS[trial.randomness])
            expectation, found = record_leaves(leaves, options, evidence)
        except InvalidValueError as error:
            raise InvalidValueError(f"Sample {self.manifest.place(key)}: {error}") from error
        for note in found:
            notes.add(self.manifest.place(key), trial.method, note)
        if (
            key in self.expected
            and not (judgement := judge_leaves(expectation, trial.leaves)).passes
        ):
            raise CheckError(
                f"Sample {self.manifest.place(key)} does not give the expected outputs, so "
                f"nothing was written: {judgement.detail}. {judgement.remedy}"
            )
        return expectation


def _matched_to_model(given: Sequence[Leaf], own: Sequence[Leaf]) -> list[Leaf]:
    """Return the user's expected outputs, with the paths and float dtypes of the model's `own`.

    A trace returns a tuple where its module returned a dict, so equal shapes are paired in order.
    """
    written = [leaf for leaf in own if leaf.keys[:1] == (WRITTEN,)]
    results = {leaf.path: leaf for leaf in own[: len(own) - len(written)]}
    alike = [leaf.shape for leaf in given] == [leaf.shape for leaf in results.values()]
    if alike and not any(leaf.path in results for leaf in given):
        given = [replace(a, keys=b.keys) for a, b in zip(given, results.values(), strict=True)]
    return [*(as_dtype_of(leaf, results.get(leaf.path)) for leaf in given), *written]


def with_given_outputs(
    manifest: Manifest, expected: Mapping[Key, Sequence[Leaf]], precision: Precision
) -> Manifest:
    """Return the manifest with the user's expected outputs, without running the model."""
    changed = {}
    for key, leaves in expected.items():
        sample, evidence = manifest.sample(key), Evidence(sorted(precision.of_method(key[0])))
        try:
            expectation, _ = record_leaves(leaves, sample.check_options, evidence)
        except InvalidValueError as error:
            raise InvalidValueError(f"Sample {manifest.place(key)}: {error}") from error
        changed[key] = replace(sample, expectation=expectation)
    return manifest.with_samples(changed)


def _batches(trials: Iterator[Trial], size: int) -> Iterator[tuple[Trial, ...]]:
    return zip(*[trials] * size, strict=True)


def _engine_notes(engine: str) -> Iterator[str]:
    if engine not in ("", PHONE_ENGINE):
        yield (
            "QNNPACK, the phones' engine, cannot run this model here, so its outputs were "
            f"recorded with {engine}. Without that engine, the default check will compare only "
            "their shapes and dtypes."
        )
