"""How `add`, `verify` and `compare` tell what became of a model's answers."""

import base64
import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import bundler
import inflaters
import mobile_runtime
from samples.common import photo
from tests.support.browser import browse
from tests.support.commands import run
from tests.support.models import defined, script
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("inside")
X = torch.eye(4)[:1]
QUICK = ("--processes", 1, "--runs", 2)
SCORES, NUDGED, SWAPPED = [4.0, 2, 1, 0], [4.0, 2.2, 1, 0], [2.0, 4, 1, 0]


def classifier(scores):
    """Gives these scores for X."""
    layer = nn.Linear(4, 4, bias=False)
    layer.weight.data[:, 0] = torch.tensor(scores)
    return layer.eval()


@pytest.fixture(autouse=True)
def models(inside):
    bundler.save(bundler.bundle(script(classifier(SCORES)), [(X,)]), "old.ptl")
    for name, scores in (("same", SCORES), ("nudged", NUDGED), ("swapped", SWAPPED)):
        bundler.save(script(classifier(scores)), f"{name}.ptl")


def moved(scores):
    return np.linalg.norm(np.subtract(scores, SCORES)) / np.linalg.norm(SCORES)


def first(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)["results"][0]


def test_add_reports_how_far_the_outputs_moved_also_when_it_fails():
    carry = ("add", "nudged.ptl", "--from", "old.ptl", "-o", "new.ptl")
    assert first(*carry, status=1)["metrics"]["distance"] == pytest.approx(moved(NUDGED))
    assert not Path("new.ptl").exists()
    assert first(*carry, "--record")["metrics"]["distance"] == pytest.approx(moved(NUDGED))
    assert first("verify", "new.ptl")["metrics"]["distance"] == 0


@pytest.mark.slow
def test_from_with_a_check_holds_the_new_model_to_the_old_ones_answers():
    carry = ("--from", "old.ptl", "--check", "top1", "-o", "new.ptl")
    run("add", "swapped.ptl", *carry, status=1)
    run("add", "nudged.ptl", *carry)
    metrics = first("verify", "new.ptl")["metrics"]
    assert (metrics["top1"], metrics["distance"]) == (1, pytest.approx(moved(NUDGED)))


@pytest.mark.slow
def test_a_new_check_is_never_passed_on_the_models_own_outputs_unasked():
    run("add", "same.ptl", "--from", "old.ptl", "--check", "top1", "--companion", "-o", "c.ptl")
    carry = ("add", "nudged.ptl", "--from", "c.ptl", "--check", "sqnr:40", "-o", "new.ptl")
    assert "pass --record" in run(*carry, status=2).output
    run(*carry, "--record")
    run("add", "nudged.ptl", "--from", "c.ptl", "-o", "new.ptl")
    assert (
        "were replaced with this model's"
        in run("add", "new.ptl", "--check", "sqnr:40", "-o", "new.ptl").output
    )


def test_samples_that_would_go_with_a_replaced_file_are_named():
    refusal = run("add", "same.ptl", "-i", "ones:1x4", "-o", "old.ptl", status=1).output
    assert "would drop: forward[0]." in refusal
    assert "replaced" not in run("add", "old.ptl", "-i", "ones:1x4", "-o", "old.ptl").output


def test_expect_works_with_from():
    run("add", "swapped.ptl", "--from", "old.ptl", "--expect", "none", "-o", "new.ptl")
    assert first("verify", "new.ptl", "--no-strict")["status"] == "unchecked"
    run("verify", "new.ptl", status=1)
    run("add", "swapped.ptl", "--from", "old.ptl", "--expect", "full", "-o", "new.ptl", status=1)


def test_add_writes_no_file_that_fails_its_own_verify():
    run("add", "nudged.ptl", "--from", "old.ptl", "--rtol", 0.2, "-o", "loose.ptl")
    run("add", "loose.ptl", "--rtol", 1e-4, "-o", "tight.ptl", status=1)
    run("add", "swapped.ptl", "--from", "old.ptl", "--companion", "-o", "tight.ptl", status=1)
    assert not Path("tight.ptl").exists()


@pytest.mark.slow
def test_a_quantized_models_outputs_hold_in_the_other_runtime():
    quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(classifier(SCORES)))
    bundler.save(bundler.bundle(torch.jit.trace(quantized, X), [(X,)]), "int8.ptl")
    for scores, status in ((SCORES, 0), (SWAPPED, 1)):
        bundler.save(program({"forward": (classifier(scores), (X,))}), "float.pte")
        row = first("add", "float.pte", "--from", "int8.ptl", "-o", "out.pte", status=status)
        assert row["metrics"]["distance"] == pytest.approx(moved(scores), abs=0.02)
    compared = first("compare", "int8.ptl", "float.pte", *QUICK)
    assert (compared["answers"]["status"], compared["metrics"]["top1"]) == ("differ", 0)


