"""A hash of a sample's inputs, which shows whether two results had the same ones."""

import json
import zlib

from mobile_runtime.manifest.model import StoredSample


def input_digest(sample: StoredSample) -> str:
    facts = [
        (
            value.kind,
            value.scalar,
            value.checksum,
            value.tensor
            and (value.tensor.dtype.name, value.tensor.layout.shape, value.tensor.layout.strides),
        )
        for value in sample.values()
    ]
    return f"{zlib.crc32(json.dumps(facts).encode()):08x}"
