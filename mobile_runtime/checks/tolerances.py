"""How far an output may move."""

import math
from collections.abc import Iterable

from mobile_runtime.manifest.model import RecordedOutput

SPECIAL_MOVED = "has NaN, infinite or huge values in other places"
_FLOAT_RTOL, _QUANTIZED_RTOL = 1e-4, 3e-2
_COARSE_RTOL = {"float16": 5e-3, "complex32": 5e-3, "bfloat16": 4e-2}


def default_rtol(dtypes: Iterable[str], *, quantized: bool = False) -> float:
    """Return the tolerance of the coarsest of these types."""
    own = (0.25 if x.startswith("float8") else _COARSE_RTOL.get(x, 0) for x in dtypes)
    return max([_QUANTIZED_RTOL if quantized else _FLOAT_RTOL, *own])


def excess(
    error: float, size: float, stored: RecordedOutput, count: int = 1, of: str = "its norm"
) -> str | None:
    """Describe an `error` over `count` elements, if it is beyond the tolerance for that `size`."""
    allowed = stored.rtol * size + stored.atol * math.sqrt(count)
    if error <= allowed:
        return None
    if not size:
        return f"is off by {error:.2g}, and should be zero"
    return f"is off by {error / size:.2g} of {of}; the tolerance is {allowed / size:.2g}"
