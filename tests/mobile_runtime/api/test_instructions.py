"""Counting instructions in place of timing."""

import io
import json
import shutil

import pytest
import torch

import bundler
import inflaters
import mobile_runtime
from bundler.cli.destination import FORMATS
from bundler.reports import formats
from mobile_runtime.host import counters
from mobile_runtime.host.devices.local import Local
from mobile_runtime.host.jobs import Job, open_subject
from mobile_runtime.host.replies import checked_reply
from mobile_runtime.wire import protocol
from mobile_runtime.wire.protocol import PerfEvent
from mobile_runtime.wire.results import SampleCount
from tests.support.commands import run
from tests.support.hosts import linux_only
from tests.support.models import defined, script
from tests.support.programs import program
from tests.support.timings import judged_row

pytestmark = pytest.mark.usefixtures("inside")
# Counters that every Linux has, and none has. Few virtual machines count instructions.
TASK_CLOCK, NO_SUCH_EVENT = PerfEvent(kind=1, config=1), PerfEvent(kind=1, config=999)
UNFORKED = Local.prepare  # a fork of the tests' server would run outside Valgrind
SINES = "def forward(self, x):\n  for _ in range({}):\n    x = x.sin()\n  return x\n"


def sines(name, repeats):
    bundler.save(bundler.bundle(defined(SINES.format(repeats)), [(inflaters.randn(9999),)]), name)
    return name


def counts(processes):
    facts = {"device": "local", "method": "forward", "sample": 0, "index": 0, "threads": 1}
    mean = sum(map(sum, processes)) // sum(map(len, processes))
    return SampleCount(
        **facts,
        engine="lite",
        inputs="",
        counter="hardware",
        instructions=mean,
        processes=processes,
    )


@pytest.mark.parametrize(
    ("new", "verdict", "too_slow"),
    [
        ([[10_000, 10_000]], "no clear change", False),
        ([[10_005, 10_005]], "no clear change", False),
        ([[10_030, 10_030]], "slower", False),
        ([[10_100, 10_100]], "slower", True),
        ([[9_900, 9_900]], "faster", False),
        ([[9_000, 12_000]], "no clear change", False),  # its work varies
        ([[10_000, 10_400]] * 12, "slower", True),
        ([[9_990, 9_990]] + [[10_200, 10_200]] * 11, "slower", True),  # one unlucky heap
    ],
)
def test_verdicts_on_counts_with_a_limit_of_half_a_percent(new, verdict, too_slow):
    row = judged_row(counts([[10_000, 10_000]] * len(new)), counts(new), "0.5%")
    assert (row.verdict, row.too_slow) == (verdict, too_slow)
    assert row.ratio_low < row.ratio < row.ratio_high


def test_what_cannot_be_counted_is_refused_with_its_cause():
    model, counting = sines("model.ptl", 1), ("--measure", "instructions")
    for flags in (["--threads", "2"], ["--seconds", "9"], ["--profile"], ["--max-p90", "5%"]):
        said = run("compare", model, model, *counting, *flags, status=2).output
        assert f"{flags[0]} is for timing" in said
    with pytest.raises(bundler.Error, match='"time" or "instructions"'):
        mobile_runtime.compare(model, model, measure="cycles")


@linux_only("other systems have no counter to look for")
def test_without_any_counter_the_error_names_valgrind(monkeypatch):
    model, counting = sines("model.ptl", 1), ("--measure", "instructions")
    monkeypatch.setattr(counters, "INSTRUCTIONS", NO_SUCH_EVENT)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "apt-get install valgrind" in run("compare", model, model, *counting, status=2).output


