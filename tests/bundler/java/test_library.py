"""The instrumented test runs every kind of sample on ExecuTorch's Android library for x86-64."""

import json
import re
import shutil
import statistics

import pytest
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from bundler import Call, Generation, Result, Sample, Scenario, Stream
from tests.support.android.app import DX, tool
from tests.support.android.twins import write_twin
from tests.support.commands import run
from tests.support.paths import FIXTURES
from tests.support.programs import Function, program
from tests.support.sequences import (
    Cached,
    Llama,
    Pipeline,
    Plain,
    Recurrent,
    Smoother,
    language_program,
    smoother_program,
)

pytestmark = [
    pytest.mark.tools,
    pytest.mark.filterwarnings("ignore:(?s).*(Java|self-test|only the host|blank mask)"),
]
DTYPES = ("uint8", "int8", "int32", "int64", "float16", "float32", "float64")
NAME = 'Käse "🧀" <\\>'
HELLO = Generation([1, 2, 3, 4, 5], tokens=4, name="hello")
ROW = (torch.ones(1, 10),)


class Padded(Plain):
    def forward(self, input_ids, attention_mask):
        seen = attention_mask.sum(1)[:, None, None]
        return Plain.forward(self, input_ids) * seen


class Overrunning(nn.Module):
    """Fails on its fourth call."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1).long())

    def forward(self, x):
        picked = x[0, :3].index_select(0, self.calls)
        self.calls.add_(1)
        return picked


def growing(x, seen):
    """Its outputs are joined in each way: stacked, along one axis, and end to end."""
    seen = torch.cat([seen, x.sum((1, 2))[:, None]], 1)
    return seen, x.sum(), x * 2, seen[0, :, None] * seen[1, None, :]


def pipeline(scale):
    model = Pipeline(scale)
    return program(
        {
            "encode": (Function(model.encode, model), (torch.ones(2, 4),)),
            "decode": (Function(model.decode, model), (torch.ones(2, 300),)),
        }
    )


def recurrent(decay):
    return program({"forward": (Recurrent(decay), (*ROW, torch.zeros(1, 1)))})


def function(body, *args, **options):
    return program({"forward": (Function(body), args, options)})


def kinds():
    values = [torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in DTYPES]
    picture = torch.randn(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    args = (*values, picture, torch.tensor(2.0))
    model = function(lambda count, *xs: (*(x + x for x in xs), count), 3, *args)
    return model, [Sample((3, *args), name=NAME)], []


def masked():
    mask = torch.arange(10)[None] < 4
    methods = {
        "forward": (Function(torch.sin), ROW),
        "masked": (Function(torch.mul), (*ROW, mask)),
    }
    return program(methods), {"forward": [ROW], "masked": [(*ROW, mask)]}, []


def sound_models():
    """Yield each model's name, its program, its samples and its scenarios."""
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    noise, tokens = inflaters.randn(1, 95), torch.zeros(1, 12).int()
    chain = [Call("encode", (inflaters.randn(2, 4),)), Call("decode", (Result(0, "features"),))]
    yield "chain", pipeline(1), [], [Scenario(chain, name="chain")]
    yield "inside", smoother_program(Smoother()), [ROW], [Stream((noise,), chunk=10, rate=1000)]
    fed = Stream((noise, torch.zeros(1, 1)), chunk=10, state={"hidden": 1})
    yield "fed", recurrent(0.8), [], [fed]
    free = (None, {1: torch.export.Dim("length", min=2, max=20)})
    model = function(growing, torch.ones(2, 3, 4), torch.ones(2, 2), dynamic_shapes=(free,))
    args = inflaters.randn(2, 11, 4), torch.ones(2, 2)
    yield "growing", model, [], [Stream(args, chunk=3, axis=1, state={1: 0})]
    yield "plain", language_program(Plain()), [], [HELLO]
    yield "cached", language_program(Cached()), [], [HELLO]
    yield "llama", language_program(Llama(), dynamic=False), [], [HELLO]
    yield "padded", program({"forward": (Padded(), (tokens, tokens + 1))}), [], [HELLO]
    yield "kinds", *kinds()
    passes = [InitializedMutableBufferPass(["calls"])]
    yield "overrunning", program({"forward": (Overrunning(), ROW)}, passes=passes), [ROW], []
    yield "sine", function(torch.sin, *ROW), [ROW], []
    yield "masked", *masked()
    labels = function(lambda x: (x.repeat(90, 1) > 0).long(), *ROW)
    yield "partly", labels, [Sample(ROW), Sample(ROW, check="mask:0.9")], []


def broken_models():
    """Yield each model's name, its program, and the model whose answers it is held to."""
    yield "chain", pipeline(1.1), "chain"
    yield "inside", smoother_program(Smoother(forgets_from=7)), "inside"
    yield "fed", recurrent(0.7), "fed"
    yield "cached", language_program(Cached(seed=4)), "cached"
    yield "nan", function(lambda x: torch.sqrt(-x), *ROW), "sine"
    yield "shape", function(lambda x: torch.sin(x)[:, 1:], *ROW), "sine"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, model, samples, scenarios in sound_models():
        bundled = bundler.bundle(model, samples, scenarios=scenarios, self_test=True)
        bundler.save(bundled, folder / f"{name}.pte")
    for name, model, original in broken_models():
        write_twin(model, folder / f"{original}.pte", folder / f"broken_{name}.pte")
    shutil.copy(FIXTURES.with_name("5828111") / "self_test.pte", folder / "released.pte")
    shutil.copy(FIXTURES / "exported.pte", folder / "old.pte")
    (folder / "text.pte").write_text("version https://git-lfs.github.com/spec/v1\n" * 9)
    return folder


