"""Every format shows the same result, and users' text stays text in each."""

import csv
import io
import json

import numpy as np
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from PIL import Image

from bundler.cli.size import SIZE_FORMATS
from bundler.reports.formats import WRITERS, render
from mobile_runtime.stats.ratios import compare_times
from mobile_runtime.wire.results import Benchmark, Comparison, OperatorTime
from tests.support.browser import browse
from tests.support.reports import MACHINE, comparison
from tests.support.text import NAME
from tests.support.timings import noisy, timing

OPERATORS = [OperatorTime(name=NAME, calls=1, time_us=9.0, share=1.0)]
OLD, NEW = (
    replace(timing(noisy(np.random.default_rng(0)) * factor), sample=NAME, operators=OPERATORS)
    for factor in (1, 1.2)
)
COMMON = {"machines": [MACHINE], "failures": [], "notes": [NAME]}
BENCHMARK = Benchmark(model=NAME, results=[OLD], **COMMON)
COMPARISON = Comparison(
    old="a",
    new=NAME,
    interleaved=True,
    max_slowdown=0.02,
    ok=False,
    results=[compare_times(OLD, NEW, 1, interleaved=True)],
    **COMMON,
)


def test_the_flag_offers_every_format():
    assert {*WRITERS, "json"} == set(SIZE_FORMATS)


def test_the_table_shows_the_machine():
    assert "(c, r, g, 41 °C, battery 80%), 1 thread" in render(BENCHMARK, "table")
    verdict = render(comparison("2%"), "table").splitlines()[-1]
    assert verdict == "FAILED: 1 of 1 clearly more than 2% slower, 1 of 1 pass their checks"


def test_csv():
    (row,) = csv.DictReader(io.StringIO(render(BENCHMARK, "csv")))
    assert (row["sample"], float(row["median_us"])) == (f"'{NAME}", OLD.median_us)
    (row,) = csv.DictReader(io.StringIO(render(COMPARISON, "csv")))
    assert (float(row["ratio"]), float(row["new_median_us"])) == (pytest.approx(1.2), NEW.median_us)


@pytest.mark.parametrize("result", [BENCHMARK, COMPARISON])
def test_markdown(result):
    tokens = MarkdownIt().enable("table").parse(render(result, "markdown"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert NAME.replace("\n", "\\n") in [child.content for child in inline]


def test_github_action_benchmark():
    (entry,) = json.loads(render(BENCHMARK, "github-action-benchmark"))
    assert (NAME in entry["name"], entry["unit"], entry["value"]) == (True, "us", OLD.median_us)


@pytest.mark.tools
def test_the_page_in_a_browser(tmp_path):
    page = tmp_path / "report.html"
    page.write_text(render(COMPARISON, "html"))
    document = browse(page, "--dump-dom")
    assert "&lt;/script&gt;" in document
    assert "<script" not in document
    assert " src=" not in document
    assert document.count("<svg") == 2
    browse(page, f"--screenshot={tmp_path / 'page.png'}")
    red, _, blue = np.array(Image.open(tmp_path / "page.png").convert("RGB"), int).transpose(
        2, 0, 1
    )
    assert min((red > blue + 80).sum(), (blue > red + 80).sum()) > 2000  # both sides are drawn
