"""How many bytes of data samples hold."""

from typing import Any

from inflaters.deflate import deflated_size
from mobile_runtime.manifest.blob import payload_spans


def payload(bundled: Any) -> int:
    """The deflated bytes that the recipes of `forward` read."""
    blob = bundled._bundled_inputs_deflated_forward.numpy().tobytes()
    return sum(deflated_size(blob[start:end]) for start, end in payload_spans(blob, "the model"))
