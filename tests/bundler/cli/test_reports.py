"""One run writes several reports, on several models."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from junitparser import JUnitXml
from msgspec.structs import replace

from tests.support.commands import run
from tests.support.paths import FIXTURES
from tests.support.reports import OLD, benchmark, workflow_commands

QUICK = ("--processes", 1, "--runs", 1, "--warmup", 0)


@pytest.fixture(autouse=True)
def files(inside, monkeypatch):
    for name in ("a.ptl", "b.ptl"):
        shutil.copy(FIXTURES / "exported.ptl", name)
    Path("cut.ptl").write_bytes(Path("a.ptl").read_bytes()[:500])
    for name in ("GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)


def read_json(path):
    return json.loads(Path(path).read_text())


def test_an_unreadable_model_does_not_hide_the_others():
    outputs = ["-o", "r.json", "-o", "r.xml", "-o", "r.md"]
    done = run("verify", "cut.ptl", "a.ptl", "./a.ptl", "no/*.pte", *outputs, status=2)
    assert done.stdout.endswith("FAILED: 2 failed, 1 ok of 3 models\n")
    assert "No file matches no/*.pte" in done.stderr
    saved = read_json("r.json")
    assert (saved["kind"], saved["ok"]) == ("batch", False)
    assert [(own["model"], own["ok"]) for own in saved["models"]] == [("a.ptl", True)]
    assert [own["model"] for own in saved["failures"]] == ["cut.ptl", "no/*.pte"]
    assert JUnitXml.fromfile("r.xml").errors == 2
    assert "is a result of verify" in run("bench", "r.json", status=2).stderr


def test_the_result_of_several_is_read_again():
    first = run("bench", "a.ptl", "cut.ptl", "--sample", "known", *QUICK, "-o", "r.json", status=2)
    again = run("bench", "r.json", "-o", "github-action-benchmark=history.json", status=2)
    assert again.stdout == first.stdout
    assert "is a batch of models" in run("compare", "r.json", "r.json", status=2).stderr
    assert [entry["name"] for entry in read_json("history.json")] == [
        "a.ptl: forward[known] on local, 1 thread"
    ]


def test_one_name_keeps_its_json_and_a_pattern_always_gives_a_batch():
    shutil.copy(FIXTURES / "benchmark.json", "saved.json")
    one = json.loads(run("bench", "saved.json", "--json").stdout)
    assert one["kind"] == "benchmark"
    assert json.loads(run("bench", "sav*.json", "--json").stdout)["models"] == [one]


def test_the_same_warning_for_many_samples_is_printed_once():
    rows = [
        replace(OLD, sample=n, warnings=[f"{10 + n % 7}% of calls are outliers."])
        for n in range(40)
    ]
    rows.append(replace(OLD, sample="cat", warnings=["x has denormal values."]))
    Path("saved.json").write_text(benchmark(*rows).to_json())
    assert [line for line in run("bench", "saved.json").stdout.splitlines() if "Warn" in line] == [
        "Warning: forward[6]: 16% of calls are outliers. "
        "Likewise for forward[0], forward[1], forward[2] and 36 more.",
        "Warning: forward['cat']: x has denormal values.",
    ]


def test_size_as_csv_and_as_history():
    total = os.path.getsize("a.ptl")
    outputs = ["-o", "r.csv", "-o", "github-action-benchmark=history.json"]
    run("size", "a.ptl", "b.ptl", "--max-size", total - 1, *outputs, status=1)
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    own = [row for row in rows if row["model"] == "b.ptl"]
    assert sum(int(row["bytes"]) for row in own if row["kind"] == "part") == total
    assert [row["outcome"] for row in own if row["kind"] == "check"] == ["failed"]
    history = read_json("history.json")
    assert {"name": "b.ptl: total", "unit": "bytes", "value": total} in history
    assert len({entry["name"] for entry in history}) == len(history)


def test_size_goes_on_past_an_unreadable_model_and_saves_nothing_incomplete():
    outputs = ["--save-baseline", "sizes.json", "-o", "operators.yaml", "--json"]
    report = json.loads(run("size", "*.ptl", *outputs, status=2).stdout)
    assert [model["model"] for model in report["models"]] == ["a.ptl", "b.ptl"]
    assert (report["ok"], report["failures"][0]["model"]) == (False, "cut.ptl")
    assert sorted(os.listdir()) == ["a.ptl", "b.ptl", "cut.ptl"]


def test_prune_drops_only_the_models_whose_files_are_gone():
    Path("deep").mkdir()
    shutil.copy("a.ptl", "c.ptl")
    run("size", "a.ptl", "b.ptl", "c.ptl", "--save-baseline", "deep/sizes.json")
    saved = read_json("deep/sizes.json")
    saved["models"]["test_it.py::test_size"] = saved["models"]["../a.ptl"]
    Path("deep/sizes.json").write_text(json.dumps(saved))
    Path("deep/test_it.py").touch()
    os.remove("c.ptl")
    run("size", "a.ptl", "--save-baseline", "deep/sizes.json")
    assert "../c.ptl" in read_json("deep/sizes.json")["models"]
    done = run("size", "a.ptl", "--save-baseline", "deep/sizes.json", "--prune")
    assert "Dropped ../c.ptl" in done.stderr
    kept = ["../a.ptl", "../b.ptl", "test_it.py::test_size"]
    assert list(read_json("deep/sizes.json")["models"]) == kept


def test_github_appends_to_the_summary_and_leaves_stdout_to_json(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary")
    Path("summary").write_text("Built.")
    done = run("size", "a.ptl", "--max-size", "1KB", "--github", "--json", status=1)
    assert not json.loads(done.stdout)["ok"]
    ((level, properties, _),) = workflow_commands(done.stderr)
    assert (level, properties["file"]) == ("error", "a.ptl")
    run("size", "a.ptl", "--max-size", "1MB", "--github", "-o", "summary")
    lines = Path("summary").read_text().splitlines()
    assert [line for line in lines if line.startswith(("Built", "###"))] == [
        "Built.",
        "### ❌ FAILED: 1 of 1 over budget",
        "### ✅ OK: 1 budget kept",
    ]


@pytest.mark.parametrize("command", ["verify", "bench", "size", "compare no.ptl"])
def test_an_error_replaces_an_earlier_verdict_and_no_saved_result(command):
    run("size", "a.ptl", "--max-size", "1MB", "-o", "r.md", "-o", "r.xml", "-o", "r.json")
    saved = Path("r.json").read_text()
    run(*command.split(), "cut.ptl", "-o", "r.md", "-o", "r.xml", "-o", "r.json", status=2)
    assert Path("r.md").read_text().startswith("### ❌ FAILED: no results for cut.ptl")
    assert JUnitXml.fromfile("r.xml").errors == 1
    assert Path("r.json").read_text() == saved


def test_a_budget_that_cannot_be_read_fails_the_report_too():
    Path("pyproject.toml").write_text('[[tool.model-bundler.budget]]\npath = "*.pte"\nmax-size = 1')
    run("size", "-o", "r.md", status=2)
    assert "No file matches" in Path("r.md").read_text()


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("size a.ptl -o r.md -o junit=./r.md", "Two reports would go to"),
        ("size a.ptl --format csv -o r.md -o r.txt", "Write -o csv=r.md"),
        ("size a.ptl -o r.md -o json=b.ptl", "End the report's name"),
        ("size a.ptl -o r.md -o no/r.xml", "its folder does not exist"),
        ("size a.ptl --prune", "--save-baseline"),
        ("verify a.ptl b.ptl --samples c.ptl --record", "one model's outputs"),
    ],
)
def test_a_slip_is_refused_before_anything_is_written(words, remedy):
    assert remedy in run(*words.split(), status=2).stderr
    assert sorted(os.listdir()) == ["a.ptl", "b.ptl", "cut.ptl"]
