"""What `verify` and `benchmark` return. Every report is a view of one of these records."""

from typing import Literal

import msgspec

Status = Literal["ok", "shapes only", "unchecked", "wrong input", "wrong output", "error"]
PASSING = ("ok", "shapes only", "unchecked")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()


class Machine(Record, frozen=True, kw_only=True):
    device: str
    cpu: str
    runtime: str
    threads: int


class SampleCheck(Record, frozen=True, kw_only=True):
    method: str
    sample: str | int  # its name, or its index if it has none
    index: int
    status: Status
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.status in PASSING


class Verification(Record, frozen=True, kw_only=True):
    version: int = 1
    model: str
    ok: bool  # nothing failed
    complete: bool  # and every output's values were compared
    machine: Machine
    results: list[SampleCheck]
    notes: list[str]

    def __bool__(self) -> bool:
        return self.ok


class SampleTiming(Record, frozen=True, kw_only=True):
    method: str
    sample: str | int
    index: int
    engine: str
    load_us: float
    regenerate_us: float
    first_us: float
    median_us: float
    p90_us: float
    peak_memory_bytes: int | None
    times_us: list[float]


class Benchmark(Record, frozen=True, kw_only=True):
    version: int = 1
    model: str
    machine: Machine
    results: list[SampleTiming]
    notes: list[str]
