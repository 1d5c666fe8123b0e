"""A second reader, written from docs/format.md and the schema alone."""

import json
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
import torch

import bundler
import mobile_runtime
from tests.support.models import Identity, script


@pytest.mark.tools
def test_flatc_reads_the_manifest(tmp_path):
    x = torch.tensor([[1.5, -2.0]])
    bundled = bundler.bundle(script(Identity()), [bundler.Sample((x,), name="猫")])
    blob = bundled._bundled_inputs_deflated_forward.numpy().tobytes()
    length, checksum, magic = struct.unpack("<II4s", blob[-12:])
    packed = blob[-12 - length : -12]
    assert (magic, checksum) == (b"MBND", zlib.crc32(packed))

    (tmp_path / "manifest.bin").write_bytes(zlib.decompress(packed, -15))
    schema = Path(mobile_runtime.__file__).parent / "manifest/schema.fbs"
    flags = ["--json", "--strict-json", "--raw-binary", "-o", tmp_path]
    subprocess.run(["flatc", *flags, schema, "--", tmp_path / "manifest.bin"], check=True)
    (sample,) = json.loads((tmp_path / "manifest.json").read_text())["methods"][0]["samples"]
    tensor, raw = sample["arguments"][0]["tensor"], x.numpy().tobytes()
    *step, offset = tensor["recipe"]
    assert step == [0, 6, 2, 1, 2, 1]  # read, float32, two sizes, one parameter
    assert (sample["name"], blob[offset : offset + 8], tensor["checksum"]) == (
        "猫",
        raw,
        zlib.crc32(raw),
    )
    assert bytes(sample["expectation"]["outputs"][0]["data"]) == raw
