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
from mobile_runtime.wire.results import Batch, ModelFailure, SampleCount, Unpaired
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

GOOD, UNCHECKED = verification(check("ok")), [check("ok"), check("unchecked", 1)]
PARTIAL = verification(*UNCHECKED, allow=["partly-checked"])
WRONG = verification(check("ok"), check("wrong output", 1), model="wrong.ptl")
DAMAGED = ModelFailure(model="damaged.ptl", message="It is damaged.", kind="unreadable")
ADDED = [Unpaired(device="local", method="f", sample=1, index=1, side="new", reason="alone")]
UNMATCHED = [reason("no-match", "file")]
AT_THE_LIMIT = "20%"  # which the made-up times neither keep nor clearly exceed


def batch(*models, failures=()):
    return Batch.of(list(models), list(failures))


FAILED = {
    "wrong answer": WRONG,
    "unchecked": verification(*UNCHECKED),
    "verify lost a device": verification(check("ok"), failures=UNPLUGGED),
    "bench lost a device": benchmark(OLD, failures=UNPLUGGED),
    "compare lost a device": comparison(failures=UNPLUGGED),
    "an app's self-test": benchmark(self_test=[check("wrong output")]),
    "an app's unchecked sample": benchmark(OLD, self_test=[check("unchecked")]),
    "too slow": comparison("2%"),
    "over a limit": comparison(p90="2%"),
    "in doubt": comparison(AT_THE_LIMIT),
    "unpaired": comparison("30%", unpaired=ADDED),
    "fast enough, with other answers": comparison("30%", answers="differ"),
    "for a reason that no row gives": comparison("30%", changes=[reason("method-removed")]),
    "one of several wrong": batch(GOOD, WRONG),
    "one of several unreadable": batch(GOOD, failures=[DAMAGED]),
    "none readable": batch(failures=[DAMAGED]),
    "over budget": report([sized("1 MB", "a.ptl"), sized("1 KB")]),
    "a budget has a gap": report([sized("102%")]),
    "a budget matches nothing": report([sized("1 MB")], reasons=UNMATCHED),
    "size of an unreadable model": report([sized("1 MB")], [DAMAGED]),
    "gate, whose inner result passes": gate(gated(reason("new-operator"), verification=GOOD)),
    "gate, with no results": gate(gated(), gated(reason("unreadable", "file"), model="b.ptl")),
}
PARTLY = {
    "unchecked": PARTIAL,
    "a lost device": verification(check("ok"), failures=UNPLUGGED, allow=["device-failed"]),
    "in an app": benchmark(OLD, self_test=[check("unchecked")], allow=["partly-checked"]),
    "in doubt": comparison(AT_THE_LIMIT, allow=["inconclusive"]),
    "unpaired": comparison("30%", unpaired=ADDED, allow=["not-compared"]),
    "one of several": batch(GOOD, replace(PARTIAL, model="b.ptl")),
    "a budget matches nothing": report([sized("1 MB")], reasons=UNMATCHED, allowed=["no-match"]),
    "a budget has a gap": report([sized("102%", allow=["partly-checked"])]),
    "gate allows a gap": gate(gated(reason("inconclusive", "speed", allowed=True))),
}
OK = {
    "verify": GOOD,
    "several": batch(GOOD, replace(GOOD, model="b.ptl")),
    "compare": comparison("30%"),
    "size": report([sized("1 MB")]),
    "gate": gate(gated(comparison=comparison("30%"), size=sized())),
}
CASES = [
    pytest.param(result, word, id=name)
    for word, results in {"FAILED": FAILED, "PARTLY CHECKED": PARTLY, "OK": OK}.items()
    for name, result in results.items()
]


@pytest.mark.parametrize(("result", "word"), CASES)
def test_every_format_gives_the_same_verdict(result, word):
    assert bool(result.verdict.exit_status) == (not result.ok) == (word == "FAILED")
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
    result = batch(PARTIAL, WRONG, failures=[DAMAGED])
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
    text = render(comparison(p90=["2%", "9 s"]), "table")
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "forward[0] max-p90 2% fail p90 is 1.200 times as long as the old model's" in lines
    assert lines[-1].endswith(", 0 of 1 pass max-p90 2%, 1 of 1 pass max-p90 9 s")
    assert lines[-2] == "If that is intended, pass --allow slower."


def test_answers_that_differ_are_a_warning_in_a_report_without_a_verdict():
    log = render(comparison(answers="differ"), "github-annotations")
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
    counted = replace(comparison(), measure="instructions", results=[row])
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
