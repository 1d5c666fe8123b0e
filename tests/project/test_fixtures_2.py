"""What users stored in format 2 opens whole. Never regenerate these files."""

import json

import pytest

import bundler
import mobile_runtime
from mobile_runtime.formats.table import bundle_of
from tests.support.commands import run
from tests.support.models import defined
from tests.support.paths import FIXTURES

FORMAT_2 = FIXTURES.with_name("2")
NAMES = {"close", "small", "top1", "topk", "sqnr", "cosine", "mask", "equal", "boxes", "written"}
TOKENS = [0, 0, 5, 2, 6, 5, 2, 4, 0, 0, 1, 0]
BROKEN = """
def forward(self, x):
  return x * -2
def whole(self, x):
  return (x * 50).long()
def detect(self, x):
  return x[:, :4] + 9, x[:, 4]
def written(self, x):
  return x.add_(2).sum() - 3
def step(self, x, hidden):
  return x.sum() + hidden, hidden * 0.4 + x.mean()
"""


@pytest.mark.parametrize("name", ["lite.ptl", "torchscript.pt"])
def test_each_check_and_scenario_passes_its_model_and_fails_a_broken_one(name, tmp_path):
    path, broken = FORMAT_2 / name, tmp_path / name
    assert bundle_of(path).manifest.version == 2
    statuses = {row.sample: row.status for row in mobile_runtime.verify(path).results}
    assert statuses == dict.fromkeys([*NAMES, "chain", "stream"], "ok")
    bundler.save(defined(BROKEN), broken)
    rows = {row.sample: row for row in mobile_runtime.verify(broken, samples=path).results}
    assert {row.status for row in rows.values()} == {"wrong output"}
    assert rows["stream"].detail.startswith("chunk 1 of 10")


@pytest.mark.parametrize("samples", [None, FORMAT_2 / "companion.pte"])
def test_a_generation(samples):
    (row,) = mobile_runtime.verify(FORMAT_2 / "generation.pte", samples=samples).results
    assert (row.sample, row.status, row.tokens) == ("prompt", "ok", TOKENS)


def test_a_spec(ptl):
    run("add", FORMAT_2 / "lite.ptl", "--replace", "--spec", FORMAT_2 / "samples.toml", "-o", ptl)
    scenarios = json.loads(run("inspect", ptl, "--json").stdout)["scenarios"]
    assert [[step["calls"] for step in x["steps"]] for x in scenarios] == [[1, 1], [3]]
    assert [x["checks"] for x in scenarios] == [["sqnr:60"]] * 2
    assert mobile_runtime.verify(ptl).complete


def test_a_result_and_a_baseline():
    saved = FORMAT_2 / "benchmark.json"
    (row,) = mobile_runtime.compare(saved, saved).results
    stored = json.loads(saved.read_text())["results"][0]
    assert (row.ratio, row.old.decode_tokens_per_s) == (1, stored["decode_tokens_per_s"])
    sizes = run("size", FORMAT_2 / "generation.pte", "--against", FORMAT_2 / "sizes.json", "--json")
    assert json.loads(sizes.stdout)["models"][0]["difference"]["changes"] == []
