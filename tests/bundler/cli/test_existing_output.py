"""Running a command again never replaces recorded answers, or drops samples, by accident."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from mobile_runtime.formats import bundle_of
from tests.support.commands import run
from tests.support.gates import commit, git, isolate_git
from tests.support.models import script
from tests.support.programs import program
from tests.support.sequences import Plain

pytestmark = pytest.mark.usefixtures("inside")
OUT = Path("out.ptl")


def layer(seed=0, scale=1.0):
    torch.manual_seed(seed)
    made = nn.Linear(4, 3).eval()
    made.weight.data *= scale
    return made


def export(*arguments, **options):
    bundler.save(script(layer(*arguments, **options)), "m.ptl")


def add(*flags, name="cat", value="randn:1x4", model="m.ptl", status=0):
    return run("add", model, "-i", value, "--name", name, "-o", OUT, *flags, status=status)


def answers(path=OUT):
    manifest = bundle_of(path).manifest
    return {
        name: manifest.sample(key).expectation for (_, name), key in manifest.by_label().items()
    }


@pytest.fixture
def recorded():
    export()
    add()
    return answers()


@pytest.mark.parametrize("flags", [(), ("--check", "sqnr:25"), ("--expect", "full")])
def test_a_broken_export_does_not_replace_the_answers(recorded, flags):
    before = OUT.read_bytes()
    export(seed=1)
    said = add(*flags, status=1).stderr
    assert "does not give the answers in out.ptl" in said
    assert "--record" in said
    assert OUT.read_bytes() == before


@pytest.mark.parametrize("flags", [("--record",), ("--replace",), ("--allow", "changed-answers")])
def test_new_answers_can_be_accepted(recorded, flags):
    export(seed=1)
    assert "wrong output" not in add(*flags).output
    assert answers() != recorded
    assert mobile_runtime.verify(OUT).ok


def test_small_changes_cannot_add_up(recorded):
    export(scale=1 + 6e-5)
    add()
    assert answers() == recorded
    export(scale=1 + 6e-4)
    add(status=1)


def test_not_running_the_model_keeps_the_answers_that_would_fail_it(recorded):
    export(seed=1)
    add("--expect", "none")
    assert answers() == recorded
    assert not mobile_runtime.verify(OUT).ok


def test_a_wider_tolerance_applies_to_the_answers_in_the_output(recorded):
    export(scale=1.01)
    add("--rtol", 0.05)
    assert mobile_runtime.verify(OUT).ok


@pytest.mark.slow
def test_another_check_applies_to_the_answers_in_the_output(recorded):
    export(scale=1.01)
    assert "a check such as top1 or sqnr:25" in add(status=1).stderr
    add("--check", "sqnr:25")
    export(scale=1.3)
    assert "such as" not in add("--check", "sqnr:30", status=1).stderr


@pytest.mark.slow
def test_each_flag_that_a_refusal_names_does_what_it_says(recorded):
    said = add(name="dog", value="ones:1x4", status=1).stderr
    assert "would drop: forward['cat']" in said
    assert "--from out.ptl to keep them" in said
    assert answers() == recorded
    add("--from", OUT, name="dog", value="ones:1x4")
    assert list(answers()) == ["cat", "dog"]
    add("--from", OUT)  # cat again, with the same noise
    assert (list(answers()), answers()["cat"]) == (["cat", "dog"], recorded["cat"])
    export(seed=1)
    add("--allow", "sample-removed", status=1)  # which still checks the other sample
    export()
    add("--allow", "sample-removed")
    assert answers() == recorded
    add("--replace", name="owl", value="zeros:1x4")
    assert list(answers()) == ["owl"]


def test_one_sample_is_replaced_by_name_and_keeps_its_place(recorded):
    add(name="dog", value="ones:1x4", model=OUT)
    dog = answers()["dog"]
    assert "--allow sample-changed" in add(value="zeros:1x4", model=OUT, status=2).stderr
    add("--allow", "sample-changed", value="zeros:1x4", model=OUT)
    assert (list(answers()), answers()["dog"]) == (["cat", "dog"], dog)
    assert not mobile_runtime.load(OUT).inputs("forward", 0)[0].any()
    assert mobile_runtime.verify(OUT).ok


@pytest.mark.parametrize("content", [b"version https://git-lfs.github.com/spec/v1\n", b"PK\3\4"])
def test_an_output_whose_answers_cannot_be_read_is_kept(content):
    export()
    OUT.write_bytes(content)
    assert "Pass --replace" in add(status=2).stderr
    assert OUT.read_bytes() == content
    add("--replace")


@pytest.mark.slow
def test_a_generation_is_checked_against_the_recorded_tokens():
    Path("g.toml").write_text('[[scenario]]\nname = "chat"\nprompt = [1, 2]\ngenerate = 4\n')
    model, words = Plain(), ("add", "m.ptl", "--spec", "g.toml", "-o", OUT)
    bundler.save(script(model), "m.ptl")
    run(*words)
    before = answers()
    run(*words)
    run("add", OUT, *words[2:])  # in place, under the same name
    assert answers() == before
    for weight in model.parameters():
        weight.data.normal_()
    bundler.save(script(model), "m.ptl")
    run(*words, status=1)
    run(*words, "--record")
    assert mobile_runtime.verify(OUT).ok


def test_a_source_without_recorded_answers_is_run_for_them():
    export()
    add("--expect", "none")
    run("add", "m.ptl", "--from", OUT, "-o", "same.ptl")
    export(seed=1)
    run("add", "m.ptl", "--from", OUT, "-o", "broken.ptl", status=1)


def test_samples_come_from_a_commit(recorded, monkeypatch, tmp_path):
    isolate_git(monkeypatch, tmp_path)
    git("init", "-q")
    commit()
    OUT.unlink()
    run("add", "m.ptl", "--from", "git:HEAD", "-o", OUT)
    run("add", "m.ptl", "--from", "git:HEAD:out.ptl", "-o", "other.ptl")
    assert answers() == answers("other.ptl") == recorded
    export(seed=1)
    run("add", "m.ptl", "--from", "git:HEAD", "-o", OUT, status=1)
    said = run("add", "m.ptl", "--from", "git:HEAD", "-o", "new.ptl", status=2).stderr
    assert "There is no HEAD:new.ptl" in said
    said = run("add", "m.ptl", "--from", "git:HEAD:m.ptl", "-o", OUT, status=2).stderr
    assert "Error: HEAD:m.ptl has no bundled samples" in said


@pytest.mark.slow
def test_export_checks_the_answers_in_its_output(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for seed in (0, 1):
        torch.save(layer(seed).state_dict(), f"{seed}.pt")
    Path("linear_net.py").write_text("import torch\ndef build():\n  return torch.nn.Linear(4, 3)\n")
    words = "export", "linear_net:build", "-i", "Nx4", "-o", OUT
    run(*words, "--weights", "0.pt")
    before = answers()
    run(*words, "--weights", "0.pt")
    report = json.loads(run(*words, "--json", status=1).stdout)  # the checkpoint was forgotten
    assert {one["kind"] for one in report["reasons"]} == {"changed-answers"}
    assert answers() == before
    run(*words, "--weights", "1.pt", "--record")
    assert answers() != before
    add(model=OUT)
    assert "would drop: forward['cat']" in run(*words, "--weights", "1.pt", status=1).stderr
    run(*words, "--replace")


@pytest.mark.slow
def test_convert_checks_the_answers_in_its_output(recorded):
    words = "convert", OUT, "-o", "out.pte"
    run(*words)
    before = Path("out.pte").read_bytes()
    export(seed=1)
    add("--record")
    assert "the answers in out.pte" in run(*words, status=1).stderr
    assert Path("out.pte").read_bytes() == before
    run(*words, "--record")
    assert mobile_runtime.verify("out.pte").ok


@pytest.mark.slow
def test_a_program_is_treated_alike():
    words = "add", "m.pte", "-i", "randn:1x4", "--self-test", "-o", "out.pte"
    for seed, status in ((0, 0), (0, 0), (1, 1)):
        bundler.save(program({"forward": (layer(seed), (torch.ones(1, 4),))}), "m.pte")
        run(*words, status=status)
    assert sorted(os.listdir()) == ["m.pte", "out.pte"]
