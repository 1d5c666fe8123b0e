"""The processor's temperature. native/heat.h is its twin."""

import re
from collections.abc import Iterable

_PROCESSOR = re.compile(r"cpu|CPU|soc|pkg|BIG")
# Qualcomm's `soc` and `socd` are the battery's state of charge, a `trip` zone always reads its
# limit, and a Pixel's `ocp` zones are currents.
_NO_TEMPERATURE = re.compile(r"^socd?$|trip|ocp")
_MOST_DEGREES = 200  # a larger reading is in thousandths of a degree


def hottest(zones: Iterable[tuple[str, int]]) -> float | None:
    """Return the processor's highest temperature in °C, from thermal zones' types and readings."""
    degrees = [
        reading / 1000 if reading > _MOST_DEGREES else reading
        for kind, reading in zones
        if _PROCESSOR.search(kind) and not _NO_TEMPERATURE.search(kind) and reading > 0
    ]
    return max(degrees, default=None)
