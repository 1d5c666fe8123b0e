"""What a check is. To add one, write a subclass in a file of its own and list it in `texts.py`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from inflaters.dtypes import Array
from mobile_runtime.checks.sketch import Distance
from mobile_runtime.checks.values import Values
from mobile_runtime.manifest.model import CheckOptions, RecordedOutput
from mobile_runtime.wire.leaves import Leaf

_NOT_NUMBERS = ("str", "device", "None", "empty", "object")
RECORD_AGAIN = "If the model was meant to change, record its outputs again."


@dataclass(frozen=True)
class Observed:
    """An output that is being recorded, with how much it changed under the probes."""

    leaf: Leaf
    array: Array
    values: Values
    options: CheckOptions
    rtol: float  # the user's, or else the least for the arithmetic
    arithmetic: Sequence[str]  # its own dtype, and what the call computes in
    errors: Sequence[Array]  # how the ordinary values moved under each probe
    siblings: Sequence[Leaf]  # all outputs of the call
    whole: bool  # whether every value is stored, so that a check need keep no summary


@dataclass(frozen=True)
class OutputPair:
    """A recorded output and a later one."""

    recorded: RecordedOutput
    then: Array | None  # where it was stored whole
    now: Array
    values: Values  # of `now`
    distance: Distance | None  # None if the shapes differ, or nothing is stored to measure it by
    siblings: Mapping[str, Leaf]  # the later outputs, by path
    classes: Sequence[str] = ()  # their names, if the user gave any

    def measured(self) -> Distance:
        if self.distance is None:
            raise ValueError("a check lacks the values that it needs")
        return self.distance

    def other_checks(self, name: str) -> list[str]:
        """Return the output's checks other than `name`, so that advice does not suggest them."""
        return [x.text for x in self.recorded.checks if x.text.partition(":")[0] != name]


@dataclass(frozen=True)
class CheckResult:
    """One check's result. `score` is the error over what is allowed: up to 1 passes."""

    score: float
    detail: str = ""  # follows the output's name, and matters only on a failure
    remedy: str = RECORD_AGAIN
    metrics: Mapping[str, float] = field(default_factory=dict)
    counts: tuple[int, int] = (0, 0)  # of pixels or detections: those that agree, and all
    joiner: str = " "  # between that name and `detail`

    @property
    def passed(self) -> bool:
        return self.score <= 1


MOVED_SPECIALS = CheckResult(
    math.inf,
    "has NaN, infinite or fill values in other places",
    "Look for an overflow, as in half precision, or for a changed mask.",
)


def ratio(error: float, allowed: float) -> float:
    """Return error/allowed as a score: 0 for no error, and infinite for NaN or no allowance."""
    if error <= 0:
        return 0.0
    return error / allowed if allowed > 0 and not math.isnan(error) else math.inf


def is_numeric(leaf: Leaf, kinds: str) -> bool:
    """Return whether a leaf holds numbers of one of NumPy's `kinds`, such as "f"."""
    return (
        leaf.values is not None
        and leaf.dtype not in _NOT_NUMBERS
        and leaf.values.dtype.kind in kinds
    )


@dataclass(frozen=True)
class Check:
    """One way to compare outputs.

    A subclass's fields are its parameters, like the 5 of `topk:5`.
    """

    name: ClassVar[str]
    usage: ClassVar[str] = ""  # how to write it
    needs: ClassVar[str] = ""  # the kind of output that it fits
    any_shape: ClassVar[bool] = False  # whether a later output may have another shape
    reads_axes: ClassVar[bool] = True  # whether it matters to it what each axis means

    def is_valid(self) -> bool:
        """Return whether its numbers are in range."""
        return True

    def fits(self, leaf: Leaf, siblings: Sequence[Leaf], *, named: bool) -> bool:
        """Return whether the check applies to this output. `named`: the user gave its path."""
        raise NotImplementedError

    def partners(self, leaf: Leaf, siblings: Sequence[Leaf]) -> list[str]:
        """Return the paths of other outputs to check along with `leaf`, such as boxes' scores."""
        return []

    def sketch_size(self, rtol: float) -> tuple[int, int]:
        """Return how many sums its sketch needs, and the bytes of each.

        The default is small, and serves only to report the metrics.
        """
        return 24, 2

    def summary_bytes(self) -> int:
        """Estimate the bytes that it stores besides the sketch, for a summarized output."""
        return 0

    def record(self, observed: Observed) -> bytes:
        """Return what `compare` needs of an output that `fits`, beside its sketch or its values.

        The bytes go into users' files, so every later release must read them, on any machine. They
        depend on `observed` alone, and hold nothing that can be computed from a `whole` output.
        Values may be NaN or infinite. It raises for no output that fits.
        """
        return b""

    def notes(self, observed: Observed, data: bytes) -> list[str]:
        """Return warnings about what was recorded, each worded to follow the output's name."""
        return []

    def compare(self, data: bytes, pair: OutputPair) -> CheckResult:
        """Judge a later output by `data`, which `record` gave.

        The caller has checked the dtype, and the shape unless `any_shape`. The output that was
        recorded must pass, and a wrong one gives a score above 1 and never an exception. Damaged
        `data` may raise one of `judge.DAMAGE`. It reads only its arguments, and changes none.
        A self-test must reach the same verdict, or leave the check to the host.
        """
        raise NotImplementedError
