"""Describes the tolerance that applies to each recorded output: given, measured or by default."""

import math
from collections.abc import Iterator

from mobile_runtime.checks.close import Close, Stored
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.judge import DAMAGE
from mobile_runtime.checks.packing import unpacked
from mobile_runtime.checks.revising import root_mean_square
from mobile_runtime.checks.texts import stored_check
from mobile_runtime.manifest.model import CheckId, Expectation, RecordedOutput
from mobile_runtime.support.records import Record
from mobile_runtime.support.wording import percentage


class Tolerance(Record, frozen=True):
    """What one check allows of one output."""

    path: str
    check: str  # such as close, equal or sqnr:25
    words: str  # such as "within 0.01%"
    relative: float | None = None  # the error that floats may have, as a share of their norm
    absolute: float | None = None  # of floats, its root mean square; of integers, in each element
    outliers: float | None = None  # the share of integers that may differ by more


def tolerances_in_force(expectation: Expectation | None) -> list[Tolerance]:
    """Return a tolerance for each check of each output whose values are compared."""
    found: list[Tolerance] = []
    for output in expectation.outputs if expectation else ():
        try:
            found += _of_output(output)
        except DAMAGE:
            found.append(Tolerance(output.path, "", "what is stored of it is damaged"))
    return found


def _of_output(output: RecordedOutput) -> Iterator[Tolerance]:
    if not output.checks and output.check is not CheckId.SHAPE:  # by the rules of format 1
        floats = output.dtype.startswith(("float", "bfloat", "complex", "q"))
        yield _close(output, output.rtol, output.atol) if floats else _equal(output, Equal())
    for applied in output.checks:
        check = stored_check(applied.text)
        if isinstance(check, Close):
            allowed, size = unpacked(applied.data, Stored).allowed, root_mean_square(output)
            yield _close(output, allowed / size if size else None, allowed)
        elif isinstance(check, Equal):
            yield _equal(output, check)
        else:
            yield Tolerance(output.path, applied.text, applied.text)


def _close(output: RecordedOutput, relative: float | None, absolute: float) -> Tolerance:
    if relative is None or not math.isfinite(relative):
        return Tolerance(output.path, Close.name, f"within {absolute:.2g}", None, absolute)
    words = f"within {percentage(relative)}"
    return Tolerance(output.path, Close.name, words, relative, absolute)


def _equal(output: RecordedOutput, check: Equal) -> Tolerance:
    words = f"within {check.atol:g}" if check.atol else "equal"
    if check.outliers:
        words += f" in all but {100 * check.outliers:.2g}% of its elements"
    return Tolerance(output.path, Equal.name, words, None, check.atol, check.outliers)
