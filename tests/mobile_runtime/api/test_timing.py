"""Measuring and comparing. The statistics are tested on made-up times, whose truth is known."""

import json
import sys

import numpy as np
import pytest
import torch
from scipy import stats

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.manifest.model import Method
from mobile_runtime.stats.intervals import t_quantile
from mobile_runtime.stats.ratios import compare_times
from mobile_runtime.stats.summaries import summarise
from mobile_runtime.wire.profiles import typical_call
from mobile_runtime.wire.protocol import Measurement
from tests.support.commands import command
from tests.support.models import Identity, Net, defined, script
from tests.support.samples import SAMPLES
from tests.support.timings import judged_row, noisy, timing

QUICK = {"runs": 3, "processes": 2, "warmup": 1}
WORK = "def forward(self, x):\n  for _ in range({}):\n    x = x.sin()\n  return x\n"


@pytest.mark.parametrize("freedom", [1, 1.5, 4, 11, 300])
@pytest.mark.parametrize("probability", [0.975, 0.9995])
def test_t_quantiles(probability, freedom):
    assert t_quantile(probability, freedom) == pytest.approx(
        stats.t.ppf(probability, freedom), rel=2e-3
    )


def test_the_figures_of_known_times():
    row = timing([range(1, 52), range(52, 102)])
    assert (row.median_us, row.p90_us, row.p99_us, len(row.times_us)) == (51, 91, 100, 101)


@pytest.mark.parametrize("processes", [1, 5])
def test_the_medians_interval_covers_the_truth(processes):
    generator = np.random.default_rng(0)
    rows = [timing(noisy(generator, processes, spread=0.05 * (processes > 1))) for _ in range(200)]
    assert 180 <= sum(row.median_low_us <= 1000 <= row.median_high_us for row in rows) < 200


@pytest.mark.slow
@pytest.mark.parametrize("interleaved", [True, False])
def test_verdicts_allow_for_the_number_of_comparisons(interleaved):
    generator = np.random.default_rng(1)

    def compared(factor, count, limit):
        old, new = timing(noisy(generator)), timing(noisy(generator) * factor)
        if count > 1:
            return compare_times(old, new, count, interleaved=interleaved)
        return judged_row(old, new, f"{limit:%}", interleaved=interleaved)

    alarms = [
        any(compared(1, 10, 0).verdict != "no clear change" for _ in range(10)) for _ in range(40)
    ]
    assert sum(alarms) <= 5  # without the allowance, 16 would be expected
    assert all(compared(1.05, 1, 0.02).too_slow for _ in range(20))
    small, gain = compared(1.04, 1, 0.1), compared(0.9, 1, 0)
    assert (small.verdict, small.too_slow, gain.verdict, gain.too_slow) == (
        "slower",
        False,
        "faster",
        False,
    )


def test_interleaving_cancels_what_both_models_suffer():
    generator = np.random.default_rng(2)
    weather = np.exp(generator.normal(0, 0.3, (12, 1)))
    old, new = timing(noisy(generator) * weather), timing(noisy(generator) * weather * 1.05)
    assert judged_row(old, new, "2%").too_slow
    assert not judged_row(old, new, "2%", interleaved=False).too_slow


@pytest.mark.parametrize("interleaved", [True, False])
def test_a_few_calls_give_no_interval_no_verdict_and_no_gate(interleaved):
    old, new = timing([[100, 101, 99]]), timing([[80, 81, 79]])
    row = compare_times(old, new, 1, interleaved=interleaved)
    assert (row.verdict, row.ratio_low, row.ratio_high) == ("no clear change", None, None)
    assert (old.median_low_us, old.median_high_us) == (None, None)
    with pytest.raises(bundler.Error, match="could never fail"):
        judged_row(old, new, "3%", interleaved=interleaved)


def test_warnings_name_their_remedy():
    steady = noisy(np.random.default_rng(3), 5)
    slope, spikes = (
        np.linspace(1, 1.3, steady.size).reshape(5, -1),
        np.resize([1] * 6 + [4], steady.shape),
    )
    assert timing(steady).warnings == []
    for times, words in [
        (steady * slope, "--pause"),
        (steady / slope, "--warmup"),
        (steady * spikes, "--cpus"),
    ]:
        assert [words in warning for warning in timing(times).warnings] == [True]


def test_an_interruption_in_every_call_is_given_to_no_operator():
    calls = [[("relu", 2), ("mm", 10), ("relu", 3)] * 2 for _ in range(5)]
    for number, call in enumerate(calls):
        call[number] = call[number][0], 1_200_000
    assert typical_call(calls) == [("relu", 4, 10), ("mm", 2, 20)]


def test_operator_times_fit_into_the_timed_call():
    profile = [("mm", 1, 30_000), ("relu", 1, 10_000)]
    for call_ns, expected in ((20_000, [15, 5]), (50_000, [30, 10])):
        run = Measurement("lite", 1, [1], 1, [], [call_ns] * 3, 1, profile)
        row = summarise("local", Method("forward", opaque=True), 0, 1, [run])
        assert [operator.time_us for operator in row.operators] == expected


