"""What the host needs of a device."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from mobile_runtime.wire.protocol import Started
from mobile_runtime.wire.results import Machine
from mobile_runtime.worker.heat import hottest

# One portable script, so that every kind of device is described in the same way.
FACTS_SCRIPT = """
exec 2>/dev/null
echo "cpu=$(grep -E '^(model name|Hardware)' /proc/cpuinfo | tail -n 1 | cut -d: -f2)"
echo "cpu=$(getprop ro.soc.model || sysctl -n machdep.cpu.brand_string)"
echo "cpu=$(uname -m)"
echo "product=$(getprop ro.product.model)"
for f in /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor; do echo "governor=$(cat $f)"; done
for z in /sys/class/thermal/thermal_zone*; do
  read -r kind < $z/type && case $kind in *cpu*|*CPU*|*soc*|*pkg*|*BIG*)
    echo "zone=$kind $(cat $z/temp)";; esac
done
for f in /sys/class/power_supply/[Bb][Aa][Tt]*/capacity; do echo "battery=$(cat $f)"; done
echo "battery=$(dumpsys battery | grep -E '^ +level:' | cut -d: -f2)"
"""


@dataclass(frozen=True)
class Launch:
    command: list[str]  # that starts a worker, with its pipes connected to ours
    paths: Mapping[str, str]  # where our files are, as the worker sees them
    environment: Mapping[str, str] | None = None
    template: Sequence[
        str
    ] = ()  # a command that starts what can fork such workers, if there is one


class Device(Protocol):
    name: str
    native: bool  # whether the worker is the native runner

    def prepare(self, files: list[str]) -> Launch: ...

    def facts(self) -> str:
        """Return what FACTS_SCRIPT prints on the device."""

    def check_connection(self) -> None:
        """Raise if the device is gone, which would explain a worker that ended without a word."""


def describe(device: Device, started: Started, cooling_s: int = 0) -> Machine:
    """Describe the device. Call this after the work, so as to get a busy device's temperature."""
    lines = device.facts()

    def values(key: str) -> list[str]:
        return [v.strip() for v in re.findall(rf"^{key}=(.*\S.*)$", lines, re.MULTILINE)]

    def numbers(key: str) -> list[int]:
        return [int(value) for value in values(key) if value.isdecimal()]

    zones = (value.rpartition(" ") for value in values("zone"))
    return Machine(
        device=device.name,
        product=next(iter(values("product")), None),
        cpu=next(iter(values("cpu")), "unknown"),
        runtime=started.runtime,
        governor=",".join(dict.fromkeys(values("governor"))) or None,
        temperature_c=hottest((kind, int(text)) for kind, _, text in zones if text.isdecimal()),
        battery_percent=next(iter(numbers("battery")), None),
        cooling_s=cooling_s,
    )
