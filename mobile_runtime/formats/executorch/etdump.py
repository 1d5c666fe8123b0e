"""Time by operator from an ETDump, ExecuTorch's own profile. Slots follow its schema."""

import collections
import io
import re
import struct

from inflaters.errors import ModelError
from mobile_runtime.support.fields import Pages


def operator_times(dump: bytes) -> list[tuple[str, int, int]]:
    """Name, calls and nanoseconds, for one call of the method."""
    try:
        blocks = [
            run for run in Pages(io.BytesIO(dump)).table(4).children(1) if run.text(0) == "Execute"
        ]
        times: dict[str, list[int]] = collections.defaultdict(list)
        for block in blocks:
            inside = 0  # what the running delegate has accounted for by itself
            for event in (event.child(0) for event in block.children(3) if event.has(0)):
                name, time = event.text(0), event.number(7, "Q") - event.number(6, "Q")
                if event.has(4):  # such as "Convolution (NHWC, F32) IGEMM #3"
                    times[re.sub(r" #\d+$", "", event.text(4))].append(time)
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