@pytest.mark.parametrize(
    "expected", [np.array([SCORES]), torch.tensor([SCORES]), {"a": np.array([SCORES])}]
)
def test_outputs_from_elsewhere_are_stored_in_place_of_the_models(expected):
    sample = bundler.Sample((X,), expected=expected, check="top1")
    bundler.save(bundler.bundle("nudged.ptl", [sample]), "new.ptl")
    (row,) = mobile_runtime.verify("new.ptl").results
    assert (row.status, row.metrics["distance"]) == ("ok", pytest.approx(moved(NUDGED)))
    with pytest.raises(bundler.Error, match="does not give the expected outputs"):
        bundler.bundle("swapped.ptl", [sample])


def test_expected_outputs_need_no_run():
    sample = bundler.Sample((X,), expected=torch.tensor([SCORES]))
    for name, passes in (("same.ptl", True), ("swapped.ptl", False)):
        bundler.save(bundler.bundle(name, [sample], expect=None), "new.ptl")
        assert mobile_runtime.verify("new.ptl").complete == passes


@pytest.mark.slow
@pytest.mark.parametrize(
    "expected",
    ['"y.npy"', '"y.csv"', '{ file = "y.npz", key = "b" }', f"{{ values = {[SCORES]} }}"],
)
def test_a_spec_names_expected_outputs(expected):
    np.save("y.npy", [SCORES])
    np.savez("y.npz", a=[SWAPPED], b=[SCORES])
    Path("y.csv").write_text("4.0,2,1,0\n")
    Path("s.toml").write_text(
        f'check = "top1"\n[[sample]]\ninputs = [{X.tolist()}]\nexpected = {expected}'
    )
    run("add", "swapped.ptl", "--spec", "s.toml", "-o", "new.ptl", status=1)
    run("add", "nudged.ptl", "--spec", "s.toml", "-o", "new.ptl")
    assert first("verify", "new.ptl")["metrics"]["distance"] == pytest.approx(moved(NUDGED))


def test_a_wrong_result_written_into_an_input_fails():
    good, bad = (defined(f"def forward(self, x):\n  x.add_({n})\n  return 0\n") for n in (1, 2))
    bundler.save(bundler.bundle(good, [(X,)]), "good.ptl")
    bundler.save(bad, "bad.ptl")
    assert mobile_runtime.verify("good.ptl").complete
    assert mobile_runtime.verify("bad.ptl", samples="good.ptl").results[0].status == "wrong output"


@pytest.mark.parametrize("kind", ["table", "markdown", "html", "csv"])
def test_verify_gives_numbers_on_a_pass_in_every_format(kind):
    run("add", "nudged.ptl", "--from", "old.ptl", "--check", "top1", "-o", "new.ptl")
    report, sqnr = run("verify", "new.ptl", "--format", kind).stdout, -20 * np.log10(moved(NUDGED))
    if kind == "csv":
        (row,) = csv.DictReader(io.StringIO(report))
        assert (float(row["sqnr_db"]), float(row["top1"])) == (pytest.approx(sqnr), 1)
    else:
        assert f"{sqnr:.1f} dB" in report
        assert "100%" in report


@pytest.mark.slow
def test_compare_leads_with_agreement_and_only_a_check_fails_it():
    headline = run("compare", "old.ptl", "swapped.ptl", *QUICK).stdout.splitlines()[0]
    assert "smaller, answers differ on 1 of 1 sample, top-1 kept on 0 of 1" in headline
    for name, flags, status in (
        ("swapped.ptl", ("--check", "top1"), 1),
        ("nudged.ptl", ("--check", "top1"), 0),
        ("nudged.ptl", ("--check", "sqnr:40"), 1),
        ("nudged.ptl", ("--strict",), 1),
        ("same.ptl", ("--strict",), 0),
        ("same.ptl", ("--check", "boxes"), 2),
    ):
        run("compare", "old.ptl", name, *QUICK, *flags, status=status)


@pytest.mark.tools
def test_the_page_of_a_comparison_shows_each_picture_and_both_answers():
    def constant(scores):
        return defined(
            f"def forward(self, x):\n  return torch.tensor({[list(map(float, scores))]})\n"
        )

    sample = bundler.Sample((inflaters.image(photo()),), name="<b>cat")
    bundler.save(bundler.bundle(constant(SCORES), [sample]), "old.ptl")
    bundler.save(constant(SWAPPED), "new.ptl")
    run("compare", "old.ptl", "new.ptl", *QUICK, "-o", "page.html")
    page = browse(Path("page.html").resolve(), "--dump-dom")
    assert "&lt;b&gt;cat" in page
    assert "old 0, new 1" in page
    picture = base64.b64decode(re.search(r'src="data:image/jpeg;base64,(.*?)"', page)[1])
    assert Image.open(io.BytesIO(picture)).size == (192, 192)


@pytest.mark.slow
def test_a_pass_under_a_looser_check_is_not_called_the_same_answers():
    bundler.save(script(classifier([x / 100 for x in SCORES])), "faint.ptl")
    check = ("--check", "cosine:0.98", "--rtol", 0.1)
    added = run("add", "same.ptl", "--from", "old.ptl", *check, "-o", "loose.ptl").stdout
    assert "cosine:0.98" in added
    assert "rtol" not in added
    said = run("compare", "loose.ptl", "faint.ptl", "--no-time").stdout
    assert "answers pass cosine:0.98 on 1 of 1 sample" in said
    assert "the same answers" in run("compare", "old.ptl", "same.ptl", "--no-time").stdout
