"""Checks for a task replace the default on the outputs that they name or fit."""

import math
import statistics

import pytest
import torch

from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.checks.agreement import compare_leaves
from mobile_runtime.checks.texts import parse_checks
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.wire.leaves import output_leaves
from mobile_runtime.wire.results import Answer
from tests.support.verdicts import (
    changed,
    judge_of,
    rand,
    randn,
    recording,
    stored_bytes,
)

LOGITS = changed(randn(4, 1000), (..., slice(6)), torch.tensor([12.0, 11, 10, 9, 8, 7]))
either_way = pytest.mark.parametrize("full", [False, True])


def at_sqnr(x, decibels, seed=7):
    noise = randn(*x.shape, seed=seed)
    return x + noise * x.norm() / noise.norm() * 10 ** (-decibels / 20)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (" Top1 ", "top1"),
        ("topk: 5.0", "topk:5"),
        ("[1] = sqnr:25.5", "[1]=sqnr:25.5"),
        ("output[1]=close", "[1]=close"),
        ('["a=b"][0]=mask:1', "['a=b'][0]=mask:1"),
        ("[logits]=top1", "['logits']=top1"),
        ("logits[2]=cosine:.999999999", "['logits'][2]=cosine:0.999999999"),
        ("['0']=boxes:0.5:0.7", "['0']=boxes:0.5:0.7"),
    ],
)
def test_a_check_is_read_as_people_write_it(given, stored):
    assert parse_checks(given) == parse_checks([stored, given]) == (stored,)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("snr:25", "Did you mean 'sqnr'?"),
        ("top5", "Write topk:5."),
        ("sqnr=25", "as in sqnr:25"),
        ("top1,sqnr:25", "repeat --check"),
        ("", "Choose from: close, top1"),
        ("equal", "There is no check 'equal'"),
        ("sqnr", "Write sqnr:25"),
        ("sqnr:nan", "Write sqnr:25"),
        ("sqnr:25dB", "Write sqnr:25"),
        ("top1:3", "with no number"),
        ("topk:2.5", "a whole number"),
        ("topk:inf", "a whole number"),
        ("cosine:99", "below 1"),
        ("mask:0", "above 0"),
        ("boxes:50", "between 0 and 1"),
        ("[1=top1", "names no output"),
        ("=top1", "names no output"),
    ],
)
def test_a_wrong_check_is_refused_with_the_right_form(given, words):
    with pytest.raises(InvalidValueError) as refusal:
        parse_checks(given)
    assert words in str(refusal.value)


@pytest.mark.parametrize("given", [5, ["top1", 5], b"top1", {"top1": 1}])
def test_a_check_must_be_text(given):
    with pytest.raises(InvalidTypeError, match="text such as 'top1'"):
        parse_checks(given)


@pytest.mark.parametrize(
    ("output", "check", "words"),
    [
        (torch.arange(9), "top1", r"fits no output.*output is int64\[9\]"),
        (randn(3, 5), "topk:5", "more float scores than that"),
        (randn(1, 10), "mask:0.9", "fits no output"),
        (randn(1, 1000), "boxes:0.5", "fits no output"),
        ((LOGITS, LOGITS), "[2]=top1", r"names no output: output\[0\] is"),
        ((LOGITS, "cat"), "[1]=sqnr:20", "fits no output"),
    ],
)
def test_a_check_that_cannot_judge_is_refused(output, check, words):
    with pytest.raises(InvalidValueError, match=words):
        recording(output, check)


def test_other_outputs_keep_the_default():
    rough, ids = at_sqnr(LOGITS, 30), torch.arange(5)
    assert judge_of((LOGITS, LOGITS, ids), "top1")((rough, rough, ids)).status == "ok"
    assert not judge_of((LOGITS, LOGITS, ids), "top1")((rough, rough, ids + 1)).passes
    assert judge_of((LOGITS, LOGITS), "[1]=top1")((LOGITS, rough)).status == "ok"
    assert not judge_of((LOGITS, LOGITS), "[1]=top1")((rough, LOGITS)).passes
    assert not judge_of(LOGITS, ["top1", "close"])(rough).passes
    assert not judge_of(LOGITS, ["top1", "sqnr:35"])(rough).passes


@either_way
def test_top1_holds_every_row_and_nothing_else(full):
    judge = judge_of(LOGITS, "top1", full=full)
    assert judge((LOGITS * 3 - 1).half()).status == "ok"
    verdict = judge(changed(LOGITS, (2, 500), 13))
    assert "top class changed from 0 to 500 at [2, :] (0 is now second, 1 behind)" in verdict.detail
    assert verdict.metrics["top1"] == 0.75
    assert not judge(changed(LOGITS, (1, 700), math.nan)).passes
    assert not judge_of(LOGITS.flip(1), "top1", full=full)(LOGITS * 0).passes


def test_a_best_class_that_rounding_changes_is_noted():
    probed = [changed(LOGITS, (1, 1), 12.1)]
    assert "rounding alone fails top1" in recording(LOGITS, "top1", probed=probed)[1][0]
    assert recording(LOGITS, "topk:2", probed=probed)[1] == []


