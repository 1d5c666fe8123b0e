"""`boxes` pairs detections, however a detector lays them out."""

import math

import pytest
import torch

from tests.support.verdicts import changed, judge_of, recording, stored_bytes

# Two corners, a score and a label.
FOUND = torch.tensor(
    [
        [10.0, 20, 110, 220, 0.95, 1],
        [300, 40, 380, 90, 0.8, 2],
        [305, 45, 385, 95, 0.7, 2],
        [500, 500, 520, 530, 0.52, 0],
    ]
)


def padded(rows):
    """Return 50 rows, with boxes as their centres and sizes, and a score for each of 5 classes."""
    rows = torch.cat([rows, torch.tensor([[200.0, 200, 230, 230, 0.01, 0]] * (50 - len(rows)))])
    boxes = torch.cat([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]], 1)
    return boxes, rows[:, 4:5], torch.eye(5)[rows[:, 5].long()]


def with_objectness(rows):
    return torch.cat(padded(rows), 1)[None]


def transposed(rows):
    boxes, scores, classes = padded(rows)
    return torch.cat([boxes, scores * classes], 1).T[None]


def with_logits(rows):
    boxes, scores, classes = padded(rows)
    return (torch.cat([scores * classes, 1 - scores], 1) + 1e-6).log()[None], boxes[None] / 640


THRESHOLDED = {
    "rows": lambda rows: rows,
    "label first": lambda rows: rows[None][..., [0, 1, 2, 3, 5, 4]],
    "tuple": lambda rows: (rows[:, :4], rows[:, 5].long(), rows[:, 4]),
    "dicts": lambda rows: [{"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]}],
}
LAYOUTS = THRESHOLDED | {f.__name__: f for f in (with_objectness, transposed, with_logits)}


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_detections_pair_up_in_any_order(layout, full):
    judge = judge_of(layout(FOUND), "boxes:0.5", full=full)
    verdict = judge(layout(FOUND.flip(0) + torch.tensor([2, 2, 2, 2, -0.01, 0])))
    assert (verdict.status, verdict.metrics["boxes"]) == ("ok", 1)
    assert verdict.metrics["iou"] == pytest.approx(18 * 28 / (2 * 600 - 18 * 28), abs=0.01)
    assert verdict.metrics["distance"] > 0
    assert "one lost is class 1" in judge(layout(FOUND[1:])).detail
    wrong = [
        FOUND[:0],
        FOUND[[0, 1, 3]],  # of two that overlap, one cannot stand for both
        changed(FOUND, (0, 5), 3),
        changed(FOUND, (0, 4), 0.4),
        changed(FOUND, (0, 4), math.nan),
        changed(FOUND, (0, slice(4)), torch.tensor([60.0, 20, 160, 220])),
        torch.cat([FOUND, torch.tensor([[0.0, 400, 50, 450, 0.9, 1]])]),
    ]
    assert [judge(layout(rows)).passes for rows in wrong] == [False] * len(wrong)


@pytest.mark.parametrize("layout", THRESHOLDED.values(), ids=THRESHOLDED)
def test_counts_may_differ_near_the_threshold_only(layout):
    assert judge_of(layout(FOUND), "boxes:0.5")(layout(FOUND[:3])).status == "ok"
    assert judge_of(layout(FOUND[:3]), "boxes:0.5")(layout(FOUND)).status == "ok"
    assert not judge_of(layout(FOUND[:3]), "boxes:0.5")(layout(FOUND[:2])).passes
    assert judge_of(layout(FOUND[:3]), "boxes:0.5:0.68")(layout(FOUND[:2])).status == "ok"


def test_a_box_stays_in_its_picture_of_the_batch():
    batch = torch.stack([FOUND[:2], FOUND[[0, 2]] * torch.tensor([2, 2, 2, 2, 1, 1])])
    assert judge_of(batch, "boxes:0.5")(batch.flip(1)).status == "ok"
    assert not judge_of(batch, "boxes:0.5")(batch.flip(0)).passes


def test_a_sample_without_detections_is_noted_and_must_stay_so():
    assert "has no detection" in recording(FOUND[:0], "boxes:0.5")[1][0]
    assert judge_of(FOUND[:0], "boxes:0.5")(FOUND[:0]).status == "ok"
    assert not judge_of(FOUND[:0], "boxes:0.5")(FOUND).passes


def test_naming_the_boxes_takes_their_scores_and_labels_along():
    judge = judge_of(THRESHOLDED["tuple"](FOUND), "[0]=boxes:0.5")
    assert judge(THRESHOLDED["tuple"](FOUND[:3].flip(0))).status == "ok"
    assert "other counts" in judge((FOUND[:, :4], FOUND[:3, 5].long(), FOUND[:3, 4])).detail


def test_only_the_detections_are_stored():
    assert stored_bytes(with_objectness(FOUND), "boxes:0.5") <= 220
