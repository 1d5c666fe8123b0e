"""What users stored with a release opens whole. Never regenerate these files."""

from pathlib import Path

import pytest

import mobile_runtime
from mobile_runtime.bundles import find_bundle
from tests.support import command
from tests.test_primitives import CASES

FIRST = Path(__file__).parent / "fixtures/1"
FROM_THE_SPEC = ({"a": [(1, 0.5)]}, None, False, "text")


@pytest.mark.parametrize("name", ["lite.ptl", "torchscript.pt", "flatbuffer.ptl"])
def test_bundles_of_format_1(name):
    expected = {name: values for name, (_, values) in CASES.items()}
    expected |= {"quantized": [[3, 5], [14, 18]], "stepped": [list(range(0, 200, 2))] * 2}
    *samples, custom = find_bundle(FIRST / name).method("forward").samples
    assert (len(samples), custom.name, samples[-1].note) == (30, "custom", "a note")
    for sample in samples:
        assert sample.tensors()[0].regenerate().array.tolist() == expected[sample.name]
    assert mobile_runtime.load(FIRST / name).inputs("nested") == (
        {"猫": [(1, 0.5)]},
        None,
        True,
        "é",
    )
    assert mobile_runtime.verify(FIRST / name).complete


def test_a_companion_of_format_1():
    assert mobile_runtime.load(FIRST / "companion.ptl").inputs("nested") == FROM_THE_SPEC
    assert mobile_runtime.verify(FIRST / "lite.ptl", samples=FIRST / "companion.ptl").complete


def test_a_spec_of_version_1(ptl):
    command("add", FIRST / "lite.ptl", "--replace", "--spec", FIRST / "samples.toml", "-o", ptl)
    loaded = mobile_runtime.load(ptl)
    assert loaded.inputs("forward", "ones")[0].tolist() == [[1, 1], [1, 1]]
    assert loaded.inputs("nested") == FROM_THE_SPEC


def test_a_result_of_version_1():
    (row,) = mobile_runtime.compare(FIRST / "benchmark.json", FIRST / "benchmark.json").results
    assert (row.sample, row.ratio, len(row.old.times_us)) == ("stepped", 1, 6)
