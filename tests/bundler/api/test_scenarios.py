"""Scenarios and streams, from Python and through each command."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from bundler import Call, Result, Scenario, Stream
from bundler.targets.table import open_target
from mobile_runtime.formats import bundle_of
from tests.support.commands import module, run
from tests.support.models import defined, script
from tests.support.programs import Function, lowered_once, program
from tests.support.saving import lite, saved
from tests.support.sequences import Pipeline, Recurrent, Smoother

pytestmark = pytest.mark.usefixtures("inside")
CHAIN = Scenario(
    [Call("encode", (inflaters.randn(2, 4),)), Call("decode", (Result(0, "features"),))],
    name="chain",
)
CLIP = Stream((inflaters.randn(1, 100),), chunk=10, rate=1000, name="clip")
FED = Stream((inflaters.randn(1, 95), torch.zeros(1, 1)), chunk=10, state={"hidden": 1})
QUICK = {"processes": 1, "runs": 3}


def model_file(model, suffix):
    """The model in that format. A .pte is exported for chunks of 10."""
    return lowered(model) if suffix == ".pte" else script(model)


@lowered_once
def lowered(model):
    if isinstance(model, Pipeline):
        methods = {
            "encode": (Function(model.encode, model), (torch.ones(2, 4),)),
            "decode": (Function(model.decode, model), (torch.ones(2, 300),)),
        }
        return program(methods)
    hidden = (torch.zeros(1, 1),) if isinstance(model, Recurrent) else ()
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    passes = [InitializedMutableBufferPass(["level", "calls"])]
    return program({"forward": (model, (torch.ones(1, 10), *hidden))}, passes=passes)


def write(name, model, *scenarios, **options):
    model = model_file(model, Path(name).suffix)
    bundler.save(
        bundler.bundle(model, scenarios=scenarios, **options) if scenarios else model, name
    )
    return name


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".ptl", ".pt", pytest.param(".pte", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("good", "bad", "scenario", "first_wrong"),
    [
        (Pipeline(), Pipeline(scale=1.1), CHAIN, "call 1 (decode): "),
        (Smoother(), Smoother(forgets_from=0), CLIP, "chunk 1 of 10: "),
        (Smoother(), Smoother(forgets_from=7), CLIP, "chunk 7 of 10: "),
        (Recurrent(), Recurrent(decay=0.7), FED, "chunk 1 of 10: "),
    ],
)
def test_a_failure_names_the_first_call_that_went_wrong(suffix, good, bad, scenario, first_wrong):
    path = write(f"good{suffix}", good, scenario)
    assert mobile_runtime.verify(path).complete
    (row,) = mobile_runtime.verify(write(f"bad{suffix}", bad), samples=path).results
    assert row.status == "wrong output"
    assert row.detail.startswith(first_wrong)


@pytest.mark.parametrize("suffix", [".ptl", ".pte"])
def test_the_native_runner_runs_them_too(suffix, runner):
    for good, bad, scenario in (
        (Pipeline(), Pipeline(scale=1.1), CHAIN),
        (Smoother(), Smoother(forgets_from=7), CLIP),
        (Recurrent(), Recurrent(decay=0.7), FED),
    ):
        path, there = write(f"good{suffix}", good, scenario), {"device": "native", "runner": runner}
        assert mobile_runtime.verify(path, **there).complete
        assert not mobile_runtime.verify(write(f"bad{suffix}", bad), samples=path, **there)
        (timing,) = mobile_runtime.benchmark(path, **there, **QUICK).results
        assert len(timing.steps) == len(scenario.calls if scenario is CHAIN else [scenario])


class Total(nn.Module):
    """`forward` adds to a buffer, and `read` returns it."""

    def __init__(self, gain):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.gain, self.reading = gain, False

    def forward(self, x):
        self.total.add_(x * (0 if self.reading else self.gain))
        return self.total + 0 if self.reading else x + 0


@pytest.mark.slow
@pytest.mark.parametrize("device", ["local", pytest.param("native", marks=pytest.mark.compiler)])
def test_methods_of_a_program_share_the_buffers_that_it_was_exported_to(device, request):
    from executorch.exir.passes import MemoryPlanningPass

    def exported(gain):
        reader, x = Total(gain), (torch.ones(2),)
        reader.reading, plan = True, MemoryPlanningPass(share_mutable_buffers=True)
        methods = {"forward": (Total(gain), x), "read": (reader, x)}
        return program(methods, memory_planning_pass=plan, emit_mutable_buffer_names=True)

    calls = [Call(name, (torch.ones(2),)) for name in ("forward", "forward", "read")]
    bundler.save(bundler.bundle(exported(1), scenarios=[Scenario(calls)] * 2), "good.pte")
    bundler.save(exported(3), "bad.pte")
    there = {"runner": request.getfixturevalue("runner")} if device == "native" else {}
    assert mobile_runtime.verify("good.pte", device=device, **there).complete
    for row in mobile_runtime.verify("bad.pte", samples="good.pte", device=device, **there).results:
        assert row.detail.startswith("call 2 (read): ")
        assert row.metrics["distance"] == pytest.approx(2)


def test_state_is_reset_between_scenarios_and_samples():
    sample, twice = [(torch.ones(1, 10),)], [CLIP, Stream(CLIP.args, chunk=10)]
    bundler.save(bundler.bundle(script(Smoother()), sample, scenarios=twice), "m.ptl")
    for name in (0, "clip", "stream"):
        assert mobile_runtime.verify("m.ptl", sample=name).complete
    result = mobile_runtime.verify("m.ptl")
    assert (result.complete, len(result.results), result.notes) == (True, 3, [])


def test_state_that_no_sample_checks_is_named():
    bundler.save(bundler.bundle(script(Smoother()), [(torch.ones(1, 10),)]), "m.ptl")
    assert mobile_runtime.verify("m.ptl").notes == []  # its next call is checked
    manifest = bundle_of("m.ptl").manifest
    sample = manifest.sample(("forward", 0))
    released = replace(sample, expectation=replace(sample.expectation, next_call=None))
    with open_target("m.ptl") as (_, target):
        target.write(manifest.with_samples({("forward", 0): released}), "old.ptl")
    assert "forward changes the model's state" in mobile_runtime.verify("old.ptl").notes[0]


def streamed(good, bad, **options):
    """Return the verdicts on two bodies of forward(x), for a stream that the first recorded."""
    for name, body in (("good.ptl", good), ("bad.ptl", bad)):
        bundler.save(defined(f"def forward(self, x):\n  {body}\n"), name)
    stream = Stream((torch.linspace(0.01, 0.96, 96)[None],), chunk=48, **options)
    bundler.save(bundler.bundle("good.ptl", scenarios=[stream]), "good.ptl")
    return [mobile_runtime.verify(x, samples="good.ptl").complete for x in ("good.ptl", "bad.ptl")]


LATER = "bool(x[0, 0] > 0.1)"


@pytest.mark.parametrize(
    ("good", "bad", "check"),
    [
        (
            f"return x.view(6, 8) if {LATER} else x[:, :8]",
            f"return torch.cat([-x[0, :40], x[0, 40:]]).view(6, 8) if {LATER} else x[:, :8]",
            "top1",
        ),
        ("return x.view(1, 3, 4, 4)", "return x.view(1, 3, 4, 4).flip(1)", "top1"),
        (f"return x if {LATER} else None", f"return -x if {LATER} else None", "close"),
    ],
)
def test_joining_a_streams_outputs_hides_no_fault(good, bad, check):
    assert streamed(good, bad, check=check) == [True, False]


def test_time_is_never_taken_for_classes():
    with pytest.raises(bundler.Error, match=r"top1 fits no output.*float32\[1,1\]"):
        streamed("return x[:, :1]", "return x[:, :1] * 0.01", check="top1")


def test_tiny_outputs_have_the_same_slack_in_a_stream_as_in_a_sample():
    assert streamed("return x * 1e-4", "return x * 1.0006e-4") == [True, True]


def test_apps_are_shown_only_the_samples():
    sample = bundler.Sample((torch.ones(1, 10),), name="ones")
    model = lite(bundler.bundle(script(Smoother()), [sample], scenarios=[CLIP]))
    assert model.run_method("get_num_bundled_inputs") == 1
    assert len(model.run_method("get_all_bundled_inputs")) == 1
    assert model.run_method("get_bundled_inputs_functions_and_info")["forward"]["info"] == ["ones"]


@pytest.mark.slow
def test_a_result_costs_no_bytes_and_a_chunk_few():
    def size(model, **given):
        return len(saved(bundler.bundle(script(model), limit=None, **given)))

    features = Pipeline().encode(torch.randn(2, 4))["features"].detach()
    stored = {"encode": [CHAIN.calls[0].args], "decode": [(features,)]}
    assert size(Pipeline(), scenarios=[CHAIN]) < size(Pipeline(), samples=stored) - 1500
    clip = torch.randint(-999, 999, (1, 64_000)) / 32768
    whole = size(Smoother(), samples=[(clip,)])
    assert size(Smoother(), scenarios=[Stream((clip,), chunk=64)]) < whole + 2 * 1000 + 1024


def test_bench_gives_a_chunks_time_and_the_real_time_factor():
    (row,) = mobile_runtime.benchmark(write("m.ptl", Smoother(), CLIP), **QUICK).results
    assert row.chunk_us <= row.chunk_p90_us <= row.chunk_p99_us
    assert row.real_time_factor == pytest.approx(row.median_us / 100_000)
    assert "real-time factor" in run("bench", "m.ptl", "--processes", 1, "--runs", 3).output


class Overrunning(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(16, 4))
        self.register_buffer("at", torch.zeros(1).long())

    def forward(self, x):
        self.cache.index_copy_(0, self.at, x)
        self.at.add_(1)
        return self.cache.sum(0)


def test_timing_restores_a_cache_that_would_overrun_and_says_so():
    bundler.save(bundler.bundle(script(Overrunning()), [(torch.ones(1, 4),)]), "m.ptl")
    result = mobile_runtime.benchmark("m.ptl", processes=1, runs=40, warmup=0)
    assert len(result.results[0].times_us) == 40
    assert result.results[0].restores >= 2
    assert "state" in result.notes[0]


SPEC = """
[[scenario]]
name = "chain"