def test_benchmark_reports_each_method_sample_and_thread_count(ptl):
    bundler.save(bundler.bundle(script(Net()), SAMPLES), ptl)
    report = json.loads(
        mobile_runtime.benchmark(ptl, threads=[1, 2], profile=True, **QUICK).to_json()
    )
    labels = [("forward", 0), ("forward", "cat"), ("embed", 0)]
    rows = report["results"]
    assert [(r["threads"], r["method"], r["sample"]) for r in rows] == [
        (t, *x) for t in (1, 2) for x in labels
    ]
    for row in rows:
        assert [(len(p["warmup_us"]), len(p["times_us"])) for p in row["processes"]] == [(1, 3)] * 2
        assert min(row[key] for key in ("load_us", "regenerate_us", "first_us")) > 0
        memory = row["peak_memory_bytes"]
        assert memory > 0 if sys.platform == "linux" else memory is None
    calls = {operator["name"]: operator["calls"] for operator in rows[2]["operators"]}
    calls.pop("aten::ne")  # batch norm's check of its input's rank
    assert calls == dict.fromkeys(
        ["aten::conv2d", "aten::batch_norm", "aten::relu", "aten::mean"], 1
    )
    assert report["machines"][0]["runtime"] == f"torch {torch.__version__}"


@pytest.fixture(params=["local", pytest.param("native", marks=pytest.mark.compiler)])
def device(request):
    """Both workers must follow the same rules."""
    native = request.param == "native"
    return {
        "device": request.param,
        "runner": request.getfixturevalue("runner") if native else None,
    }


def test_a_method_that_writes_into_its_inputs_gets_fresh_ones(ptl, device):
    model = defined("def forward(self, x):\n  assert int(x) == 0\n  return x.add_(1)\n")
    bundler.save(bundler.bundle(model, [(torch.zeros(1),)]), ptl)
    assert len(mobile_runtime.benchmark(ptl, **QUICK, **device).results[0].times_us) == 6


def test_a_profile_gives_the_typical_call_and_not_the_mean(ptl, device):
    class Rare(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            rare = torch.ones(4_000_000 if self.calls % 5 == 0 else 1).sin()
            return (x @ x)[0, 0] + rare[0]

    bundler.save(bundler.bundle(script(Rare()), [(torch.ones(256, 256),)], expect=None), ptl)
    (row,) = mobile_runtime.benchmark(ptl, profile=True, **QUICK, **device).results
    assert row.operators[0].name == "aten::matmul"


def test_timing_stops_at_the_time_or_the_precision(ptl, device):
    bundler.save(bundler.bundle(script(Identity()), [(torch.full((9,), 1e-42),)]), ptl)
    (row,) = mobile_runtime.benchmark(ptl, processes=1, seconds=0, **device).results
    assert (len(row.processes[0].warmup_us), len(row.times_us)) == (2, 5)
    assert any(warning.startswith("x has denormal values") for warning in row.warnings)
    (row,) = mobile_runtime.benchmark(ptl, processes=1, seconds=99, precision=1e6, **device).results
    assert (len(row.processes[0].warmup_us) >= 10, len(row.times_us)) == (True, 20)
    with pytest.raises(
        bundler.Error, match="no such CPU" if sys.platform == "linux" else "cannot pin"
    ):
        mobile_runtime.benchmark(ptl, cpus=[999], **device)


@pytest.mark.slow
def test_compare_matches_samples_by_name_and_tells_the_sides_apart(tmp_path, device):
    def write(name, repeats, labels):
        rows = [bundler.Sample((inflaters.randn(999, seed=ord(x)),), name=x) for x in labels]
        bundler.save(bundler.bundle(defined(WORK.format(repeats)), rows), tmp_path / name)
        return tmp_path / name

    old, new = write("old.ptl", 2, "ab"), write("new.ptl", 3, "cda")
    result = mobile_runtime.compare(old, new, profile=True, **QUICK, **device)
    (row,) = result.results
    assert (row.sample, row.old.index, row.new.index) == ("a", 0, 2)
    assert (row.old.operators[0].calls, row.new.operators[0].calls) == (2, 3)
    assert sum("on one side only" in note for note in result.notes) == 3
    bundler.save(bundler.strip(new), new)
    assert len(mobile_runtime.compare(old, new, **QUICK, **device).results) == 2


@pytest.mark.slow
def test_saved_results_gate_a_release_and_say_that_they_are_weaker(ptl, tmp_path):
    bundler.save(bundler.bundle(script(Identity()), [(torch.ones(1),)]), ptl)
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    assert "median" in command("bench", ptl, "--runs", "3", "-o", old).stdout
    report = json.loads(old.read_text())
    for path, factor, encoding in ((old, 1, "utf-8"), (new, 1.1, "utf-16")):
        row = json.loads(timing(noisy(np.random.default_rng(0)) * factor).to_json())
        report["machines"][0]["cpu"] = row["inputs"] = path.stem
        path.write_text(json.dumps(report | {"results": [row]}), encoding)
    done = command("compare", old, new, "--max-slowdown", "3%")
    assert done.returncode == 1
    for words in (
        "slower, over the limit",
        "weaker",
        "differ in cpu: old, then new",
        "inputs of forward[0] differ",
    ):
        assert words in done.stdout
    unlike = "compare", old, new, "--max-slowdown", "20%"  # on other inputs and another CPU
    assert [command(*unlike, *x).returncode for x in ([], ["--no-strict"])] == [1, 0]
    failure = {"device": "adb", "message": "adb was lost"}
    (tmp_path / "part.json").write_text(json.dumps(report | {"failures": [failure]}))
    done = command("compare", old, tmp_path / "part.json", "--max-slowdown", "20%")
    assert (done.returncode, "adb was lost" in done.stderr) == (2, True)
    assert "| forward | 0 |" in command("bench", new, "--format", "markdown").stdout
    for arguments, words in (
        ([old, ptl], "a model and the other"),
        ([old, new, "--max-slowdown", "3"], "percent sign"),
    ):
        done = command("compare", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True)
