# The door: what `bundler` may import from here.
from mobile_runtime.support.records import Record

from .leaves import Leaf, output_leaves, replaced, walk
from .protocol import path_of
from .results import (
    VERSION,
    Answers,
    Batch,
    Benchmark,
    Comparison,
    Finding,
    Machine,
    ModelFailure,
    Outcome,
    Row,
    SampleCheck,
    SampleComparison,
    SampleCount,
    SampleTiming,
    TokenDifference,
    Unpaired,
    Verification,
)
from .saved import BASELINE, is_saved_result, kind_of, read_benchmark, read_benchmarks, read_saved

__all__ = [
    "BASELINE",
    "VERSION",
    "Answers",
    "Batch",
    "Benchmark",
    "Comparison",
    "Finding",
    "Leaf",
    "Machine",
    "ModelFailure",
    "Outcome",
    "Record",
    "Row",
    "SampleCheck",
    "SampleComparison",
    "SampleCount",
    "SampleTiming",
    "TokenDifference",
    "Unpaired",
    "Verification",
    "is_saved_result",
    "kind_of",
    "output_leaves",
    "path_of",
    "read_benchmark",
    "read_benchmarks",
    "read_saved",
    "replaced",
    "walk",
]
