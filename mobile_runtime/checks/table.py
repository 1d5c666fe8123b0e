"""The table of checks, and the choice of one for an output."""

import math

from inflaters.dtypes import Array
from mobile_runtime.checks import sketch
from mobile_runtime.checks.base import Check
from mobile_runtime.checks.checksum import CHECKSUM
from mobile_runtime.checks.fingerprint import FINGERPRINT
from mobile_runtime.checks.full import FULL
from mobile_runtime.checks.tolerances import default_rtol
from mobile_runtime.manifest.model import CheckOptions, RecordedOutput
from mobile_runtime.wire.leaves import Leaf

CHECKS = {check.id: check for check in (FULL, FINGERPRINT, CHECKSUM)}


def outline(leaf: Leaf) -> RecordedOutput:
    """Record only a leaf's path, dtype and shape."""
    return RecordedOutput(leaf.path, leaf.dtype, leaf.shape)


def record_leaf(leaf: Leaf, options: CheckOptions, least_rtol: float = 0) -> RecordedOutput:
    """Record a leaf. `least_rtol` is the default for the coarsest type that went into it."""
    values = leaf.values
    if values is None:
        return outline(leaf)
    rtol = atol = 0.0
    if values.dtype.kind in "fc":
        rtol = max(default_rtol([leaf.dtype]), least_rtol) if options.rtol is None else options.rtol
        atol = _slack(values) if options.atol is None else options.atol
    check = _check_for(values, options)
    data = check.record(values, options)
    return RecordedOutput(leaf.path, leaf.dtype, leaf.shape, check.id, data, rtol, atol)


def _check_for(values: Array, options: CheckOptions) -> Check:
    if options.full or values.nbytes <= sketch.SIZE:
        return FULL
    return FINGERPRINT if values.dtype.kind in "fc" else CHECKSUM


def _slack(values: Array) -> float:
    """Return a little room for values near zero, but never so much that tiny outputs all pass."""
    reals = sketch.real_values(values)
    ordinary = sketch.Parts.of(reals, sketch.mask_threshold(reals)).ordinary
    return min(1e-6, 1e-3 * sketch.norm(ordinary) / math.sqrt(reals.size or 1))
