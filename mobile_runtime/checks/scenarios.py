"""Checks a scenario step by step, and names the first call that went wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from inflaters.errors import CheckError
from mobile_runtime.checks.calls import call_scores, has_default_check, record_calls
from mobile_runtime.checks.judge import Judgement, judge_leaves
from mobile_runtime.checks.recording import name_of
from mobile_runtime.manifest.model import Expectation, Key, Manifest, StoredSample
from mobile_runtime.manifest.steps import Decoding, Step
from mobile_runtime.wire.results import TokenDifference
from mobile_runtime.wire.trials import Trial

_SUSPECT = 0.25  # the score from which a call is blamed, once its step has failed as a whole


def with_tokens(manifest: Manifest, trial: Trial) -> dict[Key, StoredSample]:
    """Return the scenario's generations with the tokens that they chose in a free run."""
    if trial.flaw:
        raise CheckError(f"{manifest.place(trial.key)}: {trial.flaw}.")
    changed = {}
    for part, (key, step) in zip(trial.steps, manifest.steps(trial.key), strict=True):
        if decoding := step.decoding:
            tokens = chosen_tokens(part)
            last = next((at for at, x in enumerate(tokens) if x in decoding.end), len(tokens))
            recorded = decoding.with_generated(tokens[: last + 1])
            changed[key] = manifest.sample(key).with_step(decoding=recorded)
    return changed


def with_digests(
    manifest: Manifest, expectation: Expectation, trial: Trial, probed: Sequence[Trial]
) -> dict[Key, bytes]:
    """Return the per-call digests of each step that has several calls and the default check."""
    options, digests = manifest.sample(trial.key).check_options, {}
    for position, (key, step) in enumerate(manifest.steps(trial.key)):
        own = _own(expectation, trial, step)
        if step.calls == 1 or expectation.reason or not any(map(has_default_check, own.outputs)):
            digests[key] = b""
            continue
        others = [other.steps[position].calls for other in probed if other.error is None]
        digests[key] = record_calls(own.outputs, options, trial.steps[position].calls, others)
    return digests


def judge_scenario(manifest: Manifest, trial: Trial, engines: tuple[str, str]) -> Judgement:
    """Judge a scenario whose inputs were right, and in which no call raised."""
    if trial.flaw:
        return Judgement("wrong output", trial.flaw)
    expectation = manifest.sample(trial.key).expectation
    whole = judge_leaves(expectation, trial.leaves, engines)
    if expectation is None or not expectation.outputs:
        return whole
    failures = list(_failures(manifest, expectation, trial, engines))
    whole = replace(failures[0], metrics=whole.metrics) if failures else whole
    for part, (_, step) in zip(trial.steps, manifest.steps(trial.key), strict=True):
        if step.decoding and step.decoding.generated:
            whole = _with_agreement(whole, step.decoding, part)
    return whole


def token_agreement(
    then: Sequence[int], now: Sequence[int]
) -> tuple[float, TokenDifference | None]:
    """Return the share of tokens that are the same, and the first that is not."""
    differing = [at for at, (a, b) in enumerate(zip(then, now, strict=True)) if a != b]
    first = (TokenDifference(position=at, expected=then[at], actual=now[at]) for at in differing)
    return 1 - len(differing) / len(then), next(first, None)


def chosen_tokens(part: Trial) -> list[int]:
    return [int(np.argmax(np.asarray(leaves[0].values))) for leaves in part.calls]


def _prefix(trial: Trial, step: Step) -> str:
    return f"[{step.position}]" if trial.steps[1:] else ""


def _own(expectation: Expectation, trial: Trial, step: Step) -> Expectation:
    """Return the part of a scenario's expectation that belongs to one step."""
    prefix = _prefix(trial, step)
    outputs = tuple(output for output in expectation.outputs if output.path.startswith(prefix))
    return replace(expectation, outputs=outputs)


def _failures(
    manifest: Manifest, expectation: Expectation, trial: Trial, engines: tuple[str, str]
) -> Iterator[Judgement]:
    options, same_engine = manifest.sample(trial.key).check_options, engines[0] in ("", engines[1])
    for part, (key, step) in zip(trial.steps, manifest.steps(trial.key), strict=True):
        own = _own(expectation, trial, step)
        judgement, scores = judge_leaves(own, part.leaves, engines), np.zeros(1)
        if step.digests and same_engine:
            scores = call_scores(own.outputs, options, step.digests, part.calls)
        if judgement.passes and not (scores > 1).any():
            continue
        wrong = [*np.flatnonzero(scores > 1), *np.flatnonzero(scores > _SUSPECT)]
        skipped = step.calls - len(part.calls)  # of a prompt, which choose no token
        call = manifest.call_name(key, int(wrong[0]) + skipped if wrong else None)
        detail = judgement.detail.replace(name_of(_prefix(trial, step)), name_of(""), 1)
        if judgement.passes:
            detail = f"its outputs are off by {scores[wrong[0]]:.2g} times the tolerance"
        elif wrong:
            detail = f"it is the first to differ. Over all its calls, {detail}"
        hint = f". {part.hint}" if part.hint else ""
        yield replace(judgement, status="wrong output", detail=f"{call}: {detail}{hint}")


def _with_agreement(judgement: Judgement, decoding: Decoding, part: Trial) -> Judgement:
    chosen = chosen_tokens(part)
    share, first = token_agreement(decoding.generated, chosen)
    metrics = {**judgement.metrics, "agreement": min(share, judgement.metrics.get("agreement", 1))}
    return replace(judgement, metrics=metrics, tokens=chosen, token=judgement.token or first)
