"""The default check accepts rounding, and sees every part of an output."""

import math

import pytest
import torch

from tests.support.verdicts import (
    changed,
    judge_of,
    rand,
    randn,
    recording,
    stored_bytes,
)

X = randn(40, 250, seed=1)
INT8 = ["quantized"]
either_way = pytest.mark.parametrize("full", [False, True])


def noisy(x, share, seed=5):
    """Add noise whose norm is that share of the tensor's."""
    return x + share * x.square().mean().sqrt() * randn(*x.shape, seed=seed)


def detector():
    """Return rows of a box in pixels, an objectness that is mostly 0, and class scores."""
    rows = rand(1, 2520, 85)
    return torch.cat([rows[..., :4] * 640, (rows[..., 4:5] > 0.99) * 0.9, rows[..., 5:] * 0.1], -1)


@either_way
@pytest.mark.parametrize(
    "x", [X, X * 1e-12, X.double() * 1e200, X.double() * 1e-200, X[0, :5], torch.complex(X, -X)]
)
def test_rounding_passes_and_a_change_does_not(x, full):
    judge = judge_of(x, full=full)
    assert judge(x * (1 + 3e-6 * randn(*x.shape))).status == "ok"
    for wrong in (x * (1 + 5e-3 * randn(*x.shape)), x.flip(-1), -x):
        assert "is off by" in judge(wrong).detail


@pytest.mark.parametrize(
    "shape", [(), (1,), (2,), (97,), (3, 1000), (1, 3, 50, 60), (5000, 3), (2,) * 9]
)
@pytest.mark.parametrize("rtol", [None, 1e-6, 0.02])
def test_noise_of_half_the_tolerance_passes_and_of_three_times_fails(shape, rtol):
    for seed in range(5):
        x, noise = randn(*shape, seed=seed).double(), randn(*shape, seed=seed + 50).double()
        noise *= (rtol or 1e-4) * x.norm() / noise.norm()
        judge = judge_of(x, rtol=rtol, atol=0)
        assert judge(x + noise / 2).status == "ok"
        assert not judge(x + noise * 3).passes


def test_a_summary_depends_on_every_element():
    x = X[:2]
    judge = judge_of(x)
    assert not any(
        judge(changed(x, divmod(i, 250), x.view(-1)[i] + 0.01)).passes for i in range(500)
    )


def test_full_outputs_catch_what_a_summary_misses():
    nudged = changed(X, (0, 7), X[0, 7] + 0.002)
    assert judge_of(X)(nudged).status == "ok"
    assert "is off in [0, 7]" in judge_of(X, full=True)(nudged).detail


@either_way
@pytest.mark.parametrize("arithmetic", [(), ["float16"], INT8])
def test_small_columns_beside_large_ones_count(arithmetic, full):
    rows = detector()
    judge = judge_of(rows, arithmetic=arithmetic, full=full)
    assert judge(rows * (1 + 1e-5 * randn(*rows.shape))).status == "ok"
    assert not judge(changed(rows, (..., 4), 0)).passes
    assert not judge(torch.cat([rows[..., :5], rows[..., 5:].roll(1, -1)], -1)).passes


def test_the_score_of_a_single_box_counts():
    row = torch.tensor([[320.3, 240.1, 600.7, 470.2, 0.9]])
    probed = [row * (1 + 1e-3 * randn(1, 5, seed=seed)) for seed in (1, 2)]
    judge = judge_of(row, arithmetic=["float16"], probed=probed)
    assert judge(row * (1 + 1e-3 * randn(1, 5, seed=3))).status == "ok"
    assert not judge(changed(row, (0, 4), 0.3)).passes


def test_columns_that_are_small_by_cancellation_keep_the_common_tolerance():
    x = X * (torch.arange(250) > 9).clamp(min=0.002)
    judge = judge_of(x, probed=[noisy(x, 2e-5, seed) for seed in (1, 2)])
    assert judge(noisy(x, 6e-5)).status == "ok"


@either_way
@pytest.mark.parametrize("large", [1e4, 1e9, -1e9])
def test_large_values_keep_their_order_and_hide_nothing(large, full):
    places = ([3, 11, 20, 37], [5, 90, 170, 240])
    x = changed(X, places, torch.tensor([1.0, 2, 3, 4]) * large)
    judge = judge_of(x, full=full)
    assert judge(x * (1 + 1e-6)).status == "ok"
    assert not judge(changed(x, places, torch.tensor([2.0, 1, 3, 4]) * large)).passes
    assert not judge(changed(X * 1.01, places, x[places])).passes