[[scenario.call]]
method = "encode"
inputs = ["randn:2x4"]

[[scenario.call]]
method = "decode"
inputs = [{ result = [0, "features"] }]
"""


@pytest.mark.slow
def test_a_spec_and_every_command():
    Path("spec.toml").write_text(SPEC)
    write("bare.ptl", Pipeline())
    assert (
        "result['features'] of call 0"
        in run("add", "bare.ptl", "--spec", "spec.toml", "-o", "m.ptl").output
    )
    run("add", "m.ptl", "--method", "decode", "-i", "randn:2x300", "-o", "m.ptl")
    (scenario,) = json.loads(run("inspect", "m.ptl", "--json").stdout)["scenarios"]
    assert [step["method"] for step in scenario["steps"]] == ["encode", "decode"]
    run("extract", "m.ptl", "--sample", "chain", "-o", "out")
    first, second = json.loads(Path("out/samples.json").read_text())["samples"]
    assert np.load(Path("out", first["arguments"][0]["file"])).shape == (2, 4)
    assert second["step"]["links"] == [{"keys": [0], "step": 0, "source": ["features"]}]
    run("size", "m.ptl")
    run("add", "bare.ptl", "--from", "m.ptl", "--companion", "-o", "companion.ptl")
    assert "OK: 2 ok" in run("verify", "bare.ptl", "--samples", "companion.ptl").output
    run("convert", "m.ptl", "-o", "m.pte")
    assert "OK: 2 ok" in run("verify", "m.pte").output
    run("add", "bare.ptl", "--from", "m.pte", "-o", "back.ptl")
    bad = write("bad.ptl", Pipeline(scale=2))
    assert "call 1 (decode)" in run("add", bad, "--from", "m.ptl", "-o", "no.ptl", status=1).output
    compared = run("compare", "m.pte", bad, "--processes", 1, "--runs", 2)
    assert "answers differ on 2 of 2 samples" in compared.output
    assert "2 passed" in module("pytest", "--bundled-samples", "m.ptl", cwd=".").stdout
    run("strip", "m.ptl", "-o", "stripped.ptl")
    assert "no bundled samples" in run("inspect", "stripped.ptl").output


@pytest.mark.slow
def test_a_sound_is_streamed_in_one_line_and_carried_to_executorch():
    soundfile.write("clip.wav", np.sin(np.arange(800) / 9), 8000)
    write("m.ptl", Recurrent())
    inputs = ("-i", "clip.wav", "-i", "zeros:1x1")
    added = run("add", "m.ptl", *inputs, "--chunk", 10, "--state", "hidden=1", "-o", "m.ptl")
    assert "80 chunks of 10" in added.output
    run("convert", "m.ptl", "-o", "m.pte")
    (row,) = mobile_runtime.benchmark("m.pte", **QUICK).results
    assert row.real_time_factor == pytest.approx(row.median_us / 100_000)


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([Call("decode", (Result(0),))], "0 calls come before it"),
        ([CHAIN.calls[0], Call("decode", (Result(0, "logits"),))], r"no part \['logits'\]"),
        ([CHAIN.calls[0], Call("decod", ())], "Did you mean 'decode'"),
        ([CHAIN.calls[0], Call("decode", (Result(0, "size"),))], r"call 1 \(decode\)"),
        ([Stream((torch.ones(8),), chunk=4, axis=2, method="encode")], "cannot cut x"),
        ([Stream((torch.ones(8),), chunk=4, state={"h": 0}, method="encode")], "no argument 'h'"),
    ],
)
def test_a_mistake_is_named(calls, message):
    with pytest.raises(bundler.Error, match=message):
        bundler.bundle(script(Pipeline()), scenarios=[Scenario(calls)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[scenario]]\naxis = 0", "scenario 1: axis goes with chunk"),
        ("[[scenario]]\nchunk = 0", "chunk cannot be 0"),
        ("[[scenario]]\nchunk = 2\nprompt = [1]", "a chunk or a prompt"),
        ("[[scenario]]\n[[scenario.call]]\nrtol = 1", "rtol is for all calls"),
        ("[[scenario]]\nchunk = 2\n[[scenario.call]]", "chunk belongs to a call"),
        (SPEC * 2, "cannot be called 'chain'"),
        (SPEC.replace('[0, "features"]', '"first"'), "Result takes the position"),
    ],
)
def test_a_mistake_in_a_spec_is_named(text, message):
    Path("spec.toml").write_text(text)
    bare = write("bare.ptl", Pipeline())
    assert message in run("add", bare, "--spec", "spec.toml", "-o", "m.ptl", status=2).output
