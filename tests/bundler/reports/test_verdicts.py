"""Every format gives the verdict of the exit status, and is green only if all was checked."""

import csv
import io
import json
import re

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from msgspec.structs import replace

from bundler.reports.formats import render
from bundler.size.checking import report
from mobile_runtime.wire.results import Batch, Finding, ModelFailure, SampleCount, Unpaired
from tests.support.reports import (
    OLD,
    UNPLUGGED,
    benchmark,
    check,
    comparison,
    gate,
    gated,
    reason,
    sized,
    verification,
    workflow_commands,
)

GOOD, PARTIAL = verification(check("ok")), verification(check("ok"), check("unchecked", 1))
WRONG = verification(check("ok"), check("wrong output", 1), model="wrong.ptl")
DAMAGED = ModelFailure(model="damaged.ptl", message="It is damaged.")
REMOVED = [Unpaired(device="local", method="f", sample=1, index=1, side="old", reason="gone")]


def finding(outcome, gate="max-slowdown", limit="30%"):
    return Finding(gate=gate, limit=limit, outcome=outcome, reason="for a reason")


def batch(*models, failures=(), ok):
    return Batch(ok=ok, models=list(models), failures=list(failures))


FAILED = {
    "wrong answer": WRONG,
    "strict and unchecked": replace(PARTIAL, strict=True, ok=False),
    "verify lost a device": replace(GOOD, ok=False, complete=False, failures=UNPLUGGED),
    "bench lost a device": benchmark(OLD, failures=UNPLUGGED),
    "compare lost a device": comparison(ok=False, failures=UNPLUGGED),
    "an app's self-test": benchmark(self_test=[check("wrong output")]),
    "too slow": comparison(finding("fail", limit="2%"), max_slowdown=0.02, ok=False),
    "over a limit": comparison(finding("fail", "max-p90"), limits=["max-p90 30%"], ok=False),
    "strict and in doubt": comparison(finding("inconclusive"), strict=True, ok=False),
    "strict and unpaired": comparison(unpaired=REMOVED, strict=True, ok=False),
    "for no reason that a row gives": comparison(ok=False),
    "one of several wrong": batch(GOOD, WRONG, ok=False),
    "one of several unreadable": batch(GOOD, failures=[DAMAGED], ok=False),
    "none readable": batch(failures=[DAMAGED], ok=False),
    "over budget": report([sized("1 MB", "a.ptl"), sized("1 KB")]),
    "size of an unreadable model": replace(report([sized("1 MB")]), ok=False, failures=[DAMAGED]),
    "gate, whose inner result passes": gate(gated(reason("new-operator"), verification=GOOD)),
    "gate, with no results": gate(gated(), gated(reason("unreadable", "file"), model="b.ptl")),
}
PARTLY = {
    "unchecked": PARTIAL,
    "an app's unchecked sample": benchmark(OLD, self_test=[check("unchecked")]),
    "in doubt": comparison(finding("inconclusive"), max_slowdown=0.3),
    "unpaired": comparison(finding("pass"), max_slowdown=0.3, unpaired=REMOVED),
    "one of several": batch(GOOD, replace(PARTIAL, model="b.ptl"), ok=True),
    "a budget matches nothing": replace(report([sized("1 MB")]), warnings=["It was not checked."]),
    "a budget has a gap": report([replace(sized("1 MB"), gaps=["It does not see delegates."])]),
    "gate allows a gap": gate(gated(reason("inconclusive", "speed", allowed=True))),
}
OK = {
    "verify": GOOD,
    "several": batch(GOOD, replace(GOOD, model="b.ptl"), ok=True),
    "compare": comparison(finding("pass"), max_slowdown=0.3),
    "size": report([sized("1 MB")]),
    "gate, whose inner result fails": gate(gated(comparison=comparison(ok=False), size=sized())),
}
CASES = [
    pytest.param(result, word, id=name)
    for word, results in {"FAILED": FAILED, "PARTLY CHECKED": PARTLY, "OK": OK}.items()
    for name, result in results.items()
]


@pytest.mark.parametrize(("result", "word"), CASES)
def test_every_format_gives_the_same_verdict(result, word):
    assert render(result, "table").splitlines()[-1].startswith(f"{word}: ")
    icon = {"FAILED": "❌", "PARTLY CHECKED": "⚠️", "OK": "✅"}[word]
    assert render(result, "markdown").startswith(f"### {icon} {word}: ")
    assert re.search("<h1>([A-Z ]+):", render(result, "html"))[1] == word

    xml = JUnitXml.fromstring(render(result, "junit").encode())
    found = {type(entry) for suite in xml for case in suite for entry in case.result}
    assert bool(found & {Failure, Error}) == bool(xml.failures + xml.errors) == (word == "FAILED")
    assert word == "FAILED" or (Skipped in found) == (word == "PARTLY CHECKED")

    levels = {level for level, _, _ in workflow_commands(render(result, "github-annotations"))}
    assert ("error" in levels) == (word == "FAILED")
    assert bool(levels) == (word != "OK")

    results = {row["result"] for row in csv.DictReader(io.StringIO(render(result, "csv")))}
    assert word.lower() in results
    assert word == "FAILED" or "failed" not in results


