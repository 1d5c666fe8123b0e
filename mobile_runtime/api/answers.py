"""Runs two models on the same samples, and compares their outputs."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from inflaters.errors import InvalidValueError
from mobile_runtime.api.next_calls import run_samples, stateful_samples
from mobile_runtime.api.record import evidence_of, next_evidence, probed_job
from mobile_runtime.checks.agreement import Agreement, compare_leaves
from mobile_runtime.checks.judge import NEXT_CALL, with_next_call
from mobile_runtime.checks.recording import name_of
from mobile_runtime.checks.scenarios import chosen_tokens, token_agreement
from mobile_runtime.host.executors import Executor
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.manifest.model import CheckOptions, Key
from mobile_runtime.wire.results import Answers, AnswerStatus
from mobile_runtime.wire.trials import Trial

_STATUSES: dict[str, AnswerStatus] = {"ok": "same", "wrong output": "differ"}
OTHER_INPUTS = Answers(
    status="not compared",
    detail="the two have other inputs under this name; --samples gives both the same",
)
Moved = tuple[Answers, dict[str, float]]  # with the metrics of the new outputs against the old


@dataclass(frozen=True)
class _Runs:
    old: Trial
    probed: Sequence[Trial]  # the old model's, which tell how far it moves by itself
    new: Trial


def with_same_tokens(job: Job) -> Job:
    """Return the job with the new model's generations fed the old one's recorded tokens."""
    old, new = job.subjects
    changed = {}
    for ours, theirs in zip(old.keys, new.keys, strict=True):
        steps = zip(old.manifest.steps(ours), new.manifest.steps(theirs), strict=False)
        for (_, step), (key, other) in steps:
            if step.decoding and other.decoding and step.decoding.prompt == other.decoding.prompt:
                fed = other.decoding.with_generated(step.decoding.generated, step.decoding.count)
                changed[key] = new.manifest.sample(key).with_step(decoding=fed)
    return replace(job, subjects=(old, replace(new, manifest=new.manifest.with_samples(changed))))


def compare_answers(
    executor: Executor, job: Job, checks: tuple[str, ...], classes: Sequence[str] = ()
) -> dict[Key, Moved]:
    """Return each sample's comparison of outputs, by its key in the new model.

    `classes` are names for messages.
    """
    old, new = job.subjects
    found: dict[Key, Moved] = {}
    misfits: dict[str, list[InvalidValueError]] = {check: [] for check in checks}
    for pair in _runs(executor, job):
        method = old.manifest.method(pair.old.method)
        own = CheckOptions() if method.opaque else method.samples[pair.old.index].check_options
        obstacle = _obstacle(pair, _prompts(old, pair.old) == _prompts(new, pair.new))
        if obstacle:
            found[pair.new.key] = structs.replace(obstacle, retyped=_retyped(pair)), {}
            continue
        try:
            agreement = _agreement(old, pair, replace(own, checks=checks or own.checks), classes)
        except InvalidValueError:  # a check may be meant for another method; the rest still hold
            fitting = []
            for check in checks:
                try:
                    _agreement(old, pair, replace(own, checks=(check,)))
                    fitting.append(check)
                except InvalidValueError as misfit:
                    misfits[check].append(misfit)
            agreement = _agreement(old, pair, replace(own, checks=tuple(fitting)), classes)
        found[pair.new.key] = _answers(old, pair, agreement)
    for refusals in misfits.values():
        if len(refusals) == len(new.keys):
            raise refusals[0]
    return found


def _runs(executor: Executor, job: Job) -> Iterator[_Runs]:
    old, new = (replace(job, subjects=(subject,)) for subject in job.subjects)
    probing, runs = probed_job(old)
    # If either model has state, both make each call twice.
    stateful = [stateful_samples(subject) for subject in job.subjects]
    keys = zip(*(subject.keys for subject in job.subjects), strict=True)
    twice = [
        (ours, theirs) for ours, theirs in keys if ours in stateful[0] or theirs in stateful[1]
    ]
    with (
        run_samples(executor, probing, {ours for ours, _ in twice}) as before,
        run_samples(executor, new, {theirs for _, theirs in twice}) as after,
    ):
        batches = zip(*[iter(before.trials)] * runs, strict=True)
        for (trial, *probed), other in zip(batches, after.trials, strict=True):
            yield _Runs(trial, probed, other)


def _prompts(subject: Subject, trial: Trial) -> list[tuple[int, ...]]:
    return [step.decoding.prompt for _, step in subject.manifest.steps(trial.key) if step.decoding]


def _obstacle(pair: _Runs, same_prompts: bool) -> Answers | None:
    """Return the result for a pair whose outputs cannot be compared, or None if they can."""
    if pair.old.error is not None:
        return Answers(status="not compared", detail=f"the old model raised: {pair.old.error}")
    if pair.new.error is not None:
        return Answers(status="differ", detail=f"the new model raised: {pair.new.error}")
    if pair.old.randomness or pair.new.randomness:
        return Answers(status="not compared", detail="the method or an input is random")
    ours, theirs = _tensors(pair.old), _tensors(pair.new)
    # An export may have dropped some tensors.
    if not same_prompts or not (ours <= theirs or theirs <= ours):
        return OTHER_INPUTS
    return None


def _tensors(trial: Trial) -> collections.Counter[tuple[str, int]]:
    reports = (report for part in trial.steps or [trial] for report in part.inputs or ())
    return collections.Counter((x.dtype, x.checksum) for x in reports if x.checksum)


def _agreement(
    old: Subject, pair: _Runs, options: CheckOptions, classes: Sequence[str] = ()
) -> Agreement:
    evidence = evidence_of(pair.old, pair.probed, old.model.precision)
    first = compare_leaves(pair.old.leaves, pair.new.leaves, options, evidence, classes)
    ours, theirs = pair.old.next_call, pair.new.next_call
    if not (first.judgement.passes and ours and theirs) or ours.error or ours.randomness:
        return first
    if theirs.error is not None:
        detail = f"{NEXT_CALL}the new model raised: {theirs.error}"
        return replace(
            first, judgement=replace(first.judgement, status="wrong output", detail=detail)
        )
    later = next_evidence(evidence, pair.probed)
    try:
        second = compare_leaves(ours.leaves, theirs.leaves, options, later, classes)
    except InvalidValueError:  # its outputs have a form that the given checks do not fit
        second = compare_leaves(ours.leaves, theirs.leaves, replace(options, checks=()), later)
    return replace(first, judgement=with_next_call(first.judgement, second.judgement))


def _answers(old: Subject, pair: _Runs, agreement: Agreement) -> Moved:
    judgement = agreement.judgement
    metrics, token = dict(judgement.metrics), None
    if agreement.answers:
        metrics.setdefault("top1", min(x.kept / x.rows for x in agreement.answers))
    steps = zip(old.manifest.steps(pair.old.key), pair.old.steps, pair.new.steps, strict=False)
    for (_, step), ours, theirs in steps:
        if step.decoding and len(ours.calls) == len(theirs.calls):
            metrics["agreement"], token = token_agreement(
                chosen_tokens(ours), chosen_tokens(theirs)
            )
    status = _STATUSES.get(judgement.status, "not compared")
    answers = Answers(
        status=status,
        detail=judgement.detail,
        best=agreement.answers,
        checks=agreement.checks,
        token=token,
        retyped=_retyped(pair),
    )
    return answers, metrics


def _retyped(pair: _Runs) -> list[str]:
    """Describe each output whose dtype changed. That passes the check, but can break an app."""
    dtypes = {leaf.path: leaf.dtype for leaf in pair.old.leaves}
    return [
        f"{name_of(leaf.path)} was {dtypes[leaf.path]}, and is {leaf.dtype}"
        for leaf in pair.new.leaves
        if dtypes.get(leaf.path, leaf.dtype) != leaf.dtype
    ]
