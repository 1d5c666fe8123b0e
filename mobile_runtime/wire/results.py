"""What `verify`, `benchmark` and `compare` return. Every report is a view of one of these."""

from collections.abc import Collection
from typing import Literal

from msgspec.structs import replace

from mobile_runtime.support.records import Record as Record
from mobile_runtime.support.wording import sample_place
from mobile_runtime.verdicts import Reason, Verdict, about, reason, sentence
from mobile_runtime.wire.data import DataResult

Status = Literal["ok", "shapes only", "unchecked", "wrong input", "wrong output", "error"]
SpeedChange = Literal["faster", "slower", "no clear change", "not timed"]
AnswerStatus = Literal["same", "differ", "not compared"]
Measure = Literal["time", "instructions"]
CounterName = Literal["hardware", "callgrind"]
FindingOutcome = Literal["fail", "not compared", "inconclusive", "pass"]  # the worst first
PASSING = ("ok", "shapes only", "unchecked")
VERSION = 1


class Machine(Record, frozen=True, kw_only=True):
    device: str
    product: str | None
    cpu: str
    runtime: str
    governor: str | None
    temperature_c: float | None
    battery_percent: int | None
    cooling_s: int = 0  # that a timing paused for


class DeviceFailure(Record, frozen=True, kw_only=True):
    device: str
    message: str

    @property
    def reason(self) -> Reason:
        return reason("device-failed", sentence(f"{self.device} failed", self.message))


class ModelFailure(Record, frozen=True, kw_only=True):
    """Why a model has no results."""

    model: str
    message: str
    kind: str = "not-run"  # of the reason

    @property
    def reason(self) -> Reason:
        """The failure as a reason. Its outcome is always an error, so the exit status is 2."""
        return replace(reason(self.kind, self.message), outcome="error")


class Report(Record, frozen=True, kw_only=True, tag_field="kind", tag=str.lower):
    version: int = VERSION
    machines: list[Machine]
    failures: list[DeviceFailure]  # devices that gave no results
    notes: list[str]
    reasons: list[Reason] = []

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons)


class Row(Record, frozen=True, kw_only=True):
    device: str
    method: str
    sample: str | int  # its name, or its index if it has none
    index: int

    @property
    def place(self) -> str:
        device = "" if self.device == "local" else f" on {self.device}"
        return sample_place(self.method, self.sample) + device


class TokenDifference(Record, frozen=True, kw_only=True):
    """The first token of a generation that is not the expected one."""

    position: int
    expected: int
    actual: int
    expected_text: str | None = None  # where a tokenizer is given
    actual_text: str | None = None


class SampleCheck(Row, frozen=True, kw_only=True):
    """Whether one sample gave its expected outputs, on one device."""

    status: Status
    detail: str = ""
    remedy: str = ""
    metrics: dict[str, float] = {}  # each of the worst output
    tokens: list[int] = []  # that a generation chose, each after the recorded ones before it
    text: str | None = None  # of those, where a tokenizer is given
    token: TokenDifference | None = None

    @property
    def ok(self) -> bool:
        return self.status in PASSING

    @property
    def kind(self) -> str | None:
        """The kind of reason that its status gives, or None if it is ok."""
        return None if self.status == "ok" else "partly-checked" if self.ok else "wrong-answers"

    @property
    def reasons(self) -> list[Reason]:
        message, score = sentence(self.place, self.status, self.detail), self.metrics.get("score")
        return [reason(self.kind, message, sample=self.place, measured=score)] if self.kind else []


class Verification(Report, frozen=True, kw_only=True):
    """The result of `verify` for one model. It is true if the model passed."""

    model: str
    samples: str | None = None  # the companion file, if one was given
    ok: bool  # every reason is allowed
    complete: bool  # there is no reason at all, not even an allowed one
    strict: bool = True
    results: list[SampleCheck]

    def __bool__(self) -> bool:
        return self.ok


class OperatorTime(Record, frozen=True, kw_only=True):
    name: str
    calls: int
    time_us: float
    share: float