@pytest.fixture(scope="module")
def report(app, models, tmp_path_factory):
    return app.instrument(tmp_path_factory.mktemp("run"), models.iterdir(), loads=2, runs=6)


def test_the_library_and_its_test_become_a_dex(app, tmp_path):
    dex = tmp_path / "classes.dex"
    tool("java", "-cp", DX, "com.android.dx.command.Main", "--dex", "--min-sdk-version=23",
         f"--output={dex}", app.library, app.test)  # fmt: skip
    assert dex.read_bytes().startswith(b"dex\n035")
    assert b"Lmodelbundler/BundledModelsTest;" in dex.read_bytes()


@pytest.mark.parametrize(
    "name", ["chain", "inside", "fed", "growing", "plain", "cached", "llama", "padded", "kinds"]
)
def test_a_sound_model_passes_with_the_rows_that_the_host_gives(name, report, models):
    def outline(row):
        figures = {key for key, value in row.items() if value is not None}
        steps = [(step["method"], step["calls"]) for step in row["steps"]]
        unknown = {"median_low_us", "median_high_us", "peak_memory_bytes"}
        return row["method"], row["sample"], row["index"], row["inputs"], steps, figures - unknown

    model = f"{name}.pte"
    assert report.outcomes[model] == ["passed", ""]
    read = json.loads(run("bench", report.path(model), "--json").stdout)
    host = json.loads(mobile_runtime.benchmark(models / model, processes=1, runs=1).to_json())
    assert list(map(outline, read["results"])) == list(map(outline, host["results"]))
    assert [check["status"] for check in read["self_test"]] == ["ok"] * len(host["results"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("chain", "encode['chain']: wrong output: its outputs are off by"),
        ("inside", "forward['stream']: wrong output"),
        ("fed", "forward['stream']: wrong output"),
        ("cached", "forward['hello']: wrong output"),
        ("nan", "forward[0]: wrong output"),
        ("shape", "wrong output: its outputs are not the recorded ones"),
    ],
)
def test_a_broken_model_fails_the_test_and_every_report(name, words, report):
    model = f"broken_{name}.pte"
    assert report.status(model) == "failed"
    assert words in report.message(model)
    assert "wrong output" in run("bench", report.path(model), status=1).stdout
    assert "wrong output" in run("compare", *[report.path(model)] * 2, status=1).stdout


def test_a_sample_that_java_cannot_pass_on_is_checked_but_not_timed(report):
    result = report.result("masked.pte")
    assert [check["status"] for check in result["self_test"]] == ["ok", "ok"]
    assert [row["method"] for row in result["results"]] == ["forward"]


def test_a_sample_that_the_model_cannot_judge_is_reported_and_is_no_pass(report):
    assert report.status("partly.pte") == "skipped"
    assert "only the host has the check mask" in report.message("partly.pte")
    showing = "bench", report.path("partly.pte")
    run(*showing, status=1)
    assert "PARTLY CHECKED" in run(*showing, "--allow", "partly-checked").stdout


def test_a_file_without_the_one_call_still_passes(report):
    assert report.outcomes["released.pte"] == ["passed", ""]


def test_a_file_without_a_self_test_fails_and_leaves_no_result(report):
    assert "add --self-test" in report.message("old.pte")
    assert "Cannot load text.pte" in report.message("text.pte")
    for model in ("old.pte", "text.pte"):
        assert report.status(model) == "failed"
        assert not report.path(model).exists()


def test_state_is_restored_for_streams_and_where_it_overruns(report):
    assert [row["restores"] > 0 for row in report.result("inside.pte")["results"]] == [False, True]
    assert report.status("overrunning.pte") == "passed"
    assert report.result("overrunning.pte")["results"][0]["restores"] > 0
    assert report.result("cached.pte")["results"][0]["restores"] == 0


def test_figures_follow_from_the_raw_times(report):
    row = report.result("inside.pte")["results"][1]
    assert [len(process["times_us"]) for process in row["processes"]] == [6, 6]
    times = [time for process in row["processes"] for time in process["times_us"]]
    assert row["median_us"] == pytest.approx(statistics.median(times))
    assert row["p90_us"] == pytest.approx(statistics.quantiles(times, n=10, method="inclusive")[-1])
    assert row["real_time_factor"] == pytest.approx(row["median_us"] / 95_000)
    (row,) = report.result("llama.pte")["results"]
    assert row["prefill_tokens_per_s"] == pytest.approx(5e6 / row["first_token_us"])


def test_models_are_found_among_both_sets_of_assets(app, models, tmp_path):
    for source, place in (("sine", "main/assets/nets"), ("broken_nan", "androidTest/assets/nets")):
        (tmp_path / "src" / place).mkdir(parents=True)
        shutil.copy(models / f"{source}.pte", tmp_path / "src" / place / "a.pte")
    report = app.instrument(tmp_path, [], additionalTestOutputDir="gradle", seconds=0)
    statuses = {name: status for name, (status, _) in report.outcomes.items()}
    assert statuses == {"nets_a.pte": "passed", "androidTest_nets_a.pte": "failed"}  # no slash
    result = json.loads((tmp_path / "gradle/model-bundler/nets/a.pte.json").read_text())
    assert [len(x["times_us"]) for x in result["results"][0]["processes"]] == [5] * 5
    assert not list((tmp_path / "cache").iterdir())


def test_a_model_can_be_named_by_its_path_and_no_model_is_a_failure(app, models, tmp_path):
    assert [x[0] for x in app.instrument(tmp_path, []).outcomes.values()] == ["failed"]
    sine = str(models / "sine.pte")
    report = app.instrument(tmp_path, [], models=f"{sine}, absent.pte", loads=0)
    assert report.status(re.sub(r"[^\w.-]", "_", sine)[-120:]) == "passed"
    assert report.status("absent.pte") == "failed"
