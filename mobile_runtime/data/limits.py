"""Checks the limits on a data set. A limit passes only if its whole 95% interval is within it."""

import math
from collections.abc import Iterator, Sequence

from inflaters.errors import InvalidValueError
from mobile_runtime.checks.faults import NAN_OUTPUT
from mobile_runtime.data.outputs import CHANGED
from mobile_runtime.data.tally import Tally
from mobile_runtime.stats.shares import Interval, PairedShares, Share, edge
from mobile_runtime.support.wording import counted
from mobile_runtime.verdicts import Limit, Reason, passed, reason

AGREEMENT, ACCURACY_DROP = "min-agreement", "max-accuracy-drop"
_MOST_EXAMPLES = 1e8


def check_measurable(limits: Sequence[Limit], tally: Tally, *, labelled: bool) -> None:
    """Raise if the data cannot measure a limit. The first example is enough to tell."""
    for limit in limits:
        if limit.metric == ACCURACY_DROP and not (labelled and tally.agreement_of):
            raise InvalidValueError(
                f"{ACCURACY_DROP} needs the right class of every example. Add label or labels to "
                f"the spec, or end each batch with its labels. Without labels, use {AGREEMENT}."
            )
        if limit.metric == AGREEMENT and not tally.agreement_of:
            raise InvalidValueError(
                f"The outputs are not classes, so {AGREEMENT} needs a check that says what agrees, "
                "such as sqnr:25 for floats, cosine:0.99 for embeddings, mask:0.99 or boxes:0.5."
            )


def checks_of(tally: Tally, limits: Sequence[Limit], *, each_must_pass: bool) -> Iterator[Reason]:
    """Yield the result of each limit, whether it passes or not, and any fault of the outputs."""
    for limit in limits:
        yield _check(limit, tally)
    if NAN_OUTPUT in tally.faults:
        count, first = tally.faults[NAN_OUTPUT]
        yield reason(NAN_OUTPUT, f"On {counted(count, 'input')} of the data set, {first}.")
    if each_must_pass and CHANGED in tally.faults:
        count, first = tally.faults[CHANGED]
        message = f"The check fails on {counted(count, 'input')} of the data set, such as {first}."
        yield reason(CHANGED, f"{message} To accept a few, set {AGREEMENT}.")


def _check(limit: Limit, tally: Tally) -> Reason:
    figure: Share | PairedShares = tally.agreement if limit.metric == AGREEMENT else tally.accuracy
    if not figure.count:
        message = f"The data set gave no {tally.agreement_of} to count. Use other examples."
        return reason("inconclusive", message, "answers", limit=limit)
    bound, interval = float(limit.bound), figure.interval()
    said = _describe_result(limit, figure.value, interval, f"{counted(tally.count, tally.unit)}")
    if interval[0] < bound < interval[1] or bound in interval:
        message = (
            f"{said} That is inconclusive for {limit}. {_examples_needed(figure, bound, tally)}"
        )
        return reason("inconclusive", message, "answers", measured=figure.value, limit=limit)
    if (figure.value > bound) == (limit.metric == AGREEMENT):
        return passed(said, "answers", limit=limit)
    kind = "low-agreement" if limit.metric == AGREEMENT else "lower-accuracy"
    return reason(kind, f"{said} The limit is {limit.text}.", measured=figure.value, limit=limit)


def _describe_result(limit: Limit, value: float, interval: Interval, count: str) -> str:
    low, high = (f"{100 * x:.2f}" for x in interval)
    if limit.metric == AGREEMENT:
        return f"Agreement is {value:.2%} on {count} (95% interval {low}% to {high}%)."
    return (
        f"The accuracy drop is {100 * value:.2f} points on {count} (95% interval {low} to {high})."
    )


def _examples_needed(figure: Share | PairedShares, bound: float, tally: Tally) -> str:
    """Say how many examples would decide an inconclusive limit, if the metric stayed the same."""

    def is_open(log_times: float) -> bool:
        low, high = figure.interval(math.exp(log_times))
        return low <= bound <= high

    most = math.log(_MOST_EXAMPLES / tally.count)
    if is_open(most) or figure.value == bound:
        return f"No number of {tally.unit}s would settle it, as the result is at the limit."
    needed = math.floor(tally.count * math.exp(edge(is_open, 0, most))) + 1
    step = 10 ** max(len(str(needed)) - 2, 0)
    return f"About {counted(-(-needed // step) * step, tally.unit)} in all would settle it."
