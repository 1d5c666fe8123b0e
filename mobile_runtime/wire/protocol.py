"""What the host and a worker say to each other. The native runner speaks it too.

The host writes a `Request` to the worker's stdin as one line of JSON, and keeps the pipe open:
when it closes, the worker ends itself. The worker writes one line of JSON to stdout for each event,
and after a `Ran` the bytes of its outputs. Workers report; only the host judges.

In a session, the host goes on to write a line for each `HostCall`, and each is answered by a `Ran`.
Its tensors travel as base64, since `adb shell` on Windows reads its stdin as text.
"""

from typing import Annotated, Literal

import msgspec

VERSION = 4
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Times = Annotated[list[Count], msgspec.Meta(min_length=1)]
NumPyType = Annotated[
    str, msgspec.Meta(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128))\Z")
]
EngineName = Literal["jit", "lite", "executorch"]
# Name, calls and nanoseconds of each operator, for one call of the method. Or else an ETDump.
Profile = list[tuple[str, Count, Count]] | bytes
Keys = tuple[bool | int | float | str, ...]  # the way to a leaf through tuples, lists and dicts


def path_of(keys: Keys) -> str:
    return "".join(f"[{key!r}]" for key in keys)


class Link(msgspec.Struct, frozen=True, tag=True):
    """Feeds a call with an earlier result, or with the part of it at `source`."""

    keys: Keys  # the place among the arguments, as in every feed
    slot: int  # in which that result was kept
    source: Keys


class Chunk(msgspec.Struct, frozen=True, tag=True):
    """Feeds a call with a stretch of the tensor that is stored there. Zeros fill the last."""

    keys: Keys
    axis: int
    start: int
    size: int


class Integers(msgspec.Struct, frozen=True, tag=True):
    """Feeds a call with tokens or positions. -1 stands for the first picked token, -2 the next."""

    keys: Keys
    dtype: Literal["int64", "int32", "bool", "int"]  # the last is a plain number
    shape: tuple[int, ...]
    values: list[int]


Feed = Link | Chunk | Integers


class Call(msgspec.Struct, frozen=True):
    method: str
    index: int  # of the sample that gives its arguments, once for a row of calls with that sample
    feeds: tuple[Feed, ...] = ()  # replace some of those
    keep: int | None = None  # the slot in which to keep the result
    # Pick the best token from this row of the logits, or from their last, and report only that row.
    row: int | None = None
    callee: str = ""  # the method to call with those arguments, if not their own

    @property
    def called(self) -> str:
        return self.callee or self.method


class Probing(msgspec.Struct, frozen=True):
    """Asks for rounding to be jittered: see `worker.probe`. The native runner ignores it."""

    seed: int
    nudge: float  # the least share by which to move float inputs, if operators cannot be reached


class Scenario(msgspec.Struct, frozen=True):
    """Calls that share the model's state. A sample is a scenario of one call."""

    calls: list[Call]
    reset: bool  # whether to load the model again first
    probing: Probing | None = None
    lifetime: int = 0  # when timing, load the model again after this many runs; 0 until one fails


class PerfEvent(msgspec.Struct, frozen=True, tag=True):
    """Counts with perf_event_open, whose `type` and `config` these are."""

    kind: int
    config: int


class Callgrind(msgspec.Struct, frozen=True, tag=True):
    """The worker runs under Callgrind, which writes its counts to PREFIX.PID.N."""

    prefix: str


class Timing(msgspec.Struct, frozen=True):
    """How to time each scenario. All but `processes` holds for each process."""

    processes: int
    warmup: int | None  # None: until steady
    runs: int | None  # None: until `seconds` have passed, or `precision` is reached
    seconds: float
    precision: float | None
    pause: float
    profile: bool
    # With one, calls are measured in instructions, and `warmup` and `runs` must be given.
    counter: PerfEvent | Callgrind | None = None


class ModelFile(msgspec.Struct, frozen=True):
    path: str
    engine: EngineName
    data: tuple[str, ...] = ()  # the .ptd files of a .pte
    # Lite cannot call a method that takes a NamedTuple or a Union, and crashes in saying so.
    uncallable: tuple[str, ...] = ()
    # It does the same with loosely typed lists and dicts, but only if they come from Python.
    loosely_typed: tuple[str, ...] = ()
    prepacked: bool = False  # it needs XNNPACK, for which plain operators can stand in
    shared_state: bool = False  # the methods of a .pte keep their buffers in one arena


