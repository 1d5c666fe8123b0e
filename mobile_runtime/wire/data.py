"""The results of two models on a data set. Shares run from 0 to 1, and intervals are at 95%."""

from mobile_runtime.support.records import Record

Interval = tuple[float, float]


class DataFigure(Record, frozen=True, kw_only=True):
    """One figure of the new model, such as its top-5 accuracy."""

    value: float | None  # None if it is not finite
    interval: Interval | None = None
    old: float | None = None  # the baseline's, for a figure that each model has by itself
    worst: float | None = None
    worst_input: str | None = None
    is_share: bool = False


class Disagreement(Record, frozen=True, kw_only=True):
    """An input on which the models are far apart. Classes are given by name, if they have names."""

    input: str
    old: str | None = None
    new: str | None = None
    label: str | None = None
    agreement: float | None = None  # of an input with many pixels or detections
    sqnr_db: float | None = None
    kl_divergence: float | None = None


class DataResult(Record, frozen=True, kw_only=True):
    source: str
    device: str
    methods: list[str]  # that it calls
    count: int
    unit: str  # what is counted: "example" or "token"
    agreement_of: str | None = None  # such as "top classes" or "pixels"
    agreement: float | None = None
    agreement_interval: Interval | None = None
    old_accuracy: float | None = None
    old_accuracy_interval: Interval | None = None
    new_accuracy: float | None = None
    new_accuracy_interval: Interval | None = None
    accuracy_drop: float | None = None  # old less new
    accuracy_drop_interval: Interval | None = None  # from the pairs of answers
    figures: dict[str, DataFigure] = {}  # noqa: RUF012 (msgspec copies it)
    disagreements: list[Disagreement] = []  # noqa: RUF012 (the worst first)
