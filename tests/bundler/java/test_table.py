"""The Android library's kernels give the verdicts of the table that `verify` agrees with."""

import pytest
import torch

import bundler
from tests.support.android.app import COMPILERS
from tests.support.models import Identity
from tests.support.programs import program
from tests.support.self_tests import cases, with_self_test

pytestmark = pytest.mark.tools
PER_PROGRAM = 40  # as each load of a Module goes through all its methods


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Programs with a method for each output in the table, and the status that each should get."""
    rows = [
        (f"{name} {number}", now, passes, case.expectation)
        for name, case in cases().items()
        for number, (now, passes) in enumerate(case.later)
    ]
    folder = tmp_path_factory.mktemp("table")
    for start in range(0, len(rows), PER_PROGRAM):
        own = {f"case{at}": row for at, row in enumerate(rows[start : start + PER_PROGRAM])}
        outputs = {method: row[1] for method, row in own.items()}
        bare = program({"forward": (Identity(), (torch.zeros(1),))}, constant_methods=outputs)
        samples = {method: [bundler.Sample((), name=row[0])] for method, row in own.items()}
        bundled = with_self_test(bare, samples, [row[3] for row in own.values()])
        bundler.save(bundled, folder / f"{start}.pte")
    return folder, {name: "ok" if passes else "wrong output" for name, _, passes, _ in rows}


@pytest.mark.parametrize("abi", COMPILERS)
def test_every_case_gets_its_verdict(abi, table, app, tmp_path):
    folder, expected = table
    report = app.instrument(tmp_path, folder.iterdir(), abi, loads=0)
    checks = [check for model in report.outcomes for check in report.result(model)["self_test"]]
    assert {check["sample"]: check["status"] for check in checks} == expected
