"""What passes `compare`, and what does not. Most times are made up, so their truth is known."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace

import bundler
import mobile_runtime
from mobile_runtime import RuntimeLimits
from mobile_runtime.api.findings import check_limits
from mobile_runtime.manifest.steps import Decoding, IntegerInput, Step
from mobile_runtime.stats.steps import with_steps
from mobile_runtime.wire import Benchmark, Machine
from mobile_runtime.wire.protocol import Measurement
from tests.support.commands import run
from tests.support.models import defined
from tests.support.timings import noisy, timing

pytestmark = pytest.mark.usefixtures("inside")
QUICK = {"runs": 2, "processes": 1, "warmup": 0}
MACHINE = Machine(
    **dict.fromkeys(["device", "cpu", "runtime"], "local"),
    **dict.fromkeys(["product", "governor", "temperature_c", "battery_percent"]),
)


def row(times=1, *, load=1000, memory=100e6, tokens=None, processes=12, seed=0, **fields):
    """A sample whose calls take about `times` ms, with each process's figures off by 1%."""
    generator = np.random.default_rng(seed)
    made = timing(1000 * times * np.exp(generator.normal(0, 0.01, (processes, 60))))
    offsets = np.exp(generator.normal(0, 0.01, processes)).tolist()
    own = [
        replace(process, load_us=load * x, decode_tokens_per_s=tokens and tokens * x)
        for process, x in zip(made.processes, offsets, strict=True)
    ]
    figures = {"load_us": load, "decode_tokens_per_s": tokens, "first_token_us": tokens}
    return replace(
        made, processes=own, peak_memory_bytes=memory and int(memory), **figures | fields
    )


def benchmark(*rows):
    return Benchmark(model="m.ptl", machines=[MACHINE], failures=[], notes=[], results=list(rows))


def compared(old, new, **options):
    for name, rows in (("old.json", old), ("new.json", new)):
        Path(name).write_text(benchmark(*rows).to_json())
    return mobile_runtime.compare("old.json", "new.json", **options)


ONE_IN_FIVE = np.resize([1, 1, 1, 1, 9], 60)


@pytest.mark.parametrize(
    ("limit", "new", "outcome"),
    [
        ({"max_p90": "10%"}, {"times": 1.05}, "pass"),
        ({"max_p90": "10%"}, {"times": 1.1}, "inconclusive"),
        ({"max_p90": "+10%"}, {"times": ONE_IN_FIVE}, "fail"),
        ({"max_p90": "10%"}, {"processes": 1}, "not compared"),
        ({"max_p90": "1.2 ms"}, {}, "pass"),
        ({"max_p90": "1200us"}, {"processes": 1}, "inconclusive"),
        ({"max_p90": ["50%", "0.0012s"]}, {"times": 1.3}, "fail"),
        ({"max_memory": "10%"}, {"memory": 110e6}, "pass"),
        ({"max_memory": "10%"}, {"memory": 111e6}, "fail"),
        ({"max_memory": "0%"}, {"memory": 101e6}, "pass"),
        ({"max_memory": "0%"}, {"memory": 103e6}, "fail"),
        ({"max_memory": "100 MB"}, {"memory": 100.1e6}, "fail"),
        ({"max_memory": "100MiB"}, {"memory": 100.1e6}, "pass"),
        ({"max_memory": "1GB"}, {"memory": None}, "not compared"),
        ({"max_load_time": "25%"}, {"load": 1200}, "pass"),
        ({"max_load_time": "25%"}, {"load": 1300}, "fail"),
        ({"max_load_time": "1 ms"}, {"load": 1100}, "fail"),
        ({"max_load_time": "1 ms"}, {"load": 999}, "inconclusive"),
        ({"min_tokens_per_s": 20}, {"tokens": 21}, "pass"),
        ({"min_tokens_per_s": "20"}, {"tokens": 19}, "fail"),
        ({"min_tokens_per_s": "-5%"}, {"tokens": 30}, "pass"),
        ({"min_tokens_per_s": "-5%"}, {"tokens": 19}, "inconclusive"),
        ({"min_tokens_per_s": "-5%"}, {"tokens": 18}, "fail"),
        ({"min_tokens_per_s": 20}, {}, "not compared"),
    ],
    ids=str,
)
def test_a_limit_passes_only_what_was_measured_within_it(limit, new, outcome):
    sides = [row(tokens=20)], [row(seed=1, **new)]
    result = compared(*sides, limits=RuntimeLimits(**limit))
    assert result.results[0].outcome == outcome
    assert result.results[0].reason
    assert result.ok == (outcome == "pass")
    assert any("inconclusive" in note for note in result.notes) == (outcome == "inconclusive")
    assert compared(*sides, limits=RuntimeLimits(**limit), strict=False).ok == (outcome != "fail")


