"""No command takes a program whose .ptd file has changed for a sound one."""

import shutil
from pathlib import Path

import pytest

import bundler
import mobile_runtime
from tests.support.commands import run
from tests.support.paths import FIXTURES

BRIEFLY = {"processes": 1, "runs": 2, "warmup": 0}
UNREAD_ROW = bytes.fromhex("0000f642") * 4  # of the embedding, so that the answers stay the same


@pytest.fixture(autouse=True)
def programs(inside):
    for folder in ("sound", "changed"):
        shutil.copytree(FIXTURES.parent / "2-digest", folder)
    weights = Path("changed/split.ptd")
    weights.write_bytes(weights.read_bytes().replace(UNREAD_ROW, bytes(16)))


def kinds(result):
    return [reason.kind for reason in result.verdict.failures]


@pytest.mark.parametrize("order", [1, -1], ids=["new", "old"])
def test_compare_fails_on_either_side(order):
    models = ["sound/split.pte", "changed/split.pte"][::order]
    assert kinds(mobile_runtime.compare(*models, strict=True, timed=False)) == ["changed-weights"]


@pytest.mark.slow
def test_compare_without_a_verdict_says_so_and_it_can_be_allowed():
    models = "sound/split.pte", "changed/split.pte"
    assert "are not those" in " ".join(mobile_runtime.compare(*models, timed=False).notes)
    assert mobile_runtime.compare(*models, strict=True, timed=False, allow="changed-weights").ok


@pytest.mark.slow
def test_bench_fails_and_so_does_its_saved_result():
    brief = [word for key, value in BRIEFLY.items() for word in (f"--{key}", value)]
    run("bench", "sound/split.pte", *brief, "-o", "old.json")
    said = run("bench", "changed/split.pte", *brief, "-o", "new.json", status=1).output
    assert "are not those" in said
    run("bench", "new.json", status=1)
    run("bench", "new.json", "--allow", "changed-weights")
    assert kinds(mobile_runtime.compare("old.json", "new.json", strict=True)) == ["changed-weights"]
    assert mobile_runtime.benchmark("changed/split.pte", allow="changed-weights", **BRIEFLY).ok


def test_load_refuses_unless_allowed():
    with pytest.raises(bundler.Error, match=r'are not those.*allow="changed-weights"'):
        mobile_runtime.load("changed/split.pte")
    (ids,) = mobile_runtime.load("changed/split.pte", allow="changed-weights").inputs()
    assert ids.tolist() == [[1, 2]]
