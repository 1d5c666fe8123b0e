"""The judges of the table. Each says whether a later output passes for a recorded one."""

import functools
import math
from collections.abc import Callable

import torch

from benchmarks.verdicts.variants import Original
from inflaters.dtypes import Array
from mobile_runtime.checks.fingerprint import SIZE, Fingerprint, mask_threshold, real_values
from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.checks.recording import Evidence, record_leaves
from mobile_runtime.manifest.model import (
    CheckId,
    CheckOptions,
    Expectation,
    Manifest,
    Method,
    RecordedOutput,
    StoredSample,
)
from mobile_runtime.manifest.writer import Payload, write_bundle
from mobile_runtime.wire.leaves import Leaf

Judge = Callable[[Array], bool]
_RELEASED_RTOL = {"float32": 1e-4, "float16": 5e-3, "int8": 3e-2}


def _leaves(output: Array) -> list[Leaf]:
    return [Leaf((), output.dtype.name, output)]


def recorded(original: Original) -> Expectation:
    evidence = Evidence(original.seen, list(map(_leaves, original.probed)))
    return record_leaves(_leaves(original.output), CheckOptions(), evidence)[0]


def stored_bytes(expectation: Expectation) -> int:
    """Return what an expectation adds to a bundle."""

    def size(kept: Expectation | None) -> int:
        method = Method("forward", samples=(StoredSample((), expectation=kept),))
        return len(write_bundle(Manifest((method,)), Payload()))

    return size(expectation) - size(None)


def _passes(expectation: Expectation, output: Array) -> bool:
    return judge_leaves(expectation, _leaves(output)).passes


def default(original: Original, precision: str) -> Judge:
    return functools.partial(_passes, recorded(original))


def format_1(original: Original, precision: str) -> Judge:
    """Record as version 0.1.0 did, whose files are still judged by its rules."""
    output, reals = original.output, real_values(original.output)
    summary = Fingerprint.of(reals, mask_threshold(reals))
    stored = CheckId.FINGERPRINT, summary.to_bytes()
    if output.nbytes <= SIZE:
        stored = CheckId.FULL, output.tobytes()
    atol = min(1e-6, 1e-3 * summary.norm / math.sqrt(reals.size))
    rtol = _RELEASED_RTOL[precision]
    kept = RecordedOutput("", output.dtype.name, output.shape, *stored, rtol, atol)
    return functools.partial(_passes, Expectation((kept,)))


def allclose(original: Original, precision: str) -> Judge:
    """Compare every value, with torch's own default tolerances."""
    return lambda output: torch.allclose(torch.tensor(output), torch.tensor(original.output))


def allclose_tuned(original: Original, precision: str) -> Judge:
    """Compare every value, with the precision's tolerance as both rtol and atol."""
    rtol, then = _RELEASED_RTOL[precision], torch.tensor(original.output)
    return lambda output: torch.allclose(torch.tensor(output), then, rtol, rtol)


JUDGES = {
    "default": default,
    "format 1": format_1,
    "allclose": allclose,
    "allclose, tuned": allclose_tuned,
}
