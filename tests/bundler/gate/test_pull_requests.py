"""In a repository with several models, `gate` stops each bad commit, and names the model."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from torch import nn

import bundler
from tests.support.commands import run
from tests.support.gates import (
    SAMPLES,
    ClampedScorer,
    Scorer,
    commit,
    configure,
    gate,
    git,
    said,
    save,
    stopped,
    table,
)
from tests.support.programs import program

pytestmark = pytest.mark.slow
SCORER, OTHER, LAYER = "models/scorer.ptl", "models/other.ptl", "models/layer.pte"
ROUNDS = 80  # so that a call takes long enough to be timed well


def save_layer(path, **options):
    torch.manual_seed(0)
    exported = program({"forward": (nn.Linear(64, 8), (torch.ones(1, 64),))}, **options)
    bundler.save(exported, path)
    run("add", path, "-i", "randn:1x64", "-o", path)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save(folder / "scorer.ptl", Scorer(rounds=ROUNDS))
    save(folder / "other.ptl", Scorer(seed=5))
    save_layer(folder / "layer.pte")
    return folder


@pytest.fixture
def branch(models):
    git("init", "-q")
    shutil.copytree(models, "models")
    configure(
        table("budget", path="models/*", part="download", max_growth="2 KB"),
        path="models/*",
        max_slowdown="200%",
        processes=4,
        runs=20,
    )
    commit("Add the models")
    git("switch", "-qc", "change")


BAD_COMMITS = {
    "wrong answers, recorded afresh": (
        lambda: save(SCORER, Scorer(seed=1, rounds=ROUNDS)),
        {SCORER: {"changed-answers"}},
        "forward['noise'], against the baseline: the answers differ",
    ),
    "a larger download of a file as large": (
        lambda: save(SCORER, Scorer(rounds=ROUNDS, padding=torch.randn(20_000))),
        {SCORER: {"larger"}},
        "The download grew by",
    ),
    "a slower method": (
        lambda: save(SCORER, Scorer(rounds=30 * ROUNDS)),
        {SCORER: {"slower"}},
        "forward['noise'], max-slowdown 200%",
    ),
    "a new operator": (
        lambda: save(SCORER, ClampedScorer()),
        {SCORER: {"new-operator"}},
        "aten::clamp",
    ),
    "a sample removed": (
        lambda: save(SCORER, Scorer(rounds=ROUNDS), {"noise": SAMPLES["noise"]}),
        {SCORER: {"sample-removed"}},
        "forward['ones'] was removed",
    ),
}


@pytest.mark.parametrize("name", BAD_COMMITS)
def test_a_bad_commit_is_stopped_by_name(name, branch):
    change, expected, words = BAD_COMMITS[name]
    change()
    commit(name)
    rows = gate(status=1)
    assert stopped(rows) == expected
    assert words in said(rows[SCORER])
    assert [rows[other]["state"] for other in (OTHER, LAYER)] == ["unchanged"] * 2


def test_a_new_backend_is_stopped_by_name_until_it_is_listed(branch):
    save_layer(LAYER, xnnpack=True)
    commit()
    configure(path="models/*")  # how fast a delegate starts is beside the point
    rows = gate(status=1)
    assert stopped(rows) == {LAYER: {"new-backend"}}
    assert "XnnpackBackend" in said(rows[LAYER])
    configure(path=LAYER, backends_allowed=["XnnpackBackend"])
    gate(status=0)


def test_a_harmless_commit_passes_and_only_its_model_is_timed(branch):
    save(SCORER, Scorer(rounds=ROUNDS), note="Exported again.")
    Path("README.md").write_text("An app.\n")
    commit()
    rows = gate("-o", "gate.md", "-o", "junit.xml", status=0)
    assert [name for name, row in rows.items() if row["comparison"]] == [SCORER]
    assert rows[SCORER]["comparison"]["old"] == f"main:{SCORER}"
    assert [row["verification"]["complete"] for row in rows.values()] == [True] * 3
    assert [row["reasons"] for row in rows.values()] == [[]] * 3
    assert "OK" in Path("gate.md").read_text()
    assert not ElementTree.parse("junit.xml").findall(".//failure")
