"""A gate times a model only when that is asked for, and never skips a limit silently."""

import pytest

import inflaters
from bundler.gate import steps
from mobile_runtime.api import compare
from tests.support.commands import run
from tests.support.gates import SAMPLES, ClampedScorer, Scorer, configure, gate, save, stopped
from tests.support.hosts import linux_only

MODEL = "models/a.ptl"
UNASKED = {"processes": None, "runs": None, "warmup": None}
MORE = {**SAMPLES, "zeros": inflaters.zeros(1, 64)}


def is_timed(row):
    return all(result["ratio"] for result in row["comparison"]["results"])


def test_without_a_limit_answers_are_compared_and_nothing_is_timed(put):
    put("released/a.ptl")
    put(MODEL, seed=1)
    configure(against="released", **UNASKED)
    rows = gate(status=1)
    assert stopped(rows) == {MODEL: {"changed-answers"}}
    assert [x["verdict"] for x in rows[MODEL]["comparison"]["results"]] == ["not timed"] * 2
    assert rows[MODEL]["benchmark"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "flags"),
    [({}, ["--time"]), ({"runs": 2}, []), ({"max_slowdown": "9000%"}, [])],
    ids=["flag", "key", "limit"],
)
def test_a_flag_a_key_or_a_limit_asks_for_times(keys, flags, put, monkeypatch):
    monkeypatch.setattr(compare, "_PROCESSES", 2)
    monkeypatch.setattr(compare, "_SECONDS", 0.01)
    put("released/a.ptl")
    save(MODEL, ClampedScorer())
    configure(against="released", allow=["new-operator", "inconclusive"], **UNASKED | keys)
    assert is_timed(gate(*flags, status=0)[MODEL])


@pytest.mark.slow
def test_a_model_with_only_other_samples_is_not_timed_and_the_report_says_so(put):
    put("released/a.ptl")
    save(MODEL, Scorer(), MORE)
    configure(against="released", max_slowdown="0%", max_p90="0%")
    row = gate(status=0)[MODEL]
    assert [x["answers"]["status"] for x in row["comparison"]["results"]] == ["same"] * 2
    assert not is_timed(row)
    assert "Only its samples changed, so it was not timed against its baseline." in row["notes"]


@pytest.mark.slow
def test_a_slower_model_with_other_samples_too_is_timed(put):
    put("released/a.ptl")
    save(MODEL, Scorer(rounds=3000), MORE)  # which differs in one attribute
    configure(against="released", max_slowdown="10%", processes=6)
    assert stopped(gate(status=1)) == {MODEL: {"slower"}}


@pytest.mark.slow
@pytest.mark.parametrize("samples", [MORE, {}], ids=["added", "stripped"])
def test_a_bound_is_checked_when_only_the_samples_changed(samples, put):
    put("released/a.ptl")
    save(MODEL, Scorer(), samples)
    configure(against="released", max_p90="0.001 us", allow=["no-samples", "sample-removed"])
    assert stopped(gate(status=1)) == {MODEL: {"over-limit"}}


@pytest.mark.slow
def test_a_bound_is_checked_on_a_sample_that_only_the_companion_gained(put):
    for folder, samples in (("released", SAMPLES), ("models", MORE)):
        put(f"{folder}/a.ptl", bare=True)
        source = save("source.ptl", Scorer(), samples)
        run("add", f"{folder}/a.ptl", "--from", source, "--companion", "-o", f"{folder}/a.s.ptl")
    configure(against="released", samples="{folder}/{stem}.s.ptl", max_p90="0.001 us")
    assert stopped(gate(status=1)) == {MODEL: {"over-limit"}}


@pytest.mark.slow
@linux_only("it alone tells peak memory")
@pytest.mark.parametrize("key", ["max_memory", "max_load_time"])
def test_limits_that_samples_count_towards_are_checked_when_only_those_changed(key, put):
    put("released/a.ptl")
    save(MODEL, Scorer(), MORE)
    configure(against="released", allow=["inconclusive", "not-compared"], **{key: "9000%"})
    row = gate(status=0)[MODEL]
    gates = {x["gate"] for result in row["comparison"]["results"] for x in result["findings"]}
    assert key.replace("_", "-") in gates


def test_the_interface_is_compared_once(put, monkeypatch):
    put("released/a.ptl")
    put(MODEL, seed=1)
    configure(against="released", **UNASKED)
    calls, original = [], steps.interface_reasons
    for owner in (steps, compare):
        monkeypatch.setattr(owner, "interface_reasons", lambda *x: calls.append(x) or original(*x))
    gate(status=1)
    assert len(calls) == 1
