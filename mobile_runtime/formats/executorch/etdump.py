"""Reads the time by operator from an ETDump, ExecuTorch's own profile."""

import collections
import io
import re
import struct

from inflaters.errors import ModelError
from mobile_runtime.formats.executorch.schema import EtDump, Event, ProfileEvent, Run
from mobile_runtime.support.fields import Pages

_SIZE_PREFIX = 4  # bytes before the FlatBuffer


def operator_times(dump: bytes) -> list[tuple[str, int, int]]:
    """Return each operator's name, calls and nanoseconds, for one call of the method."""
    try:
        runs = Pages(io.BytesIO(dump)).table(_SIZE_PREFIX).children(EtDump.RUNS)
        blocks = [run for run in runs if run.text(Run.NAME) == "Execute"]
        times: dict[str, list[int]] = collections.defaultdict(list)
        for block in blocks:
            inside = 0  # what the running delegate has accounted for by itself
            events = block.children(Run.EVENTS)
            for event in (x.child(Event.PROFILE) for x in events if x.has(Event.PROFILE)):
                name = event.text(ProfileEvent.NAME)
                time = event.number(ProfileEvent.END, "Q") - event.number(ProfileEvent.START, "Q")
                if event.has(
                    ProfileEvent.DELEGATE_NAME
                ):  # such as "Convolution (NHWC, F32) IGEMM #3"
                    times[re.sub(r" #\d+$", "", event.text(ProfileEvent.DELEGATE_NAME))].append(
                        time
                    )
                    inside += time
                elif name == "DELEGATE_CALL":
                    times["delegate"].append(max(time - inside, 0))
                    inside = 0
                elif name.startswith("native_call_"):
                    times[name.removeprefix("native_call_")].append(time)
    except (ValueError, struct.error) as error:
        raise ModelError(
            f"The runtime's profile is not understood ({error}). Drop --profile."
        ) from error
    return [(op, len(ns) // len(blocks), sum(ns) // len(blocks)) for op, ns in times.items()]
