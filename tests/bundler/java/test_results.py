"""No report of an app's result lets a failed self-test look fine."""

from pathlib import Path

import pytest

from bundler.cli.destination import FORMATS
from mobile_runtime.wire import Benchmark, Machine, SampleCheck
from tests.support.commands import run
from tests.support.timings import timing

pytestmark = pytest.mark.usefixtures("inside")
SHOWING_CHECKS = [kind for kind in FORMATS if kind != "github-action-benchmark"]
TIMES = [[100.0, 101.0, 99.0, 100.5, 99.5, 100.2]] * 3


def saved(name, **statuses):
    """Write what the Java library would, for one sample of each method."""
    rows = {method: timing(TIMES, method) for method in statuses}
    checks = [
        SampleCheck(device=row.device, method=row.method, sample=row.sample, index=0, status=status)
        for row, status in zip(rows.values(), statuses.values(), strict=True)
    ]
    unknown = dict.fromkeys(("product", "governor", "temperature_c", "battery_percent"))
    machine = Machine(device=checks[0].device, cpu="arm64", runtime="executorch", **unknown)
    timed = [rows[check.method] for check in checks if check.ok]
    result = Benchmark(
        model="a.pte", machines=[machine], failures=[], notes=[], results=timed, self_test=checks
    )
    Path(name).write_text(result.to_json())
    return name


@pytest.mark.parametrize("kind", SHOWING_CHECKS)
@pytest.mark.parametrize("others", [{}, {"encode": "ok"}])
def test_a_wrong_answer_fails_bench_and_either_side_of_compare(kind, others):
    good = saved("good.json", forward="ok", **others)
    bad = saved("bad.json", forward="wrong output", **others)
    for words in (["bench", bad], ["compare", good, bad], ["compare", bad, good]):
        shown = run(*words, "--format", kind, status=1).stdout
        assert "wrong output" in shown
        assert "one side only" not in shown


def test_an_error_fails_too_unless_another_method_is_chosen():
    good = saved("good.json", forward="ok", encode="ok")
    bad = saved("bad.json", forward="error", encode="ok")
    assert "FAILED" in run("compare", good, bad, status=1).stdout
    only = "compare", good, bad, "--method", "encode"
    assert "OK" not in run(*only).stdout  # without a limit, it is a report
    assert "OK: 1 of 1 pass" in run(*only, "--strict").stdout


def test_an_unchecked_sample_is_no_pass():
    good, unsure = saved("good.json", forward="ok"), saved("unsure.json", forward="unchecked")
    run("bench", unsure, status=1)
    allow = "--allow", "partly-checked"
    assert "PARTLY CHECKED" in run("bench", unsure, *allow).stdout
    assert "PARTLY CHECKED" in run("compare", good, unsure, "--strict", *allow).stdout
    run("compare", good, unsure, "--strict", status=1)
    run("compare", good, saved("same.json", forward="ok"), "--strict")
