"""What users stored with a release opens whole. Never regenerate these files."""

import json
import struct

import pytest
import torch

import bundler
import mobile_runtime
from mobile_runtime.formats.table import bundle_of
from tests.support.commands import run
from tests.support.models import Identity, script
from tests.support.paths import FIXTURES
from tests.support.primitives import CASES
from tests.support.programs import decoded, stock

FROM_THE_SPEC = ({"a": [(1, 0.5)]}, None, False, "text")


@pytest.mark.parametrize("name", ["lite.ptl", "torchscript.pt", "flatbuffer.ptl"])
def test_bundles_of_format_1(name):
    expected = {name: values for name, (_, values) in CASES.items()}
    expected |= {"quantized": [[3, 5], [14, 18]], "stepped": [list(range(0, 200, 2))] * 2}
    *samples, custom = bundle_of(FIXTURES / name).method("forward").samples
    assert (len(samples), custom.name, samples[-1].note) == (30, "custom", "a note")
    for sample in samples:
        assert sample.tensors()[0].regenerate().array.tolist() == expected[sample.name]
    assert mobile_runtime.load(FIXTURES / name).inputs("nested") == (
        {"猫": [(1, 0.5)]},
        None,
        True,
        "é",
    )
    assert mobile_runtime.verify(FIXTURES / name).complete


def test_a_companion_of_format_1():
    assert mobile_runtime.load(FIXTURES / "companion.ptl").inputs("nested") == FROM_THE_SPEC
    assert mobile_runtime.verify(FIXTURES / "lite.ptl", samples=FIXTURES / "companion.ptl").complete


def test_a_spec_of_version_1(ptl):
    run("add", FIXTURES / "lite.ptl", "--replace", "--spec", FIXTURES / "samples.toml", "-o", ptl)
    loaded = mobile_runtime.load(ptl)
    assert loaded.inputs("forward", "ones")[0].tolist() == [[1, 1], [1, 1]]
    assert loaded.inputs("nested") == FROM_THE_SPEC


def test_a_result_of_version_1():
    (row,) = mobile_runtime.compare(
        FIXTURES / "benchmark.json", FIXTURES / "benchmark.json"
    ).results
    assert (row.sample, row.ratio, len(row.old.times_us)) == ("stepped", 1, 6)


@pytest.mark.parametrize("name", ["exported.ptl", "exported.ff", "exported.pte"])
def test_exports_of_format_1(name):
    method = bundle_of(FIXTURES / name).method("forward")
    assert [(spec.path, spec.dtype, spec.shape) for spec in method.input_specs] == [
        ("x", "float32", (-1, 4))
    ]
    (output,) = method.samples[2].expectation.outputs
    assert struct.unpack("<2f", output.data) == (19, 7)
    assert mobile_runtime.load(FIXTURES / name).inputs("forward", "known")[0].tolist() == [
        [1, 0, 0, 2]
    ]
    assert mobile_runtime.verify(FIXTURES / name).complete


def test_programs_of_format_1():
    values = [
        tensor.tolist() for tensor in mobile_runtime.load(FIXTURES / "primitives.pte").inputs()
    ]
    assert values == [expected for _, expected in list(CASES.values())[:28]]
    assert mobile_runtime.verify(
        FIXTURES / "exported.pte", samples=FIXTURES / "companion.pte"
    ).complete
    bare = bundler.strip(FIXTURES / "exported.pte").buffer
    assert stock(bare, "forward", torch.tensor([[1.0, 0, 0, 2]]))[0].tolist() == [[19, 7]]


def test_the_inputs_of_a_spec_of_version_1(ptl):
    bundler.save(script(Identity()), ptl)
    run("add", ptl, "--spec", FIXTURES / "inputs.toml", "-o", ptl)
    typed, noise, filled = (mobile_runtime.load(ptl).inputs("forward", i)[0] for i in range(3))
    assert (typed.dtype, typed.tolist()) == (torch.int16, [[1, 2, 3, 4]])
    assert noise.tolist() == [[5, 5, 5], [7, 8, 8]]
    assert (filled.stride(), filled.unique().tolist()) == ((4, 1, 4, 2), [1.5])


def test_budgets_and_a_baseline_of_version_1():
    report = json.loads(run("size", "--config", FIXTURES / "budgets.toml", "--json").stdout)
    assert [model["difference"]["changes"] for model in report["models"]] == [[], []]
    assert [check["limit_bytes"] for check in report["models"][0]["budgets"]] == [20_000, 0, 56]


def test_an_optimizers_state_of_version_1():
    optimizer = torch.optim.Adam(torch.nn.Linear(1, 1).parameters(), lr=0.25)
    bundler.load_optimizer(optimizer, FIXTURES / "optimizer.pt")
    assert [state["exp_avg"].item() for state in optimizer.state.values()] == pytest.approx(
        [0.1] * 2
    )


def test_inspect_names_the_kernels_that_a_program_of_format_1_really_calls():
    path = FIXTURES / "primitives.pte"
    (method,) = json.loads(run("inspect", path, "--json").stdout)["methods"]
    named = {name for x in method["samples"][0]["arguments"] for name in x["operators"]}
    plans = decoded(path.read_bytes()).program.execution_plan
    (plan,) = (x for x in plans if x.name == "get_bundled_input_for_forward_0")
    assert named == {f"{x.name}.{x.overload}" for x in plan.operators}
