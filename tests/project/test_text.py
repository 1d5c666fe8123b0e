"""Users' text passes unchanged through generated code, devices, file names and every report."""

import csv
import html
import io
import json
import os
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt

import bundler
import mobile_runtime
from bundler.support.text import printable
from tests.support.commands import python, run
from tests.support.paths import FIXTURES
from tests.support.reports import Page
from tests.support.saving import lite

TEXTS = [
    'it\'s "quoted" \\',
    "{0} {{ 7*7 }} {% raw %}",
    "two\nlines",
    "$(touch x) `touch x`",
    "</script><script>alert(1)</script>",
    "=1+1",
    "../../up",
    "猫 مرحبا 🐈 | *b* [a](b)",
]
NAME = "a 'b\" $(touch x) {c} <i>=1 猫\n"


@pytest.fixture(scope="module", params=[".ptl", ".pte"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / f"{NAME}{request.param}"
    samples = [bundler.Sample((torch.ones(1, 4),), name=text, note=text) for text in TEXTS]
    bundler.save(bundler.bundle(FIXTURES / f"exported{request.param}", samples), path)
    return path


def check_page(source, texts=TEXTS):
    page = Page(source)
    assert not page.tags & {"script", "a", "em"}
    assert [
        text for text in texts if text not in page.text and printable(text) not in page.text
    ] == []


def test_generated_code():
    exported = bundler.export(
        lambda x: x[TEXTS[0]] + x[TEXTS[2]],
        [dict.fromkeys(TEXTS, torch.ones(1))],
        [bundler.Sample((dict.fromkeys(TEXTS, torch.ones(1)),), note=text) for text in TEXTS],
        constants={"labels": TEXTS},
    )
    device = lite(exported)
    assert device.run_method("labels") == TEXTS
    assert list(device.run_method("get_bundled_input_for_forward", 1)[0]) == TEXTS
    assert (
        device.run_method("get_bundled_inputs_functions_and_info")["forward"]["info"][1:] == TEXTS
    )


def test_inspect_and_extract(model, tmp_path):
    (method,) = json.loads(run("inspect", model, "--json").stdout)["methods"]
    assert [(s["name"], s["note"]) for s in method["samples"]] == list(
        zip(TEXTS, TEXTS, strict=True)
    )
    run("extract", model, "-o", tmp_path / "a/b")
    index = json.loads((tmp_path / "a/b/samples.json").read_text())
    assert [sample["name"] for sample in index["samples"]] == TEXTS
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.npy")]
    assert [file.parents[1] for file in files] == [Path("a/b/forward")] * len(TEXTS)


def test_the_runner_and_every_report_of_a_run(model, runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    device = ("--device", "native", "--runner", runner)
    run("bench", model, *device, "--runs", "2", "--processes", "2", "-o", "saved.json")
    assert mobile_runtime.verify(model, device="native", runner=runner, sample=TEXTS[2]).complete
    for words in (
        ["verify", model, *device],
        ["bench", "saved.json"],
        ["compare", *["saved.json"] * 2],
    ):

        def report(kind, words=words):
            return run(*words, "--format", kind).stdout

        assert [row["sample"] for row in json.loads(report("json"))["results"]] == TEXTS
        cells = [row["sample"] for row in csv.DictReader(io.StringIO(report("csv")))]
        assert cells == [f"'{text}" if text[0] == "=" else text for text in TEXTS]
        check_page(report("html"))
        check_page(MarkdownIt("commonmark").enable("table").render(report("markdown")))
        check_page(html.escape(report("table")))
    assert [path.name for path in tmp_path.iterdir()] == ["saved.json"]


def test_every_report_of_size(model):
    def report(kind):
        return run("size", model, "--top", "99", "--format", kind).stdout

    assert all(f"samples/forward/{text}/x" in json.loads(report("json"))["parts"] for text in TEXTS)
    check_page(report("html"), [*TEXTS, NAME])
    check_page(MarkdownIt("commonmark").enable("table").render(report("markdown")), [*TEXTS, NAME])


@pytest.mark.slow
def test_piped_output_is_utf_8_in_any_locale(model):
    done = python(
        "-m", "bundler", "inspect", model, "--json", env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert [sample["name"] for sample in json.loads(done.stdout)["methods"][0]["samples"]] == TEXTS