@either_way
def test_topk_allows_the_best_class_to_fall_that_far(full):
    judge = judge_of(LOGITS, "topk:5", full=full)
    verdict = judge(changed(LOGITS, (1, 0), 7.5))
    assert (verdict.status, verdict.metrics["top1"], verdict.metrics["topk"]) == ("ok", 0.75, 1)
    assert "now number 6" in judge(changed(LOGITS, (1, 0), 6.5)).detail


@either_way
@pytest.mark.parametrize("decibels", [6, 25, 60, 100])
def test_sqnr_gates_within_a_decibel_and_a_half(decibels, full):
    judge = judge_of(LOGITS, f"sqnr:{decibels}", full=full)
    assert judge(at_sqnr(LOGITS, decibels + 1.5)).status == "ok"
    assert f"below {decibels} dB" in judge(at_sqnr(LOGITS, decibels - 1.5)).detail


def test_sqnr_is_estimated_without_bias_and_as_well_as_the_manual_says():
    judge = judge_of(LOGITS, "sqnr:25")
    errors = [judge(at_sqnr(LOGITS, 25, seed)).metrics["sqnr_db"] - 25 for seed in range(1, 601)]
    assert abs(statistics.mean(errors)) < 0.1
    assert statistics.stdev(errors) < 0.5


@either_way
def test_cosine_ignores_scale(full):
    judge, rough = judge_of(LOGITS, "cosine:0.99", full=full), at_sqnr(LOGITS, 20)
    truth = torch.cosine_similarity(LOGITS.view(-1), rough.view(-1), 0).item()
    verdict = judge(rough * 50)
    assert verdict.status == "ok"
    assert 1 - verdict.metrics["cosine"] == pytest.approx(1 - truth, rel=0.25)
    for wrong in (at_sqnr(LOGITS, 15), -LOGITS, LOGITS * 0, changed(LOGITS, (0, 9), math.nan)):
        assert not judge(wrong).passes


def test_a_fill_does_not_flatter_sqnr():
    masked = LOGITS.masked_fill(rand(4, 1000) > 0.5, -1e9)
    rough = at_sqnr(LOGITS, 10).masked_fill(masked < -1e8, -1e9)
    assert not judge_of(masked, "sqnr:25")(rough).passes


BLOBS = torch.arange(128)[:, None] // 32 + torch.arange(128) // 64
SPECKS = (rand(128, 128) * 5).long()
MAPS = {
    "classes": lambda labels: labels[None],
    "channels first": lambda labels: torch.eye(6)[labels].permute(2, 0, 1)[None] * 9 - 4,
    "channels last": lambda labels: torch.eye(6)[labels][None],
    "probabilities": lambda labels: (labels % 2 * 0.3 + 0.35)[None, None],
    "logits": lambda labels: (labels % 2 * 0.6 - 0.3)[None, None],
}


@either_way
@pytest.mark.parametrize("labels", [BLOBS, SPECKS], ids=["blobs", "specks"])
@pytest.mark.parametrize("form", MAPS.values(), ids=MAPS)
def test_mask_counts_the_pixels_that_keep_their_class(form, labels, full):
    def spoilt(height):
        region = slice(64, 64 + height), slice(32, 48)
        return form(changed(labels, region, labels[region] ^ 1))

    judge = judge_of(form(labels), "mask:0.99", full=full)
    verdict = judge(spoilt(7))
    assert verdict.status == "ok"
    assert 1 - verdict.metrics["mask"] == pytest.approx(7 * 16 / 128**2, rel=0.25)
    assert "64:80, 32:64" in judge(spoilt(15)).detail


def test_a_mask_that_a_blank_one_would_match_is_noted():
    assert "a blank mask would pass" in recording(changed(BLOBS * 0, (5, 5), 1), "mask:0.99")[1][0]


@pytest.mark.parametrize(
    ("output", "check", "most"),
    [
        (LOGITS, "top1", 200),
        (LOGITS, "sqnr:25", 560),
        (BLOBS, "mask:0.9", 300),
        (SPECKS, "mask:0.9", 560),
    ],
)
def test_a_check_stores_little(output, check, most):
    assert stored_bytes(output, check) <= most


def test_two_models_are_compared_exactly():
    new = changed(LOGITS, (2, 500), 13).half()
    old, now = output_leaves({"y": LOGITS}), output_leaves({"y": new})
    agreement = compare_leaves(old, now, CheckOptions(checks=("topk:2",)))
    assert agreement.judgement.status == "ok"
    truth = ((new - LOGITS).norm() / LOGITS.norm()).item()
    assert agreement.judgement.metrics["distance"] == pytest.approx(truth)
    assert agreement.answers == [Answer(path="['y']", rows=4, kept=3, then=0, now=500)]
    assert not compare_leaves(old, now).judgement.passes
    assert compare_leaves(old, old).judgement.status == "ok"