@either_way
@pytest.mark.parametrize("odd", [math.nan, math.inf, -1e9, torch.finfo(torch.float32).min])
def test_special_values_must_stay_in_place_and_hide_nothing(odd, full):
    x = changed(X, (0, 5), odd)
    judge = judge_of(x, full=full)
    assert judge(x).status == "ok"
    assert not judge(X).passes
    assert not judge_of(X, full=full)(x).passes
    assert not judge(changed(X, (0, 6), odd)).passes
    assert not judge(changed(X * 1.01, (0, 5), odd)).passes


@pytest.mark.parametrize(("fill", "scale"), [(-1e9, 1e-4), (-1000, 0.03), (-100, 1), (1e9, 1)])
def test_a_masks_fill_hides_nothing(fill, scale):
    def masked(x, value=fill):
        return (x * scale).masked_fill(X > 0, value)

    judge = judge_of(masked(X))
    assert judge(masked(X * (1 + 1e-6))).status == "ok"
    assert judge(masked(X * 1.003)).metrics["distance"] == pytest.approx(0.003, rel=0.3)
    assert "another fill" in judge(masked(X, fill * 2)).detail


@either_way
@pytest.mark.parametrize("rows", [1, 30, 500])
def test_each_rows_best_class_must_stay(rows, full):
    logits = randn(rows, 32000 // rows + 3000)
    row = rows * 2 // 3
    logits[row, 17], logits[row, 99] = 5.5, 4.7
    judge = judge_of(logits, arithmetic=INT8, full=full)
    assert judge(noisy(logits, 0.01)).status == "ok"
    verdict = judge(changed(logits, (row, [17, 99]), logits[row, [99, 17]]))
    assert verdict.metrics["distance"] < 0.03
    if full or rows < 500:
        where = f" at [{row}, :]" if rows > 1 else ""
        assert f"top class changed from 17 to 99{where} (17 is now second" in verdict.detail
    else:
        assert "has another top class between [312, :] and [374, :]" in verdict.detail


@either_way
@pytest.mark.parametrize("rows", [1, 500])
def test_classes_that_are_nearly_tied_may_swap(rows, full):
    logits = changed(randn(rows, 1000), (..., [17, 99]), torch.tensor([6.0, 5.99]))
    swapped = changed(logits, (..., [99, 17]), torch.tensor([6.0, 5.99]))
    assert judge_of(logits, arithmetic=INT8, full=full)(swapped).status == "ok"


def test_the_runner_up_must_stay_too():
    logits = changed(randn(1, 32000), (0, [1, 2, 3]), torch.tensor([9.0, 8, 7]))
    verdict = judge_of(logits, arithmetic=INT8)(
        changed(logits, (0, [2, 3]), torch.tensor([7.0, 8]))
    )
    assert "the class in place 2 changed from 2 to 3" in verdict.detail


@pytest.mark.parametrize("arithmetic", [["float16"], INT8])
def test_one_wrong_region_of_a_large_mask_is_noticed_and_named(arithmetic):
    mask = (randn(1, 1, 1024, 1024) * 0.1 + 0.8).clamp(0, 1)
    probed = [noisy(mask, 1e-3, seed) for seed in (1, 2)]
    judge = judge_of(mask, arithmetic=arithmetic, probed=probed)
    assert judge(noisy(mask, 2e-3)).status == "ok"
    verdict = judge(changed(mask, (..., slice(520, 555), slice(300, 335)), 0))
    assert "[0, 0, 512:640, 256:512]" in verdict.detail


def test_measured_movement_widens_the_tolerance_and_is_noted():
    probed = [noisy(X, 0.01, seed) for seed in (1, 2)]
    judge = judge_of(X, probed=probed)
    assert judge(noisy(X, 0.012)).status == "ok"
    assert not judge(noisy(X, 0.06)).passes
    assert "is sensitive to rounding" in recording(X, probed=probed)[1][0]
    assert not judge_of(X, probed=probed, rtol=1e-3)(noisy(X, 0.012)).passes


def test_an_output_that_moves_by_its_own_size_is_not_ok():
    verdict = judge_of(X, probed=[noisy(X, 0.5, seed) for seed in (1, 2)])(X)
    assert verdict.status == "shapes only"
    assert "moves by much of its own size" in verdict.detail


def test_tolerances_can_be_set():
    assert judge_of(X, rtol=0.02)(X * 1.01).status == "ok"
    assert judge_of(X, atol=0.02)(X + 0.01).status == "ok"
    assert judge_of(X, rtol=0, atol=0)(X).status == "ok"
    assert not judge_of(X, rtol=0, atol=0)(X * (1 + 1e-6)).passes
    assert judge_of(X.bfloat16())((X * 1.004).bfloat16()).status == "ok"
    assert "should be zero" in judge_of(X * 0)(X * 1e-9).detail


def test_the_tolerance_that_a_failure_suggests_passes():
    later = noisy(X, 0.004)
    suggested = judge_of(X)(later).remedy.split("--rtol ")[1].split(". ")[0]
    assert judge_of(X, rtol=float(suggested))(later).status == "ok"


@either_way
def test_a_pass_has_numbers(full):
    later = noisy(X, 3e-5)
    metrics = judge_of(X, full=full)(later).metrics
    assert metrics["distance"] == pytest.approx(3e-5, rel=0.02 if full else 0.3)
    assert metrics["sqnr_db"] == pytest.approx(-20 * math.log10(metrics["distance"]))
    same = judge_of(X, full=full)(X).metrics
    assert same == {"distance": 0, "sqnr_db": 150, "cosine": 1, "score": 0}


def test_nan_is_noted_and_all_nan_is_never_ok():
    some = changed(X, (0, [1, 2]), torch.tensor([math.nan, math.inf]))
    assert recording(some)[1] == ["output has 1 NaN and 1 infinite among 10,000 values"]
    for check in (None, "sqnr:20", "top1"):
        assert judge_of(X * math.nan, check)(X * math.nan).status != "ok"


@pytest.mark.parametrize(
    "shape", [(1, 1000), (1, 384), (8, 768), (1, 32, 5000), (1, 21, 128, 128), (1, 3, 224, 224)]
)
@pytest.mark.parametrize("arithmetic", [(), INT8])
def test_a_typical_output_takes_512_bytes(shape, arithmetic):
    x = randn(*shape)
    probed = [noisy(x, 0.02 if arithmetic else 1e-6)]
    assert stored_bytes(x, arithmetic=arithmetic, probed=probed) <= 512


@pytest.mark.slow
@pytest.mark.parametrize("rtol", [None, 1e-9, 0.1])
@pytest.mark.parametrize("shape", [(40, 70_000), (900, 900), (30_000, 9), (130,)])
def test_any_output_takes_a_kilobyte(shape, rtol):
    x = randn(*shape) * (3 * randn(shape[-1], seed=1)).exp()
    x = changed(x, (..., 3), -1e30)
    assert stored_bytes(x, rtol=rtol, probed=[x * (1 + 1e-6 * randn(*shape, seed=2))]) <= 1000


def test_logits_that_shift_together_get_room_for_that_alone():
    logits = randn(1, 5000) - 60
    probed = [logits + shift + 0.01 * randn(1, 5000, seed=k) for k, shift in ((1, 0.2), (2, -0.1))]
    judge = judge_of(logits, probed=probed)
    assert judge(logits + 0.8 + 0.01 * randn(1, 5000, seed=3)).status == "ok"
    assert not judge(logits + 0.05 * randn(1, 5000, seed=3) * (logits < -59)).passes


@either_way
def test_one_lost_detection_shows_where_the_others_move_much(full):
    rows = torch.cat([rand(300, 4) * 640, rand(300, 80) ** 40 * 0.3], 1)
    rows[7, 20] = 0.95
    probed = [changed(rows * (1 + 0.2 * randn(300, 84, seed=k)), 7, rows[7]) for k in (1, 2, 3)]
    judge = judge_of(rows, arithmetic=INT8, probed=probed[:2], full=full)
    assert judge(probed[2]).passes
    assert not judge(changed(rows, (7, 20), 0.3)).passes


@either_way
@pytest.mark.parametrize("x", [X, detector(), X[0, :9]])
def test_a_recorded_tolerance_can_be_widened_and_tightened(x, full):
    later = x * (1 + 0.005 * randn(*x.shape, seed=3))
    assert judge_of(x, full=full, revised={"rtol": 0.02})(later).status == "ok"
    assert judge_of(x, full=full, revised={"atol": 0.02})(x + 0.01).status == "ok"
    assert not judge_of(x, full=full, revised={"rtol": 0.02})(x * 1.1).passes
    assert not judge_of(x, full=full, rtol=0.1, revised={"rtol": 1e-3})(later).passes
