"""Differences, baselines and budgets, from the command line and from pytest."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from markdown_it import MarkdownIt
from torch import nn

import bundler
import inflaters
from mobile_runtime.verdicts import Limit
from tests.support.commands import module, python, run
from tests.support.models import script
from tests.support.text import NAME


def network(width=64, last=nn.ReLU):
    return script(nn.Sequential(nn.Linear(100, 50), nn.Linear(50, width), last()))


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundler.save(network(), "old.ptl")
    bundler.save(network(80, nn.Tanh), "new.ptl")


def report(*arguments, status=0):
    return json.loads(run("size", *arguments, "--json", status=status).stdout)["models"][0]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("4 KB", 4000),
        ("4kb", 4000),
        ("4k", 4000),
        ("1.5MiB", 1_572_864),
        ("0.29 MB", 290_000),
        ("2%", 20),
        (" +2.5 % ", 25),
        ("4,096", 4096),
        ("12\u00a0bytes", 12),
        (0, 0),
    ],
)
def test_amounts(text, count):
    assert Limit.parse("max-size", text).of(1000) == count


@pytest.mark.parametrize("text", ["", "KB", "-1 KB", "1,5 MB", "1,500 KB", "0.02", "4 TBs", True])
def test_an_unclear_amount_is_refused(text):
    with pytest.raises(bundler.Error, match="max-size takes a size with its unit"):
        Limit.parse("max-size", text)


@pytest.mark.parametrize("against", ["old.ptl", "sizes.json"])
def test_a_wider_layer_is_named_first(against):
    run("size", "old.ptl", "--save-baseline", "sizes.json")
    found = report("new.ptl", "--against", against)
    difference = found["difference"]
    first = {"part": "weights/1.weight:float32", "old": 12_800, "new": 16_000, "growth": 3200}
    assert difference["changes"][0] == first
    assert difference["new_operators"] == ["aten::tanh"]
    explained = (
        sum(change["growth"] for change in difference["changes"]) + difference["renumbering"]
    )
    assert explained == Path("new.ptl").stat().st_size - Path("old.ptl").stat().st_size


@pytest.mark.slow
def test_renumbering_is_no_change():
    def save(path):
        model = nn.Sequential(nn.Linear(5, 6), nn.Conv1d(1, 1, 1), nn.Linear(6, 7))
        torch.jit.trace(model, torch.ones(1, 5))._save_for_lite_interpreter(path)

    for path in ["a.ptl", *["other.ptl"] * 30, "a much longer name.ptl"]:
        save(path)
    assert Path("a.ptl").stat().st_size < Path(path).stat().st_size
    done = run("size", path, "--against", "a.ptl", "--max-growth", "0")
    assert "no change but for" in done.stdout


def test_another_saver_is_a_change():
    network()._save_for_lite_interpreter("stock.ptl")
    changes = report("stock.ptl", "--against", "old.ptl")["difference"]["changes"]
    assert {"debug/source", "bytecode"} <= {change["part"] for change in changes}


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--max-size weights=36520", 0),
        ("--max-size weights=36519", 1),
        ("--max-size weights/1=16320", 0),
        ("--max-size weights/*.bias=519", 1),
        ("--max-size weights=50%", 1),
        ("--max-size samples=0", 0),
        ("--max-size download=1KB", 1),
        ("--max-size 1MB --max-size 1KB", 1),
        ("--max-size wieghts=1MB", 2),
        ("--max-size download=1MB --no-download", 2),
        ("--max-growth 2%", 2),
        ("--against old.ptl --max-growth 2%", 1),
        ("--against old.ptl --max-growth 4KB", 0),
        ("--against old.ptl --max-growth weights/0=0", 0),
        ("--against old.ptl --max-growth weights/1=25%", 0),
        ("--against old.ptl --max-growth weights/1=24.9%", 1),
        ("missing/*.ptl", 2),
    ],
)
def test_flags_set_the_exit_status(flags, status):
    run("size", "new.ptl", *flags.split(), status=status)


@pytest.mark.parametrize(
    ("allowed", "missing"),
    [
        ("- aten::linear\n- aten::tanh", []),
        ("- aten::linear\n- aten::tanh.out", ["aten::tanh"]),
        ("- aten::linear", ["aten::tanh"]),
        ("include_all_operators: true", []),
        (
            "operators:\n  aten::linear: {}\n  aten::tanh.out: {include_all_overloads: false}",
            ["aten::tanh"],
        ),
    ],
)
def test_allowed_operators(allowed, missing):
    Path("ops.yaml").write_text(allowed)
    found = report("new.ptl", "--ops-allowed", "ops.yaml", status=bool(missing))
    assert found["missing_operators"] == missing
    run("size", "new.ptl", "--ops-allowed", "ops.yaml", status=bool(missing))


def test_operators_that_only_samples_need_are_named_as_such():
    run("size", "old.ptl", "-o", "ops.yaml")
    bundler.save(bundler.bundle("old.ptl", [(inflaters.randn(100),)]), "bundled.ptl")
    done = run("size", "bundled.ptl", "--ops-allowed", "ops.yaml", status=1)
    assert "only the samples need" in done.stdout


@pytest.mark.parametrize(
    ("entry", "status", "words"),
    [
        ('path = "*.ptl"\nmax-size = "38 KB"', 1, "1 of 2 over budget"),
        ('path = ["old.ptl"]\nmax-size = 38_000', 0, "1 budget kept"),
        ('path = "*.pte"\nmax-size = 1', 2, "budget 1: No file matches"),
        ('path = "*.ptl"\nmax_size = 1', 2, "Did you mean 'max-size'"),
        ('path = "*.ptl"', 2, "sets no limit"),
        ('path = "new.ptl"\nmax-growth = "1%"\nagainst = "old.ptl"', 1, "weights/1.weight"),
    ],
)
def test_budgets_in_pyproject(entry, status, words, monkeypatch):
    Path("pyproject.toml").write_text(f"[[tool.model-bundler.budget]]\n{entry}")
    Path("deeper").mkdir()
    monkeypatch.chdir("deeper")
    assert words in run("size", status=status).output


def test_a_baseline_keeps_other_models_and_overwrites_nothing_else():
    for name in ("old.ptl", "new.ptl"):
        run("size", name, "--save-baseline", "sizes.json")
    assert list(json.loads(Path("sizes.json").read_text())["models"]) == ["new.ptl", "old.ptl"]
    run("size", "*.ptl", "--against", "sizes.json", "--max-growth", "0")
    before = Path("old.ptl").read_bytes()
    run("size", "new.ptl", "--save-baseline", "old.ptl", status=2)
    run("size", "new.ptl", "--against", "sizes.json", "-o", "sizes.json", status=2)
    assert Path("old.ptl").read_bytes() == before


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace("old.ptl", "caf\u00e9.ptl").encode("cp1252"), "not UTF-8"),
        (lambda text: f"// sizes\n{text}".encode(), "not a size baseline (JSON is malformed"),
    ],
)
def test_a_baseline_that_an_editor_spoilt_is_refused_and_stays(edit, words):
    run("size", "old.ptl", "--save-baseline", "sizes.json")
    Path("sizes.json").write_bytes(spoilt := edit(Path("sizes.json").read_text()))
    for flag in ("--against", "--save-baseline"):
        assert words in run("size", "old.ptl", flag, "sizes.json", status=2).stderr
    assert Path("sizes.json").read_bytes() == spoilt


def test_markdown_keeps_text_as_text():
    bundler.save(
        bundler.bundle("old.ptl", [bundler.Sample((torch.randn(100),), name=NAME)]), "b.ptl"
    )
    text = run("size", "b.ptl", "--against", "old.ptl", "--format", "markdown").stdout
    tokens = MarkdownIt().enable("table").parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert f"samples/forward/{NAME}/input".replace("\n", "\\n") in [c.content for c in inline]


def run_pytest(*arguments):
    """Without the plugins of other packages, which take longer to load than these tests to run."""
    with mock.patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"):
        return module("pytest", "-p", "xdist", "-p", "model_bundler", *arguments)


PLUGIN_TESTS = """
def test_the_download_is_small(assert_size):
    assert_size("model.ptl", "80 KB", part="download")