@pytest.mark.parametrize(
    "limit",
    [
        *({"max_p90": x} for x in (20, "20", "-5%", "0 ms", "", "20 MB", "1,5 ms", True)),
        *({"max_memory": x} for x in ("20 ms", 0, "1.5", "1_0%")),
        *({"min_tokens_per_s": x} for x in ("5%", "95%", "-100%", "nan", -1)),
    ],
    ids=str,
)
def test_a_limit_that_is_unclear_or_could_never_hold_is_refused(limit):
    (name,) = limit
    with pytest.raises(bundler.Error, match=f"{name.replace('_', '-')} takes a bound such as"):
        RuntimeLimits(**limit)


def test_a_model_with_no_earlier_self_is_held_to_the_bounds():
    limits = RuntimeLimits(max_memory=["10%", "50 MB"], min_tokens_per_s=20)
    found = limits.check(benchmark(row(sample="cat"), row(sample="chat", tokens=30, memory=1e6)))
    assert [(timed.sample, x.limit, x.outcome) for timed, x in found] == [
        ("cat", "10%", "not compared"),
        ("cat", "50 MB", "fail"),
        ("chat", "10%", "not compared"),
        ("chat", "50 MB", "pass"),
        ("chat", "20", "pass"),
    ]


def test_each_process_has_its_own_rate_of_tokens():
    decoding = Decoding(prompt=(1,), count=3, tokens=IntegerInput(keys=(0,)))
    calls = [[[9e6, 1e6, 1e6]] * 2, [[9e6, 4e6, 4e6]] * 3]  # a prompt, then 1 or 4 ms a token
    runs = [Measurement("lite", 1, [1], 1, [], list(map(sum, x)), 1, [], x) for x in calls]
    steps = [(("forward", 0), Step(position=0, decoding=decoding))]
    made = with_steps(timing([[11e3] * 2, [17e3] * 3]), steps, runs)
    assert [process.decode_tokens_per_s for process in made.processes] == [1000, 250]


def test_only_the_first_load_of_a_process_counts():
    def loads(*times):
        made = row()
        cycled = zip(made.processes, times * 6, strict=True)
        return replace(made, processes=[replace(p, load_us=time) for p, time in cycled])

    limits = RuntimeLimits(max_load_time=["5%", "11 ms"]).each
    for cold, outcome in ((10_000, "passed"), (12_000, "failed")):
        (found,) = check_limits(limits, [(loads(10_000, 900), loads(900, cold))], interleaved=True)
        assert [finding.outcome for finding in found.values()] == [outcome] * 2


def test_the_command_takes_limits_and_names_the_one_that_fails():
    compared([row()], [row(memory=150e6)])
    files = "compare", "old.json", "new.json", "--json"
    run(*files, "--max-memory", "200MB", "--max-p90", "10%", "--max-load-time", "1s")
    report = run(*files, "--max-memory", "200MB", "--max-memory", "10%", status=1).stdout
    assert json.loads(report)["results"][0]["reason"] == "peak memory is 150.0 MB, and was 100.0 MB"
    assert "such as -5%" in run(*files, "--min-tokens-per-s", "5%", status=2).output


@pytest.mark.slow
def test_each_models_memory_is_measured_apart_from_the_others():
    for name, count in (("small.ptl", 1), ("large.ptl", 10_000_000)):
        model = defined(f"def forward(self, x):\n  return x + torch.ones({count})[0]\n")
        bundler.save(bundler.bundle(model, [(torch.ones(1),)], expect=None), name)
    limits = RuntimeLimits(max_memory="50%")
    (result,) = mobile_runtime.compare("small.ptl", "large.ptl", limits=limits, **QUICK).results
    assert result.outcome == "fail"
    assert result.new.peak_memory_bytes - result.old.peak_memory_bytes == pytest.approx(40e6, 0.1)


def test_a_slow_call_in_every_five_is_shown_and_is_no_pass():
    result = compared([row()], [row(ONE_IN_FIVE, seed=1)], max_slowdown=0.03)
    (only,) = result.results
    assert (only.ratio, only.mean_ratio, only.p90_ratio) == pytest.approx((1, 2.6, 9), 0.02)
    assert only.outcome == "inconclusive"
    assert any("its mean is 2.60 times" in note for note in result.notes)


