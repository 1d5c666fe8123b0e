"""Reads the time by operator from an ETDump, ExecuTorch's own profile."""

import io
import re
import struct
from collections.abc import Iterator

from inflaters.errors import ModelError
from mobile_runtime.formats.executorch.schema import EtDump, Event, ProfileEvent, Run
from mobile_runtime.support.fields import Fields, Pages
from mobile_runtime.wire.profiles import typical_call

_SIZE_PREFIX = 4  # bytes before the FlatBuffer


def operator_times(dump: bytes) -> list[tuple[str, int, int]]:
    """Return each operator's name, calls and nanoseconds, for one call of the method."""
    try:
        runs = Pages(io.BytesIO(dump)).table(_SIZE_PREFIX).children(EtDump.RUNS)
        return typical_call([list(_uses(run)) for run in runs if run.text(Run.NAME) == "Execute"])
    except (ValueError, struct.error) as error:
        raise ModelError(
            f"The runtime's profile is not understood ({error}). Drop --profile."
        ) from error


def _uses(run: Fields) -> Iterator[tuple[str, int]]:
    inside = 0  # what the running delegate has accounted for by itself
    for event in (x.child(Event.PROFILE) for x in run.children(Run.EVENTS) if x.has(Event.PROFILE)):
        name = event.text(ProfileEvent.NAME)
        time = event.number(ProfileEvent.END, "Q") - event.number(ProfileEvent.START, "Q")
        if event.has(ProfileEvent.DELEGATE_NAME):  # such as "Convolution (NHWC, F32) IGEMM #3"
            yield re.sub(r" #\d+$", "", event.text(ProfileEvent.DELEGATE_NAME)), time
            inside += time
        elif name == "DELEGATE_CALL":
            yield "delegate", max(time - inside, 0)
            inside = 0
        elif name.startswith("native_call_"):
            yield name.removeprefix("native_call_"), time