def test_samples_cost_little(assert_sample_growth):
    assert_sample_growth("model.ptl", "5 KB")

def test_the_weights_have_not_grown(assert_size_baseline):
    assert_size_baseline("model.ptl", "sizes.json", part="weights")
"""


@pytest.mark.slow
def test_a_project_passes_under_pytest_then_fails_then_is_refreshed():
    def size(status):
        run("size", "model.ptl", "--against", "sizes.json", "--max-growth", "2%", status=status)

    samples = [bundler.Sample((inflaters.randn(100),), name="noise")]
    bundler.save(bundler.bundle("old.ptl", samples), "model.ptl")
    Path("test_model.py").write_text(PLUGIN_TESTS)
    run("size", "model.ptl", "--save-baseline", "sizes.json")
    done = run_pytest("-v", "-n2", "--bundled-samples=model.ptl")
    assert "4 passed" in done.stdout, done.stdout
    assert "model.ptl::forward[noise]" in done.stdout

    bundler.save(bundler.bundle("new.ptl", samples), "model.ptl")
    before = Path("sizes.json").read_text()
    size(status=1)
    done = run_pytest("-k", "grown")
    assert "1 failed, 2 deselected" in done.stdout
    assert "weights/1.weight:float32  grew" in done.stdout
    assert Path("sizes.json").read_text() == before
    done = run_pytest("-k", "grown", "--update-size-baselines")
    assert "Wrote the size baseline" in done.stdout
    size(status=0)


@pytest.mark.slow
def test_a_wrong_sample_fails_only_its_own_test():
    samples = [bundler.Sample((inflaters.randn(100),), name="noise"), (torch.zeros(3),)]
    bundler.save(bundler.bundle("old.ptl", samples, expect=None), "b.ptl")
    assert "2 failed" in run_pytest("--bundled-samples", "b.ptl").stdout
    done = run_pytest("--bundled-samples", "b.ptl", "--bundled-allow", "partly-checked")
    assert "1 failed, 1 passed, 1 warning" in done.stdout
    assert "FAILED b.ptl::forward[1]" in done.stdout
    done = run_pytest("--bundled-samples", "*.pte", "-n2")
    assert (done.returncode, "No file matches" in done.stderr) == (4, True)


@pytest.mark.slow
def test_workers_share_a_baseline():
    Path("test_many.py").write_text(
        "import pytest, shutil\n"
        "@pytest.mark.parametrize('n', range(30))\n"
        "def test_one(n, assert_size_baseline):\n"
        "    assert_size_baseline(shutil.copy('old.ptl', f'{n}.ptl'), 'sizes.json')\n"
    )
    assert "30 failed" in run_pytest("--tb=no").stdout  # never written silently
    assert run_pytest("-n2", "--update-size-baselines").returncode == 0
    assert "30 passed" in run_pytest().stdout


@pytest.mark.slow
def test_the_plugin_costs_other_projects_nothing():
    Path("test_other.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'bundler.pytest_plugin' in sys.modules\n"
        "    assert not {'torch', 'numpy', 'msgspec'} & set(sys.modules)\n"
    )
    assert "1 passed" in python("-m", "pytest").stdout
