"""Our writer numbers its fields by hand, so flatc reads each of them back by schema.fbs."""

import json
import re
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bundler
import mobile_runtime
from mobile_runtime.manifest import model as m
from mobile_runtime.manifest import read_bundle, write_bundle
from mobile_runtime.manifest.steps import Step
from mobile_runtime.manifest.writer import Payload
from tests.support.models import Identity, script
from tests.support.saving import manifest_of

SCHEMA = Path(mobile_runtime.__file__).parent / "manifest/schema.fbs"


def full_manifest():
    """Every field has a value that is not its default."""
    scales, points = torch.tensor([0.5, 0.25]), torch.tensor([1.0, 2.0])
    x = torch.quantize_per_channel(torch.ones(2, 3), scales, points, 0, torch.quint8)
    (tensor,) = (
        manifest_of(bundler.bundle(script(Identity()), [(x,)], expect=None))
        .sample(("forward", 0))
        .arguments
    )
    items = tensor, m.Value(m.Kind.INT, "int", scalar=-7), m.Value(m.Kind.STR, "str", scalar="hi")
    value = m.Value(m.Kind.TUPLE, "Any", "P", items=items, fields=("a", "b", "c"), role=m.Role(1))
    checks = (m.AppliedCheck("top1", b"\2"),)
    output = m.RecordedOutput("[0]", "int8", (1,), m.CheckId.FULL, b"\1", 0.25, 0.5, checks)
    expectation = m.Expectation((output,), "why", True, m.Expectation((), "later"))
    options = m.CheckOptions(True, 0.0, 2.0, 0.125, ("sqnr:30",))
    sample = m.StoredSample((value,), "name", "note", expectation, options)
    spec = m.StoredInputSpec("x", "int64", (-1, 2), "ids", (0, 9))
    method = m.Method("forward", ("x",), ("Any",), (sample,), ("info",), False, True, (spec,))
    digest = m.ModelDigest(b"\3", frozenset({m.WeightsFile("a.ptd", b"\4")}))
    methods = method, m.Method("made", opaque=True)
    return m.Manifest(methods, (m.Helper("h", "source"),), "qnnpack", True, True, digest)


def test_the_reader_gives_back_every_field():
    manifest = full_manifest()
    blob = write_bundle(manifest, Payload())
    read = read_bundle(blob, "it")
    assert write_bundle(read, Payload()) == blob
    bare = {("forward", 0): replace(manifest.sample(("forward", 0)), arguments=())}
    assert replace(read.sample(("forward", 0)), arguments=()) == bare["forward", 0]
    assert read.with_samples(bare) == manifest.with_samples(bare)


@pytest.mark.tools
def test_flatc_finds_every_field_of_the_schema(tmp_path):
    manifest, key = full_manifest(), ("forward", 0)
    manifest = manifest.with_samples({key: replace(manifest.sample(key), step=Step(position=0))})
    blob = write_bundle(manifest, Payload())
    length = m.FOOTER.unpack(blob[-12:])[0]
    (tmp_path / "it.bin").write_bytes(zlib.decompress(blob[-12 - length : -12], -15))
    flags = ["--json", "--strict-json", "--raw-binary", "-o", tmp_path]
    subprocess.run(["flatc", *flags, SCHEMA, "--", tmp_path / "it.bin"], check=True)
    text = (tmp_path / "it.json").read_text()
    fields = set(re.findall(r"^  (\w+):", SCHEMA.read_text(), re.MULTILINE))
    assert fields == set(re.findall(r'^ *"(\w+)":', text, re.MULTILINE))

    root = json.loads(text)
    assert root["model"] == {"program": [3], "weights": [{"name": "a.ptd", "sha256": [4]}]}
    (sample,) = root["methods"][0]["samples"]
    assert sample["wish"] == dict(full=True, rtol=0, atol=2, outliers=0.125, checks=["sqnr:30"])  # noqa: C408
    (output,) = sample["expectation"]["outputs"]
    assert (output["rtol"], output["atol"], output["check"]) == (0.25, 0.5, "Full")
    assert sample["arguments"][0]["items"][0]["tensor"]["quantization"] == {
        "scales": [0.5, 0.25],
        "zero_points": [1, 2],
        "float_zero_points": True,
        "axis": 0,
    }
