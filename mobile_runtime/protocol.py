"""What the host and a worker say to each other. See docs/architecture.md.

The host writes a `Job` as JSON. The worker appends one JSON line for each event, and the bytes
of output tensors to a file beside it. Workers report; only the host judges.
"""

import msgspec

JOB_FILE = "job.json"
EVENTS_FILE = "events.jsonl"
TENSORS_FILE = "tensors.bin"


class Task(msgspec.Struct, frozen=True):
    method: str
    indices: list[int] | None  # None: as many as the model has
    stateful: bool


class Timing(msgspec.Struct, frozen=True):
    warmup: int
    runs: int | None  # None: as many as fit in `seconds`
    seconds: float


class ModelFile(msgspec.Struct, frozen=True):
    path: str
    lite: bool
    # Methods with Unions or loosely typed containers, on which Python's binding of lite crashes.
    loosely_typed: tuple[str, ...] = ()


class Job(msgspec.Struct, frozen=True):
    model: ModelFile
    samples: ModelFile  # the same file, or a companion
    tasks: list[Task] | None  # None: whatever the file says that it has
    quantized_engine: str = ""
    libraries: tuple[str, ...] = ()
    threads: int | None = None
    timing: Timing | None = None  # None: run each sample once, and return its outputs


class InputReport(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    dtype: str
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    checksum: int = 0
    text: str = ""  # of anything but a tensor


class OutputReport(msgspec.Struct, frozen=True):
    path: str
    dtype: str
    shape: tuple[int, ...]
    stored_as: str | None  # the NumPy type of the bytes in TENSORS_FILE
    offset: int


class Started(msgspec.Struct, frozen=True, tag=True):
    runtime: str
    cpu: str
    threads: int
    quantized_engine: str


class Began(msgspec.Struct, frozen=True, tag=True):
    """Sent before each step that could crash or hang, so that the host can name it."""

    method: str
    index: int


class Ran(msgspec.Struct, frozen=True, tag=True):
    """See `trials.Trial`. After an error the worker goes on to the next sample."""

    method: str
    index: int
    engine: str
    inputs: list[InputReport] | None
    outputs: list[OutputReport]
    chance: str
    error: str | None


class Timed(msgspec.Struct, frozen=True, tag=True):
    method: str
    index: int
    engine: str
    load_ns: int
    regenerate_ns: list[int]
    first_ns: int
    times_ns: list[int]
    peak_memory_bytes: int | None


class Failed(msgspec.Struct, frozen=True, tag=True):
    """The worker cannot go on."""

    message: str
    unsupported: bool = False  # the model needs what this runtime lacks


Event = Started | Began | Ran | Timed | Failed