def test_a_busy_machine_is_not_taken_for_slow_calls():
    generator = np.random.default_rng(0)
    for _ in range(10):
        sides = ([timing(noisy(generator))] for _ in "ab")
        result = compared(*sides, max_slowdown=0.05, strict=True)
        assert (result.ok, len(result.notes)) == (True, 1)


def test_a_renamed_or_renumbered_sample_is_still_compared():
    old = [row(sample=0, inputs="a"), row(sample=1, inputs="b"), row(sample="cat", inputs="c")]
    new = [row(sample=0, inputs="b"), row(2, sample="dog", inputs="c")]
    result = compared(old, new, max_slowdown=0.03)
    assert [(x.old.sample, x.sample, x.outcome) for x in result.results] == [
        (1, 0, "pass"),
        ("cat", "dog", "fail"),
    ]
    assert [(x.sample, x.side) for x in result.unpaired] == [(0, "old")]


def test_smaller_inputs_under_the_same_name_prove_nothing_of_speed():
    options = {"max_slowdown": 0.03, "limits": RuntimeLimits(max_p90=["5%", "1ms"]), "strict": True}
    result = compared([row(inputs="a")], [row(0.5, inputs="b")], **options)
    assert not result.ok
    assert [x.outcome for x in result.results[0].findings] == ["inconclusive"] * 2 + ["pass"]


def test_a_file_that_is_compared_with_itself_says_so():
    compared([row()], [row()])
    assert "are one file" in run("compare", "old.json", "./old.json").stdout


def test_two_models_samples_are_matched_by_inputs_and_what_went_is_named():
    def write(name, source, samples):
        bundler.save(bundler.bundle(defined(source), samples), name)

    def sample(name, value):
        return bundler.Sample((torch.full((2,), value),), name=name)

    forward = "def forward(self, x):\n  return x{}\n"
    others = "def embed(self, x):\n  return x\ndef reset(self):\n  return 0\n"
    old = {"forward": [sample("one", 1.0), sample("five", 5.0)], "embed": [sample("e", 1.0)]}
    write("old.ptl", forward.format("") + others, old)
    new = [sample("one", 1.0), sample("renamed", 5.0), sample("added", 0.0)]
    write("new.ptl", forward.format(".clamp(max=2)"), new)
    result = mobile_runtime.compare("old.ptl", "new.ptl", check="close", **QUICK)
    assert [(x.sample, x.outcome) for x in result.results] == [("one", "pass"), ("renamed", "fail")]
    assert [(x.sample, x.side) for x in result.unpaired] == [("e", "old"), ("added", "new")]
    assert sorted(result.removed_methods) == ["embed", "reset"]


def test_a_check_that_does_not_fit_a_method_takes_no_other_check_with_it():
    source = "def forward(self, x):\n  return x\ndef total(self, x):\n  return x.sum() * {}\n"
    samples = {name: [(torch.tensor([[1.0, 2, 3]]),)] for name in ("forward", "total")}
    bundler.save(bundler.bundle(defined(source.format(1)), samples, rtol=0.1), "old.ptl")
    bundler.save(defined(source.format(1.05)), "new.ptl")  # 26 dB
    result = bundler.compare("old.ptl", "new.ptl", check=["top1", "sqnr:40"], **QUICK)
    assert {x.method: x.outcome for x in result.results} == {"forward": "pass", "total": "fail"}


def test_verify_names_a_method_that_no_sample_calls():
    model = defined("def forward(self, x):\n  return x\ndef embed(self, x):\n  return x\n")
    bundler.save(bundler.bundle(model, [(torch.ones(1),)], self_test=True), "m.ptl")
    assert mobile_runtime.verify("m.ptl").notes == [
        "No sample calls embed, so that is not checked."
    ]


def test_waits_for_a_cpu_are_no_change_of_p90():
    slow = row(ONE_IN_FIVE)
    waits = [
        np.subtract(a.times_us, b.times_us)
        for a, b in zip(slow.processes, row().processes, strict=True)
    ]
    waiting = [replace(p, waits_us=w.tolist()) for p, w in zip(slow.processes, waits, strict=True)]
    pairs = [(row(), slow), (row(), replace(slow, processes=waiting))]
    found = check_limits(RuntimeLimits(max_p90="5%").each, pairs, interleaved=True)
    assert [x.outcome for own in found for x in own.values()] == ["failed", "passed"]
