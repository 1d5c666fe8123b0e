"""Checks one run of a sample: first its inputs, then whether it raised, then its outputs."""

from mobile_runtime.checks.judge import NEXT_CALL, Judgement, judge_leaves, with_next_call
from mobile_runtime.checks.scenarios import judge_scenario
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.support.torch_messages import OTHER_RECIPES, missing_kernel
from mobile_runtime.wire.trials import Trial, input_mismatch


def judge(manifest: Manifest, trial: Trial, quantized_engine: str) -> Judgement:
    """Judge one run of a sample or a scenario, which ran with that quantized engine."""
    for part in trial.steps or [trial]:
        method = manifest.method(part.method)
        if part.inputs is None:
            if kernel := missing_kernel(trial.error or ""):
                detail = f"regenerating it needs the kernel {kernel}, which this runtime lacks"
                return Judgement("error", detail, OTHER_RECIPES)
            return Judgement("wrong input", f"regenerating it failed: {trial.error}")
        if not method.opaque and (wrong := input_mismatch(method, part.index, part.inputs)):
            call = f"{manifest.call_name(part.key)}: " if trial.steps else ""
            return Judgement("wrong input", call + wrong)
    if trial.error is not None:
        return Judgement("error", trial.error)
    engines = manifest.quantized_engine, quantized_engine
    if trial.steps:
        return judge_scenario(manifest, trial, engines)
    opaque = manifest.method(trial.method).opaque
    expectation = None if opaque else manifest.sample(trial.key).expectation
    first = judge_leaves(expectation, trial.leaves, engines)
    if not (first.passes and expectation and expectation.next_call and trial.next_call):
        return first
    if trial.next_call.error is not None:
        return Judgement("error", f"{NEXT_CALL}{trial.next_call.error}")
    return with_next_call(
        first, judge_leaves(expectation.next_call, trial.next_call.leaves, engines)
    )
