"""What `diagnose` returns. Errors are relative: 0.05 means that a value is 5% off."""

from typing import Literal

from msgspec import field

from mobile_runtime.support import percentage
from mobile_runtime.verdicts import Reason, Verdict
from mobile_runtime.wire import VERSION, Record

CauseKind = Literal[
    "not-finite",
    "float16-overflow",
    "different-weights",
    "different-operators",
    "different-bias",
    "different-scale",
    "clipped-range",
    "wide-range",
    "outlier-channel",
    "rounding",
    "unknown",
]


class Layer(Record, frozen=True, kw_only=True):
    """One layer's errors. Each is None if not measured, and infinite (null in JSON) for NaN."""

    index: int  # its place among all the operators that the model runs
    name: str
    operator: str
    dtype: str  # the coarsest that it computes in
    error: float | None = None  # with all that earlier layers got wrong
    own_error: float | None = None  # when the reference is given the same input
    effect: float | None = None  # the output's error if this layer alone were wrong


class Suspect(Layer, frozen=True, kw_only=True):
    cause: str  # empty where the values show none
    cause_kind: CauseKind


class UnpairedLayer(Record, frozen=True, kw_only=True):
    name: str
    operator: str
    side: Literal["model", "reference"]
    reason: str


class Prediction(Record, frozen=True, kw_only=True):
    """What to expect with some quantized layers kept in float32."""

    layers: list[str]
    output_error: float
    added_bytes: int


class InputMistake(Record, frozen=True, kw_only=True):
    kind: str  # such as "channel-order"
    message: str


class InputCheck(Record, frozen=True, kw_only=True):
    """How a tensor that an app made differs from a sample."""

    file: str
    sample: str  # the one that is most like it
    mistakes: list[InputMistake]
    remaining_error: float  # once those are undone


class Diagnosis(Record, frozen=True, kw_only=True, tag_field="kind", tag="diagnosis"):
    """The result of `diagnose`. `suspects` lists the layers to look at, the worst first."""

    version: int = VERSION
    model: str
    against: str | None
    device: str
    ok: bool
    call: str | None = None  # the one that was looked into, such as forward['cat']
    output_error: float | None = None
    tolerance: float | None = None  # the output error that the models' precision accounts for
    suspects: list[Suspect] = field(default_factory=list)  # the worst first
    layers: list[Layer] = field(default_factory=list)  # in execution order
    unpaired: list[UnpairedLayer] = field(default_factory=list)
    prediction: Prediction | None = None
    inputs: list[InputCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons)

    def __bool__(self) -> bool:
        return self.ok


def percent(share: float | None) -> str:
    """Write an error with about two digits."""
    if share is None or share == float("inf"):
        return "-" if share is None else "not finite"
    return percentage(share) if share >= 1e-6 else "0%"
