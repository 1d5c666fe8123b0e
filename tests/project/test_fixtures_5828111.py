"""What the release 5828111 wrote opens whole. Never regenerate these files."""

import json

import pytest
import torch
from torch.jit.mobile import _load_for_lite_interpreter

import mobile_runtime
from tests.support.commands import run
from tests.support.paths import FIXTURES
from tests.support.programs import stock

RELEASE = FIXTURES.with_name("5828111")
SCRIPTS = ["self_test.pt", "self_test.ptl", "self_test.ff"]


@pytest.mark.parametrize("name", [*SCRIPTS, "self_test.pte"])
def test_a_self_testing_file_verifies(name):
    result = mobile_runtime.verify(RELEASE / name)
    assert [(row.sample, row.status) for row in result.results] == [("noise", "ok"), ("ones", "ok")]
    assert result.ok
    assert json.loads(run("inspect", RELEASE / name, "--json").stdout)["self_test"]


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_passes_its_self_test_on_the_stock_runtime(name):
    path = str(RELEASE / name)
    if name.endswith(".pt"):
        scores = torch.jit.load(path).run_bundled_self_test()
    else:
        scores = _load_for_lite_interpreter(path).run_method("run_bundled_self_test")
    assert {name: score <= 1 for name, score in scores.items()} == {
        "forward['noise']": True,
        "forward['ones']": True,
    }


def test_a_program_passes_its_self_test_on_the_stock_runtime():
    program = (RELEASE / "self_test.pte").read_bytes()
    (output,) = stock(program, "forward", *stock(program, "get_bundled_input_for_forward_0"))
    check = "check_bundled_output_for_forward_0"
    assert stock(program, check, output)[0] <= 1 < stock(program, check, output + 1)[0]


def test_a_gate_and_its_budgets():
    report = json.loads(run("gate", "--config", RELEASE / "gates.toml", "--json").stdout)
    assert [model["ok"] for model in report["models"]] == [True] * 3


def test_a_baseline():
    flags = "--against", RELEASE / "sizes.json", "--max-growth", "0", "--json"
    sizes = run("size", RELEASE / "self_test.pte", RELEASE / "self_test.ptl", *flags)
    assert [x["difference"]["changes"] for x in json.loads(sizes.stdout)["models"]] == [[], []]
