# The door: what `bundler` may import from here.
from .leaves import Leaf, output_leaves, replaced, walk
from .protocol import path_of
from .results import (
    VERSION,
    Batch,
    Benchmark,
    Comparison,
    Machine,
    ModelFailure,
    Record,
    SampleCheck,
    SampleComparison,
    SampleCount,
    SampleTiming,
    TokenDifference,
    Verification,
)
from .saved import BASELINE, is_saved_result, kind_of, read_benchmark, read_benchmarks, read_saved

__all__ = [
    "BASELINE",
    "VERSION",
    "Batch",
    "Benchmark",
    "Comparison",
    "Leaf",
    "Machine",
    "ModelFailure",
    "Record",
    "SampleCheck",
    "SampleComparison",
    "SampleCount",
    "SampleTiming",
    "TokenDifference",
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
