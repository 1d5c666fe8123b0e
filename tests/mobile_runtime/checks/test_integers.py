"""Integers are exact, unless `atol` or a share of outliers is given. So is the form of a result."""

import pytest
import torch

from tests.support.verdicts import changed, judge_of, rand, recording, stored_bytes

PICTURE = (rand(1, 3, 256, 256) * 200 + 20).to(torch.uint8)
either_way = pytest.mark.parametrize("full", [False, True])


def with_errors(share, size, x=PICTURE):
    return torch.where(rand(*x.shape, seed=9) < share, x + size, x)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64, torch.bool])
def test_any_one_changed_element_fails_and_is_placed(dtype):
    x = (rand(64, 64) * 2).long().to(dtype)
    judge = judge_of(x, rtol=0.5, atol=0.5)
    assert judge(x).status == "ok"
    for row in range(64):
        verdict = judge(changed(x, (row, 40), not x[row, 40]))
        assert f"first in [{row // 8 * 8}:{row // 8 * 8 + 8}, 32:48]" in verdict.detail
        assert verdict.metrics["distance"] > 0


def test_large_integers_are_not_rounded():
    x = torch.arange(1000) + 2**62
    for full in (False, True):
        assert not judge_of(x, full=full)(changed(x, 5, x[5] + 1)).passes
        assert not judge_of(x, full=full)(changed(x, 5, x[5] - 2**40)).passes


@either_way
def test_atol_allows_small_differences_only(full):
    judge = judge_of(PICTURE, atol=2, full=full)
    assert judge(with_errors(1, 2)).status == "ok"
    assert judge(PICTURE - 2).status == "ok"
    assert not judge(with_errors(0.1, 3)).passes
    assert not judge(changed(PICTURE, (..., slice(16), slice(16)), 0)).passes


@either_way
def test_a_share_of_elements_may_differ(full):
    judge = judge_of(PICTURE, outliers=0.01, full=full)
    verdict = judge(with_errors(0.007, 30))
    assert verdict.status == "ok"
    assert verdict.metrics["equal"] == pytest.approx(0.993, abs=0.002)
    assert "1% may" in judge(with_errors(0.014, 1)).detail


@either_way
def test_atol_and_outliers_go_together(full):
    judge = judge_of(PICTURE, atol=1, outliers=0.001, full=full)
    assert judge(with_errors(0.0008, 30) + 1).status == "ok"
    assert not judge(with_errors(0.2, 3)).passes


def test_integers_that_rounding_moves_stay_exact_and_are_noted_if_the_user_asks_for_that():
    moved = changed(PICTURE, (0, 0, 0, slice(3)), PICTURE[0, 0, 0, :3] + 1)
    notes = recording(PICTURE, probed=[moved], atol=0)[1]
    assert "changes in 3 of 196,608 elements, by up to 1" in notes[0]
    assert not judge_of(PICTURE, probed=[moved], atol=0)(moved).passes
    assert judge_of(PICTURE, probed=[moved])(moved).status == "ok"
    assert recording(PICTURE, probed=[moved], atol=1)[1] == []


def test_text_is_exact_whatever_the_tolerance():
    assert not judge_of("cat", atol=5, outliers=0.5)("bat").passes


@pytest.mark.parametrize("options", [{}, {"atol": 1}, {"outliers": 0.01}])
def test_integers_take_few_bytes(options):
    assert stored_bytes(PICTURE, **options) <= (600 if options else 256)


@pytest.mark.parametrize(
    ("later", "words"),
    [
        ({"text": "dog"}, "output['text'] differs"),
        ({"ids": changed(torch.arange(999), 500, 0)}, "output['ids'] has other values"),
        ({"ids": torch.arange(999).int()}, "is int32[999], expected int64[999]"),
        (
            {"rest": (None, [1, 3], 0.5)},
            "['rest'][1] differs in 1 of 2 elements; [1] is 3, and was 2",
        ),
        ({"rest": (None, [1, 2], 0.6)}, "output['rest'][2] is off by"),
        ({"rest": (None, [1, 2])}, "output['rest'][2] is missing"),
        ({"more": 1}, "output['more'] was not expected"),
    ],
)
def test_nested_outputs_name_what_differs(later, words):
    output = {
        "text": "cat",
        "ids": torch.arange(999),
        "rest": (None, [1, 2], 0.5),
        "none": rand(0, 3),
    }
    judge = judge_of(output)
    assert judge(output).status == "ok"
    assert words in judge(output | later).detail


@pytest.mark.parametrize("x", [PICTURE, PICTURE[0, 0, 0, :100]])
@pytest.mark.parametrize("earlier", [{}, {"atol": 9}, {"outliers": 0.001}])
def test_recorded_integers_take_a_tolerance_later(x, earlier):
    judge = judge_of(x, revised={"atol": 2}, **earlier)
    assert judge(with_errors(0.3, 2, x)).status == "ok"
    assert not judge(x + 9).passes
    assert judge_of(x, revised={"outliers": 0.2}, **earlier)(with_errors(0.05, 1, x)).passes
