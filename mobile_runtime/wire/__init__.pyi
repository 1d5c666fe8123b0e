# The door: what `bundler` may import from here.
from .leaves import Leaf, output_leaves, replaced, walk
from .protocol import path_of
from .results import (
    VERSION,
    Benchmark,
    Comparison,
    Machine,
    Record,
    SampleCheck,
    SampleComparison,
    SampleCount,
    SampleTiming,
    TokenDifference,
    Verification,
)
from .saved import BASELINE, is_saved_result, kind_of, read_benchmark, read_saved

__all__ = [
    "BASELINE",
    "VERSION",
    "Benchmark",
    "Comparison",
    "Leaf",
    "Machine",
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
    "read_saved",
    "replaced",
    "walk",
]