class Process(Record, frozen=True, kw_only=True):
    """The raw times of one process."""

    load_us: float
    first_us: float
    warmup_us: list[float]
    times_us: list[float]
    waits_us: list[float] = []  # the part of each time that other work had the CPU, where known
    decode_tokens_per_s: float | None = None

    @property
    def own_times_us(self) -> list[float]:
        """The times without the waits for a CPU."""
        waits = self.waits_us or [0] * len(self.times_us)
        return [time - wait for time, wait in zip(self.times_us, waits, strict=False)]


class StepTiming(Record, frozen=True, kw_only=True):
    method: str
    calls: int
    median_us: float  # of all its calls together


class SampleTiming(Row, frozen=True, kw_only=True):
    """One sample's times on one device, with one number of threads."""

    threads: int
    engine: str
    inputs: str | None  # a digest, to tell whether two results had the same ones
    median_us: float
    median_low_us: float | None  # the 95% interval, where the calls give one
    median_high_us: float | None
    p90_us: float
    p99_us: float
    load_us: float
    first_us: float
    regenerate_us: float
    peak_memory_bytes: int | None
    warnings: list[str]
    operators: list[OperatorTime]
    processes: list[Process]
    restores: int = 0  # how often the model was loaded again, outside the timed region
    steps: list[StepTiming] = []  # of a scenario, whose other times are those of the whole
    chunk_us: float | None = None  # the median of a stream's calls
    chunk_p90_us: float | None = None
    chunk_p99_us: float | None = None
    real_time_factor: float | None = None  # time taken, over the duration of the audio
    first_token_us: float | None = None
    prefill_tokens_per_s: float | None = None
    decode_tokens_per_s: float | None = None

    @property
    def times_us(self) -> list[float]:
        return [time for process in self.processes for time in process.times_us]


class SampleCount(Row, frozen=True, kw_only=True):
    """The CPU instructions of a sample's call, or of all the calls of a scenario."""

    threads: int
    engine: str
    inputs: str | None  # as in a timing
    counter: CounterName
    instructions: int  # the mean
    processes: list[list[int]]  # every count of each process
    restores: int = 0


class Benchmark(Report, frozen=True, kw_only=True):
    """The result of `benchmark` for one model."""

    model: str
    results: list[SampleTiming]
    self_test: list[SampleCheck] = []  # from an app, which times no sample that fails its check

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons, judged=bool(self.self_test))

    @property
    def ok(self) -> bool:
        return self.verdict.ok

    def judged(self, allowed: Collection[str] = ()) -> "Benchmark":
        """Return a copy with the reasons from its weights, its failed devices and its self-test."""
        reasons = [replace(x, allowed=False) for x in self.reasons if x.kind == "changed-weights"]
        reasons += (failure.reason for failure in self.failures)
        reasons += (one for check in self.self_test for one in check.reasons)
        return replace(self, reasons=Verdict.of(reasons, allowed).reasons)


class Batch(Record, frozen=True, kw_only=True, tag_field="kind", tag="batch"):
    """What `verify` or `bench` gives for several models."""

    version: int = VERSION
    ok: bool  # every model has all its results, and none failed
    models: list[Verification | Benchmark]
    failures: list[ModelFailure]
    reasons: list[Reason] = []  # those of every model

    @classmethod
    def of(cls, models: list[Verification | Benchmark], failures: list[ModelFailure]) -> "Batch":
        reasons = [one for result in models for one in about(result.model, result.reasons)]
        verdict = Verdict.of([*reasons, *(failure.reason for failure in failures)])
        return cls(ok=verdict.ok, models=models, failures=failures, reasons=verdict.reasons)

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons, judged=any(result.verdict.judged for result in self.models))


class Answer(Record, frozen=True, kw_only=True):
    """The top classes of an output that has rows of scores."""

    path: str
    rows: int
    kept: int  # rows whose top class is the same
    then: int  # this and the next are of the first row that changed, or else of the last row
    now: int
    then_name: str | None = None  # if the classes were given names
    now_name: str | None = None


