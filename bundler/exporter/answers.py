"""Stores the eager model's answers in an export, and checks the export's runtime against them."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from bundler.exporter import agreement
from bundler.exporter.folding import eval_copy
from bundler.exporter.methods import ExportedMethod
from inflaters.errors import CheckError, InvalidValueError
from mobile_runtime.api import record_outputs, with_given_outputs
from mobile_runtime.checks import FAULTS, fault_reasons, judge_leaves
from mobile_runtime.formats import ModelInfo, UnsupportedModelError
from mobile_runtime.host import Again, EagerModel, Executor, Job, eager_trials
from mobile_runtime.manifest import WRITTEN, Key, Manifest
from mobile_runtime.support import quantized_engine
from mobile_runtime.verdicts import Reason, Verdict, VerdictError, reason
from mobile_runtime.wire import Leaf


@dataclass(frozen=True)
class Answers:
    manifest: Manifest
    notes: list[str]
    reasons: list[Reason]  # that were allowed
    ran: bool = True


@dataclass(frozen=True)
class Reference:
    """The user's original module, so that the export's folded weights are checked too."""

    original: torch.nn.Module
    methods: Sequence[ExportedMethod]
    given: Mapping[Key, Sequence[Leaf]]  # outputs that the user expects, which win

    def record(self, executor: Executor, job: Job, allowed: frozenset[str]) -> Answers:
        """Raise `CheckError` unless the job's model gives the eager model's answers."""
        (subject,) = job.subjects
        job = job.running(subject.manifest.runnable())
        try:
            return self._record(executor, job, allowed)
        except UnsupportedModelError as error:
            return self._not_run(error, job, allowed)

    def _record(self, executor: Executor, job: Job, allowed: frozenset[str]) -> Answers:
        (subject,) = job.subjects
        steps = (step for steps in subject.manifest.scenarios.values() for _, step in steps)
        if any(step.decoding for step in steps) or _has_engines(subject.model):
            # The eager model is fed the tokens that the export chooses, on its quantized engine.
            chosen = record_outputs(executor, job, allow=FAULTS).manifest
            job = replace(job, subjects=(replace(subject, manifest=chosen),))
        with quantized_engine(job.subjects[0].manifest.quantized_engine):
            calls = list(self._calls(job))
        expected = {first.key: _results(first) for first, _ in calls if _is_certain(first)}
        try:
            recording = record_outputs(executor, job, {**expected, **self.given}, allow=allowed)
        except VerdictError as error:
            own = (x for y, _ in calls for x in fault_reasons(subject.model, subject.manifest, y))
            failure, *_ = error.verdict.failures
            if failure.kind != "nan-output" or any(x.kind == failure.kind for x in own):
                raise
            raise CheckError(f"On {failure.sample}, only the export gives NaN.") from error
        manifest = recording.manifest
        for first, second in calls:
            stored, place = manifest.sample(first.key).expectation, manifest.place(first.key)
            if first.key not in expected or first.key in self.given:
                later, leaves, when = stored, first.leaves, ""
            elif stored and second and second.error is None and not second.randomness:
                moves = manifest.method(first.method).stateful and stored.leaves_state
                later = stored.next_call or (None if moves else stored)
                leaves, when = second.leaves, "when it is called a second time, "
            else:
                continue
            if not (judgement := judge_leaves(later, leaves)).passes:
                state = " State must be in a buffer, written with copy_()." if when else ""
                raise CheckError(f"On {place}, {when}the eager model's {judgement.detail}.{state}")
        return Answers(manifest, recording.notes, recording.reasons)

    def _not_run(self, error: UnsupportedModelError, job: Job, allowed: frozenset[str]) -> Answers:
        (subject,) = job.subjects
        manifest = subject.manifest
        keys = [key for key in subject.keys if not any(x.decoding for _, x in manifest.steps(key))]
        if len(keys) < len(subject.keys):
            raise InvalidValueError(
                f"{error}\nA generation needs a model that runs here. Leave it out."
            ) from error
        trials = [first for first, _ in self._calls(job)]
        faults = [x for trial in trials for x in fault_reasons(subject.model, manifest, trial)]
        message = (
            f"{error}\nSo the file was not run. It holds the eager model's answers: check it on "
            "a device, with its self-test or with `model-bundler verify`."
        )
        verdict = Verdict.of([*faults, reason("unsupported", message)], allowed)
        if not verdict.ok:
            raise VerdictError(verdict.reasons, "" if faults else f"{error}\nNothing was written.")
        expected = {x.key: x.leaves for x in trials if _is_certain(x)}
        manifest = with_given_outputs(manifest, {**expected, **self.given}, subject.model.precision)
        return Answers(manifest, [], verdict.reasons, ran=False)

    def _calls(self, job: Job) -> Iterator[tuple[Any, Any]]:
        """Yield the trial of each scenario, and of each sample with that of its second call."""
        (subject,) = job.subjects
        manifest = subject.manifest
        pristine = eval_copy(self.original)
        stateful = any(method.stateful for method in manifest.methods)

        def load(key: Key) -> EagerModel:
            module = copy.deepcopy(pristine) if stateful else pristine
            calls = {
                x.name: functools.partial(_call, module, x, manifest, key) for x in self.methods
            }
            return EagerModel(functools.partial(self._inputs, manifest), calls)

        for key in subject.keys:
            ways = [None] if manifest.steps(key) else [None, Again()]
            own = replace(subject, keys=[key] * len(ways), ways=ways)
            with agreement.running(manifest.place(key)):
                first, *second = eager_trials(
                    replace(job, subjects=(own,)), functools.partial(load, key)
                )
                if first.error is not None:
                    raise RuntimeError(first.error)
            yield first, second[0] if second else None

    def _inputs(self, manifest: Manifest, name: str, index: int) -> tuple[Any, ...]:
        stored = manifest.method(name)
        return agreement.regenerated(stored.argument_names, stored.samples[index])


def _call(
    module: torch.nn.Module,
    method: ExportedMethod,
    manifest: Manifest,
    key: Key,
    stored: tuple[Any, ...],
) -> Any:
    kept = dict(zip(manifest.method(method.name).argument_names, stored, strict=True))
    sample = method.samples[0 if manifest.steps(key) else key[1]]
    return method.call(module, agreement.with_pruned(method, kept, sample.args))


def _is_certain(trial: Any) -> bool:
    return not trial.randomness and all(leaf.values is not None for leaf in trial.leaves)


def _results(trial: Any) -> list[Leaf]:
    return [leaf for leaf in trial.leaves if leaf.keys[:1] != (WRITTEN,)]


def _has_engines(model: ModelInfo) -> bool:
    """Return whether the answers depend on torch's choice of int8 kernels."""
    return model.precision.quantized and not model.format.kernel_names
