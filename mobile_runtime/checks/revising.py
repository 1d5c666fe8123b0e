"""Changes the tolerances of recorded outputs, without running the model again."""

import math
from dataclasses import replace

from mobile_runtime.checks.close import Close, with_allowed
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.judge import DAMAGE, stored_values
from mobile_runtime.checks.packing import unpacked
from mobile_runtime.checks.sketch import Sketch
from mobile_runtime.checks.texts import stored_check, text_of
from mobile_runtime.checks.tolerances import default_atol
from mobile_runtime.checks.values import Values
from mobile_runtime.manifest.model import AppliedCheck, CheckId, Expectation, RecordedOutput

_INTEGERS = ("int", "uint")


def with_tolerances(
    expectation: Expectation,
    rtol: float | None = None,
    atol: float | None = None,
    outliers: float | None = None,
) -> Expectation:
    """Apply the tolerances that are not None to each output that has the default check."""
    if (rtol, atol, outliers) == (None, None, None):
        return expectation
    outputs = []
    for output in expectation.outputs:
        try:
            outputs.append(_revised(output, rtol, atol, outliers))
        except DAMAGE:
            outputs.append(output)  # which judging will report
    later = expectation.next_call and with_tolerances(expectation.next_call, rtol, atol, outliers)
    return replace(expectation, outputs=tuple(outputs), next_call=later)


def _revised(
    output: RecordedOutput, rtol: float | None, atol: float | None, outliers: float | None
) -> RecordedOutput:
    integers = output.dtype.startswith(_INTEGERS)
    applied = output.checks
    if not applied and output.check is CheckId.FULL and (integers or output.dtype == "bool"):
        applied = (AppliedCheck(text_of(Equal())),) if outliers or (atol or 0) >= 1 else ()
    if integers and applied[1:] and all(isinstance(stored_check(x.text), Equal) for x in applied):
        # A measured pair: the user's tolerance takes the place of both.
        applied = applied[:1] if outliers is not None or atol == 0 or (atol or 0) >= 1 else applied
    output = replace(
        output,
        rtol=output.rtol if rtol is None else rtol,
        atol=output.atol if atol is None else atol,
    )
    checks = []
    for stored in applied:
        check = stored_check(stored.text)
        if isinstance(check, Close) and (rtol, atol) != (None, None):
            size = root_mean_square(output)
            slack = output.atol if output.atol or atol is not None else default_atol(size)
            data = with_allowed(
                stored.data, output.rtol * size + slack, slack, only_wider=rtol is None
            )
            stored = replace(stored, data=data)
        elif isinstance(check, Equal) and (integers or output.dtype == "bool"):
            if integers and atol is not None and not 0 < atol < 1:  # which is meant for floats
                check = replace(check, atol=math.floor(atol))
            if outliers is not None:
                check = replace(check, outliers=outliers)
            stored = replace(stored, text=text_of(check))
        checks.append(stored)
    return replace(output, checks=tuple(checks))


def root_mean_square(output: RecordedOutput) -> float:
    count = math.prod(output.shape) * (2 if "complex" in output.dtype else 1)
    if output.check is CheckId.SKETCH:
        return unpacked(output.data, Sketch).norm / math.sqrt(count)
    return Values.of(stored_values(output)).norm / math.sqrt(count or 1)