class Answers(Record, frozen=True, kw_only=True):
    """How one sample's new outputs compare with the old ones."""

    status: AnswerStatus = "not compared"
    detail: str = ""
    best: list[Answer] = []
    checks: list[str] = []  # that were applied, such as close or sqnr:25
    token: TokenDifference | None = None
    retyped: list[str] = []  # says of each output with another dtype what it was, and is


class Finding(Record, frozen=True, kw_only=True):
    """One sample's result for one limit, or for the check of its answers."""

    gate: str  # "answers", or a limit's flag, such as "max-p90"
    limit: str
    outcome: FindingOutcome
    reason: str
    kind: str | None = None  # of the reason that it gives, unless it passes


class Unpaired(Row, frozen=True, kw_only=True):
    """A sample that only one side has."""

    side: Literal["old", "new"]
    reason: str

    @property
    def kind(self) -> str:
        return "sample-removed" if self.side == "old" else "not-compared"


class SideCheck(SampleCheck, frozen=True, kw_only=True):
    """A sample's self-test result in an app, from one of two saved results."""

    side: Literal["old", "new"]


class SampleComparison(Row, frozen=True, kw_only=True):
    """How two models compare on one sample, in time and in outputs."""

    threads: int
    ratio: float | None = None  # new time over old, from pairs of calls; None if it was not timed
    ratio_low: float | None = None  # the interval, widened for the number of comparisons
    ratio_high: float | None = None
    verdict: SpeedChange = "not timed"
    too_slow: bool = False  # clearly beyond `max_slowdown`
    old: SampleTiming | None = None  # None if instructions were counted; the ratio is then theirs
    new: SampleTiming | None = None
    old_count: SampleCount | None = None
    new_count: SampleCount | None = None
    answers: Answers = Answers()
    metrics: dict[str, float] = {}  # of the new outputs against the old
    p90_ratio: float | None = None  # these show slow calls, which `ratio` ignores
    mean_ratio: float | None = None
    mean_ratio_low: float | None = None
    findings: list[Finding] = []  # one for each gate that was asked for
    outcome: FindingOutcome = "pass"  # this and the next are of the worst finding
    reason: str = ""


class Comparison(Report, frozen=True, kw_only=True):
    """The result of `compare` for one new model. It is true if that model passed."""

    old: str
    new: str
    interleaved: bool
    measure: Measure = "time"
    max_slowdown: float | None
    checks: list[str] = []
    limits: list[str] = []  # such as "max-p90 10%"
    strict: bool = False
    old_bytes: int | None = None  # with any files of weights; None for saved results
    new_bytes: int | None = None
    samples: str | None = None  # the file that they came from
    ok: bool
    results: list[SampleComparison]
    unpaired: list[Unpaired] = []
    removed_methods: list[str] = []  # with samples or without
    self_test: list[SideCheck] = []
    data: DataResult | None = None  # of a data set, on the first device
    other_data: list[DataResult] = []  # on the others
    data_findings: list[Finding] = []  # for each of its limits, on each device
    samples_compared: bool = True  # False if the only sample was made to time the models

    @property
    def every_data(self) -> list[DataResult]:
        return [*filter(None, [self.data]), *self.other_data]

    @property
    def verdict(self) -> Verdict:
        limited = self.limits or self.max_slowdown is not None or self.data_findings
        return Verdict(self.reasons, judged=bool(self.checks or limited or self.strict))

    def __bool__(self) -> bool:
        return self.ok


class Candidates(Record, frozen=True, kw_only=True, tag_field="kind", tag="candidates"):
    """What `compare` gives for several new models."""

    version: int = VERSION
    old: str
    ok: bool  # every one passes
    comparisons: list[Comparison]
    reasons: list[Reason] = []  # those of every model

    @classmethod
    def of(cls, comparisons: list[Comparison]) -> "Candidates":
        verdict = Verdict.of(one for x in comparisons for one in about(x.new, x.reasons))
        old = comparisons[0].old
        return cls(old=old, ok=verdict.ok, comparisons=comparisons, reasons=verdict.reasons)

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.reasons, judged=any(x.verdict.judged for x in self.comparisons))

    def __bool__(self) -> bool:
        return self.ok