@pytest.mark.parametrize("counts", [[0], [1000, 1000]])
def test_a_count_of_zero_or_of_other_runs_is_refused(counts):
    timing = protocol.Timing(1, 0, 1, 0, None, 0, False, TASK_CLOCK)
    measured = protocol.Measurement("lite", 1, [1], 1, [], counts, None, [])
    events = [protocol.Started("torch", ""), protocol.Timed(0, [measured])]
    with open_subject(sines("model.ptl", 1), None) as subject:
        job = Job((subject,), timing=timing).running([("forward", 0)])
        with pytest.raises(bundler.Error, match="counts that were not asked for"):
            checked_reply(job.request({"model.ptl": "model.ptl"}), events, io.BytesIO(), subject)


@pytest.fixture(params=["local", "native"])
def device(request):
    native = request.param == "native"
    return {
        "device": request.param,
        "runner": request.getfixturevalue("runner") if native else None,
    }


@pytest.mark.tools
def test_a_kernels_counter_is_preferred_and_no_report_calls_its_counts_times(device, monkeypatch):
    monkeypatch.setattr(counters, "INSTRUCTIONS", TASK_CLOCK)
    old, new = sines("old.ptl", 10), sines("new.ptl", 200)
    result = mobile_runtime.compare(old, new, measure="instructions", max_slowdown=1, **device)
    (row,) = result.results
    assert (result.ok, result.measure, row.new_count.counter) == (False, "instructions", "hardware")
    assert [len(process) for process in row.new_count.processes] == [5] * 12
    assert "work and not time" in result.notes[0]
    reports = {kind: formats.render(result, kind) for kind in FORMATS}
    assert json.loads(reports["json"])["results"][0]["new"] is None
    assert json.loads(reports["github-action-benchmark"])[0]["unit"] == "instructions"
    for text in reports.values():
        assert not any(unit in text for unit in ("_us", "µs", " ms"))


class Two(torch.nn.Module):
    def forward(self, x):
        return x.sin()

    @torch.jit.export
    def first(self, x):
        return x[:1].sin()


class First(Two):
    def forward(self, x):
        return self.first(x)


@pytest.mark.tools
def test_callgrind_counts_the_calls_of_both_engines_and_nothing_else(device, monkeypatch):
    """Regenerating the sample, or loading the model, would take far more than `first` does."""
    monkeypatch.setattr(Local, "prepare", UNFORKED)
    monkeypatch.setattr(counters, "INSTRUCTIONS", NO_SUCH_EVENT)
    x = inflaters.randn(100_000, seed=0)
    thrice = bundler.Scenario([bundler.Call("forward", (x,))] * 3, name="thrice")
    example = (torch.zeros(100_000),)
    models = {
        "old.ptl": script(Two()),
        "new.pte": program({"forward": (Two(), example), "first": (First(), example)}),
    }
    for name, model in models.items():
        samples = {"forward": [(x,)], "first": [(x,)]}
        bundler.save(bundler.bundle(model, samples, scenarios=[thrice]), name)
    result = mobile_runtime.compare(*models, measure="instructions", **device)
    rows = {(row.method, row.sample): row for row in result.results}
    for side, engine in (("old_count", "lite"), ("new_count", "executorch")):
        once, three, first = (
            getattr(rows[key], side)
            for key in [("forward", 0), ("forward", "thrice"), ("first", 0)]
        )
        assert (once.engine, once.counter) == (engine, "callgrind")
        assert 100_000 < once.instructions < 100 * 100_000
        assert three.instructions == pytest.approx(3 * once.instructions, rel=0.005)
        assert first.instructions < 50_000


@pytest.mark.tools
def test_callgrind_sees_one_percent_more_work(runner, monkeypatch):
    monkeypatch.setattr(counters, "INSTRUCTIONS", NO_SUCH_EVENT)
    flags = "--measure", "instructions", "--max-slowdown", "0.5%", "--device", "native", "--json"
    old, new = sines("old.ptl", 100), sines("new.ptl", 101)
    said = run("compare", old, new, *flags, "--runner", runner, status=1).stdout
    assert json.loads(said)["results"][0]["ratio"] == pytest.approx(1.01, abs=0.001)
