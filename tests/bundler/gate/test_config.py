"""A mistake in the config never reads as a pass."""

from pathlib import Path

import pytest
import torch

from tests.support.commands import run
from tests.support.gates import Scorer, configure, gate, said, save, stopped, table


@pytest.fixture(autouse=True)
def models(put):
    put("models/a.ptl", bare=True)
    put("released/a.ptl", bare=True)


def lenient(*further, **keys):
    configure(*further, **{"against": "released", "allow": "no-samples", **keys})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"max_slowdwon": "3%"}, "Did you mean 'max-slowdown'?"),
        ({"max_slowdown": 3}, "percent sign"),
        ({"max_slowdown": "0.03"}, "percent sign"),
        ({"max_slowdown": "-5%"}, "from 0% up"),
        ({"path": "models/**.ptl"}, "would not reach into folders"),
        ({"max_growth": "lots"}, "takes a size with its unit"),
        ({"max_growth": []}, "max-growth cannot be []"),
        ({"ops_allowed": 3}, "ops-allowed"),
        ({"max_p90": "fast"}, "max-p90"),
        ({"max_p90": "5%", "measure": "instructions"}, "second gate"),
        ({"threads": 2, "measure": "instructions"}, "second gate"),
        ({"measure": "instruction"}, "Did you mean 'instructions'?"),
        ({"path": None}, "names no model"),
        ({"path": []}, "path cannot be []"),
        ({"check": "top5"}, "Write topk:5"),
        ({"device": "phone"}, "'phone' is no device"),
        ({"device": []}, "device cannot be []"),
        ({"allow": "inconclusiv"}, "Did you mean 'inconclusive'?"),
        ({"allow": "wrong-answers"}, "cannot be allowed"),
        ({"against": "git:"}, "Give it a folder"),
        ({"seconds": 1}, "runs takes the place of seconds"),
    ],
)
def test_a_wrong_key_or_value_is_refused_with_its_place(keys, words):
    lenient(**keys)
    message = run("gate", status=2).stderr
    assert "pyproject.toml, gate 1: " in message
    assert words in message


@pytest.mark.parametrize(
    "heading",
    [
        "tool.model-bundler.gates",
        "tool.model_bundler.gate",
        "tool.modelbundler.gate",
        "tool.model-bundle.budget",
        "tools.model-bundler.gate",
        "model-bundler.gate",
        "gate",
    ],
)
def test_a_mistyped_heading_is_refused_though_another_gate_passes(heading):
    lenient(f'[[{heading}]]\npath = "other/*.ptl"\n')
    assert "gate" in run("gate", status=2).stderr


@pytest.mark.parametrize("folder", ["models/old", "models/old/"])
def test_a_folder_can_be_excluded_and_kinds_allowed_with_commas(folder, put):
    put("models/old/deep/b.ptl", bare=True)
    lenient(path="models/**/*.ptl", exclude=folder, allow="no-samples, new")
    assert gate(status=0).keys() == {"models/a.ptl"}


def test_other_tools_are_left_alone():
    lenient("[tool.ruff]\nx = 1\n[tool.model-builder]\ny = 1\n[tool.bundler]\nz = 1\n")
    assert gate(status=0)["models/a.ptl"]["state"] == "unchanged"


def test_a_project_without_a_gate_does_not_pass():
    assert "no pyproject.toml" in run("gate", status=2).stderr
    Path("pyproject.toml").write_text(table("budget", path="models/a.ptl", max_size="1 MB"))
    assert "has no gate" in run("gate", status=2).stderr


def test_flags_that_a_script_left_empty_are_not_taken_for_the_defaults():
    lenient()
    for against in ("", "git:"):
        assert "Give it a folder" in run("gate", "--against", against, status=2).stderr
    assert "write git: in front" in run("gate", "--against", "origin/main", status=2).stderr
    gate("--allow", "", status=0)


@pytest.mark.parametrize("path", ["model/*.ptl", "models/*.PTL", "models/b.ptl", "models"])
def test_a_path_that_matches_nothing_fails_and_the_rest_is_checked(path):
    lenient(path=["models/a.ptl", path], against="released/a.ptl")
    rows = gate(status=1)
    assert stopped(rows) == {path: {"no-match"}}
    assert rows["models/a.ptl"]["state"] == "unchanged"


def test_deleting_every_model_fails_even_if_deleting_is_allowed():
    lenient(allow="deleted")
    Path("models/a.ptl").unlink()
    assert stopped(gate(status=1)) == {"models/*.ptl": {"no-match"}}


def test_a_model_that_no_gate_names_is_pointed_out_unless_it_is_excluded(put):
    put("models/b.pt", bare=True)
    lenient()
    assert "No gate names 1 model beside these: models/b.pt" in run("gate").stdout
    lenient(path="models/*", exclude="models/b.*")
    assert "b.pt" not in run("gate").stdout


def test_budgets_hold_for_unchanged_models_and_for_files_without_a_gate(put):
    put("extra/b.ptl", bare=True)
    lenient(table("budget", path="*/[ab].ptl", part="weights", max_size="1 KB"))
    rows = gate(status=1)
    names = ["models/a.ptl", "extra/b.ptl", "released/a.ptl"]
    assert stopped(rows) == {name: {"over-budget"} for name in names}
    assert "96.4 kB; the limit is 1.0 kB" in said(rows["extra/b.ptl"])  # 24,096 floats


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"path": "model/*.ptl", "max_size": "1 MB"}, {"pyproject.toml": {"no-match"}}),
        ({"part": "wieghts", "max_size": "1 MB"}, {"models/a.ptl": {"budget-unchecked"}}),
        ({"max_growth": 0, "against": "lost.json"}, {"models/a.ptl": {"budget-unchecked"}}),
        ({"max_growth": 0, "against": "models/a.ptl"}, {"models/a.ptl": {"budget-unchecked"}}),
        ({"part": "code", "max_size": "102%"}, {"models/a.ptl": {"partly-checked"}}),
        ({"ops_allowed": "lost.yaml"}, {"models/a.ptl": {"budget-unchecked"}}),
        ({"path": "released/a.ptl", "max_growth": 0}, {"released/a.ptl": {"budget-unchecked"}}),
    ],
)
def test_a_budget_that_cannot_be_checked_fails(keys, expected):
    lenient(table("budget", **{"path": "models/a.ptl", **keys}))
    assert stopped(gate(status=1)) == expected


def test_a_ban_on_what_is_absent_holds():
    lenient(max_size=["extra/notes.txt=0", "*:float64=0"])
    gate(status=0)


def test_a_budget_keeps_its_own_baseline(put):
    run("size", "models/a.ptl", "--save-baseline", "sizes.json")
    for folder in ("models", "released"):
        save(f"{folder}/a.ptl", Scorer(padding=torch.zeros(21_000)), {})
    lenient(table("budget", path="models/a.ptl", max_growth="100 B", against="sizes.json"))
    row = gate(status=1)["models/a.ptl"]
    assert "The file grew by 4.0 kB over sizes.json" in said(row)


def test_a_list_of_operators_is_held_to():
    Path("operators.yaml").write_text("- aten::relu\n")
    lenient(ops_allowed="operators.yaml")
    rows = gate(status=1)
    assert stopped(rows) == {"models/a.ptl": {"not-listed"}}
    assert "aten::matmul" in said(rows["models/a.ptl"])
