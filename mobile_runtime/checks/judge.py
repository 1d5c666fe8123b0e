"""Judges a trial against what the manifest holds for its sample."""

from collections.abc import Sequence
from dataclasses import dataclass

from inflaters.units import format_tensor
from mobile_runtime.checks.table import CHECKS
from mobile_runtime.manifest.model import CheckId, Manifest, RecordedOutput
from mobile_runtime.wire.leaves import Leaf
from mobile_runtime.wire.results import PASSING, Status
from mobile_runtime.wire.trials import Trial, input_mismatch


@dataclass(frozen=True)
class Judgement:
    status: Status
    detail: str = ""

    @property
    def passes(self) -> bool:
        return self.status in PASSING


def judge(manifest: Manifest, trial: Trial, quantized_engine: str) -> Judgement:
    """`quantized_engine` is the one that the trial ran with."""
    method = manifest.method(trial.method)
    if trial.inputs is None:
        return Judgement("wrong input", f"regenerating it failed: {trial.error}")
    wrong = None if method.opaque else input_mismatch(method, trial.index, trial.inputs)
    if wrong:
        return Judgement("wrong input", wrong)
    if trial.error is not None:
        return Judgement("error", trial.error)
    expectation = None if method.opaque else method.samples[trial.index].expectation
    if expectation is None:
        return Judgement("unchecked", "it ran, but the file holds no expected outputs")
    if not expectation.outputs:
        return Judgement("unchecked", expectation.reason)
    reason, recorded = expectation.reason, manifest.quantized_engine
    comparable = recorded in ("", quantized_engine)
    if not comparable:
        reason = f"recorded with the quantized engine {recorded}, but run with {quantized_engine}"
    wrong = mismatch(expectation.outputs, trial.leaves, values=comparable)
    if wrong:
        return Judgement("wrong output", wrong)
    return Judgement("shapes only", reason) if reason else Judgement("ok")


def mismatch(
    expected: Sequence[RecordedOutput], leaves: Sequence[Leaf], *, values: bool
) -> str | None:
    """Describe the first way in which `leaves` differ from what was recorded, if any."""
    actual = {leaf.path: leaf for leaf in leaves}
    for output in expected:
        leaf = actual.pop(output.path, None)
        if leaf is None:
            wanted = {own.path for own in expected}
            instead = next(
                (f"; there is output{path}" for path in actual if path not in wanted), ""
            )
            return f"output{output.path} is missing{instead}"
        if (leaf.dtype, leaf.shape) != (output.dtype, output.shape):
            return (
                f"output{output.path} is {format_tensor(leaf.dtype, leaf.shape)}, "
                f"expected {format_tensor(output.dtype, output.shape)}"
            )
        if values and leaf.values is not None and output.check is not CheckId.SHAPE:
            problem = CHECKS[output.check].compare(output, leaf.values).problem
            if problem:
                return f"output{output.path} {problem}"
    return next((f"output{path} was not expected" for path in actual), None)
