"""The processor's temperature, and the pause to cool. native/heat.h is its twin."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_ZONES = Path("/sys/class/thermal")
_PROCESSOR = re.compile(r"cpu|CPU|soc|pkg|BIG")
# Qualcomm's `soc` and `socd` are the battery's state of charge, a `trip` zone always reads its
# limit, and a Pixel's `ocp` zones are currents.
_NO_TEMPERATURE = re.compile(r"^socd?$|trip|ocp")
_MOST_DEGREES = 200  # a larger reading is in thousandths of a degree
_WARM, _RISE, _SETTLED = 50, 10, 5  # in °C
_MOST_SECONDS = 30


def hottest(zones: Iterable[tuple[str, int]]) -> float | None:
    """Return the processor's highest temperature in °C, from thermal zones' types and readings."""
    degrees = [
        reading / 1000 if reading > _MOST_DEGREES else reading
        for kind, reading in zones
        if _PROCESSOR.search(kind) and not _NO_TEMPERATURE.search(kind) and reading > 0
    ]
    return max(degrees, default=None)


def temperature() -> float | None:
    def zones() -> Iterator[tuple[str, int]]:
        for zone in _ZONES.glob("thermal_zone*"):
            with contextlib.suppress(OSError, ValueError):  # a sensor may be off, or forbidden
                kind = (zone / "type").read_text().strip()
                if _PROCESSOR.search(kind):  # other sensors can be slow to answer
                    yield kind, int((zone / "temp").read_text())

    return hottest(zones())


class Thermostat:
    """Pauses a run that has heated the processor, which would otherwise slow itself down."""

    def __init__(self) -> None:
        self._start = 0.0

    def cool(self, heartbeat: Callable[[], None]) -> int:
        """Return the seconds that it waited. The first call only takes the starting temperature."""
        now = temperature() or 0.0
        self._start = self._start or now
        if now <= max(self._start + _RISE, _WARM):
            return 0
        for seconds in range(1, _MOST_SECONDS + 1):
            for _ in range(2):
                heartbeat()
                time.sleep(0.5)
            now = temperature() or 0.0
            if now <= max(self._start + _SETTLED, _WARM):
                return seconds
        self._start = now  # something else keeps it hot
        return _MOST_SECONDS