@pytest.mark.parametrize("result", [benchmark(OLD), comparison(), report([sized()])])
def test_what_no_limit_holds_is_not_called_ok(result):
    for kind in ("table", "markdown", "html", "csv"):
        assert not re.search(r"\bOK\b|✅|\"ok\"$", render(result, kind), re.MULTILINE)


def test_junit_has_a_suite_for_each_model_and_counts_what_it_holds():
    result = batch(PARTIAL, WRONG, failures=[DAMAGED], ok=False)
    xml = JUnitXml.fromstring(render(result, "junit").encode())
    assert [(s.name, s.tests, s.failures, s.errors, s.skipped) for s in xml] == [
        ("damaged.ptl", 1, 0, 1, 0),
        ("wrong.ptl", 2, 1, 0, 0),
        ("m.ptl", 2, 0, 0, 1),
    ]
    assert [case.name for case in list(xml)[1]] == ["forward[0]", "forward[1]"]


def test_a_gates_tests_keep_their_names_whatever_fails():
    def names(*reasons):
        model = gated(*reasons, verification=GOOD, size=sized(), comparison=comparison())
        (suite,) = JUnitXml.fromstring(render(gate(model), "junit").encode())
        return sorted(case.name for case in suite)

    assert names() == ["answers", "file", "size", "speed"]
    assert names(reason("wrong-answers"), reason("sample-removed")) == names()


def test_limits_have_a_table_and_a_part_of_the_verdict():
    findings = finding("fail", "max-p90", "10%"), finding("pass", "max-memory", "9 MB")
    result = comparison(*findings, limits=["max-p90 10%", "max-memory 9 MB"], ok=False)
    lines = [" ".join(line.split()) for line in render(result, "table").splitlines()]
    assert "forward[0] max-p90 10% fail for a reason" in lines
    assert lines[-1] == "FAILED: 0 of 1 keep max-p90 10%, 1 of 1 keep max-memory 9 MB"


def test_answers_that_differ_are_a_warning_where_no_check_holds_them():
    log = render(
        comparison(finding("pass"), max_slowdown=0.3, answers="differ"), "github-annotations"
    )
    assert [(level, text) for level, _, text in workflow_commands(log)] == [
        ("warning", "answers of forward[0]: differ")
    ]


def test_a_gates_page_has_everything_and_its_terminal_what_failed():
    parts = {"verification": GOOD, "size": sized("1 MB"), "comparison": comparison()}
    result = gate(gated(reason("slower", "speed"), **parts))
    page, text = render(result, "html"), render(result, "table")
    assert re.findall("<h2>(Answers|Size|Speed)</h2>", page) == ["Answers", "Size", "Speed"]
    assert (page.count('class="map"'), page.count("<svg")) == (1, 2)
    assert "interval" in text
    assert "Budgets" not in text
    names = [entry["name"] for entry in json.loads(render(result, "github-action-benchmark"))]
    assert {"m.ptl: total", "m.ptl: forward[0] on local, 1 thread"} <= set(names)


def test_a_gate_shows_the_times_of_a_model_that_it_did_not_compare():
    model = gated(reason("over-limit", "speed"), state="new", benchmark=benchmark(OLD))
    for kind in ("table", "markdown", "html", "csv"):
        assert "1.00 ms" in render(gate(model), kind)


def test_counts_of_instructions_are_never_shown_as_times():
    place = {"device": "local", "method": "forward", "sample": 0, "index": 0, "threads": 1}
    facts = {"engine": "lite", "inputs": None, "counter": "callgrind", "processes": []}
    old, new = (SampleCount(**place, **facts, instructions=n) for n in (1_000_000, 1_200_000))
    row = replace(comparison().results[0], old=None, new=None, old_count=old, new_count=new)
    counted = comparison(measure="instructions", results=[row])
    for result in (counted, gate(gated(reason("slower", "speed"), comparison=counted))):
        for kind in ("table", "markdown", "html", "github-action-benchmark"):
            text = render(result, kind)
            assert re.search("1,?200,?000", text)
            assert not re.search(r"\d (µs|ms)|as slow", text)
    assert '"new_instructions"' in render(counted, "csv")


def test_a_change_that_the_gate_allows_is_named_beside_the_ok():
    text = render(gate(gated(reason("new-operator", "file", "It needs tanh.", True))), "table")
    assert text.splitlines()[-2:] == [
        "Warning: m.ptl: new-operator (allowed): It needs tanh.",
        "OK: 1 ok of 1 model, 1 exception allowed",
    ]