class Workload(msgspec.Struct, frozen=True):
    model: ModelFile
    bundle: ModelFile  # the file that holds the samples: the same one, or a companion
    scenarios: list[Scenario]  # with none, the worker answers with `Counted`
    kernels: list[str] = []  # that the model calls, and that the engine may have to load first


class Request(msgspec.Struct, frozen=True):
    workloads: list[Workload]  # two are timed by turns, scenario against scenario
    quantized_engine: str
    libraries: tuple[str, ...]
    timeout: float  # for each call
    threads: int | None
    cpus: tuple[int, ...]
    timing: Timing | None  # None: make each call once, and return its outputs
    session: bool = False  # make the calls that follow, on the one workload's model
    protocol: int = VERSION


class Tensor(msgspec.Struct, frozen=True, tag=True):
    dtype: str
    shape: tuple[int, ...]
    order: tuple[int, ...]  # the axes as they lie in `data`, from outermost to innermost
    data: bytes


class Scalar(msgspec.Struct, frozen=True, tag=True):
    kind: Literal["bool", "int", "float", "str", "NoneType"]
    text: str  # as Python prints it, since JSON has no NaN


class Group(msgspec.Struct, frozen=True, tag=True):
    kind: Literal["Tuple", "List", "Dict"]
    annotation: str  # its TorchScript type, which the lite interpreter checks
    items: list["Argument"]
    keys: list[Scalar] = []  # of a dict


Argument = Tensor | Scalar | Group


class HostCall(msgspec.Struct, frozen=True):
    """A call of a session, which brings its own arguments, as the engine takes them."""

    method: str
    arguments: list[Argument]
    reset: bool  # whether to load the model again first, as is also done after an error


class InputReport(msgspec.Struct, frozen=True, omit_defaults=True):
    keys: Keys  # starting with the argument's position
    dtype: str
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    checksum: int = 0
    text: str = ""  # of anything but a tensor


class OutputReport(msgspec.Struct, frozen=True):
    keys: Keys
    dtype: str
    shape: tuple[Count, ...]
    stored_as: NumPyType | None  # how to read its bytes; None for an object
    offset: Count  # among those that follow the event


class Measurement(msgspec.Struct, frozen=True):
    """The raw times of one workload in one process.

    Under a counter, `warmup_ns`, `times_ns` and `calls_ns` hold instructions instead.
    """

    engine: str
    load_ns: Count
    regenerate_ns: Times
    first_ns: Count
    warmup_ns: list[Count]
    times_ns: Times
    peak_memory_bytes: Count | None
    profile: Profile
    calls_ns: list[Times] = []  # of each call in each of `times_ns`, if there are several
    restores: Count = 0  # how often the model was loaded again
    waits_ns: list[Count] = []  # of each of `times_ns`, the part spent waiting for a CPU, if known


class Started(msgspec.Struct, frozen=True, tag=True):
    runtime: str
    quantized_engine: str


class Counted(msgspec.Struct, frozen=True, tag=True):
    """How many samples each method has, as the file's own accessors tell."""

    counts: dict[str, Annotated[int, msgspec.Meta(ge=0, le=2**20)]]


class Began(msgspec.Struct, frozen=True, tag=True):
    """Sent before each step that could crash or hang, and now and then while timing."""

    scenario: Count  # its position in the request


class Ran(msgspec.Struct, frozen=True, tag=True):
    """A scenario's next call: see `Trial`. An error ends the scenario, but not the worker."""

    scenario: Count  # or in a session, the number of the call
    engine: str
    inputs: list[InputReport] | None  # as stored; empty if the call before had the same sample
    outputs: list[OutputReport]
    randomness: str
    error: str | None
    data_bytes: Count
    seen: tuple[str, ...] = ()


class Timed(msgspec.Struct, frozen=True, tag=True):
    scenario: Count
    subjects: list[Measurement]  # one for each workload


class Cooled(msgspec.Struct, frozen=True, tag=True):
    """The worker waited before a process of a timing, as the processor had heated up."""

    seconds: Count


class Failed(msgspec.Struct, frozen=True, tag=True):
    """The worker cannot go on."""

    message: str
    loading: str = ""  # the file that would not load, in which case `message` is the engine's own
    signal: int = 0  # that ended the process in which the model ran
    uncounted: bool = False  # the counter does not work here, and `message` says why


Event = Started | Counted | Began | Ran | Timed | Cooled | Failed
