"""Each task's figures, from outputs whose right figures are known."""

import numpy as np
import pytest
from sklearn import metrics

from inflaters.errors import Error
from mobile_runtime.data.examples import DataSet, Example
from mobile_runtime.data.limits import checks_of
from mobile_runtime.data.outputs import Scorer
from mobile_runtime.verdicts import Limit
from mobile_runtime.wire.leaves import Leaf, walk


def leaves(result):
    return [Leaf(keys, array.dtype.name, array) for keys, array in walk(result)]


def tally(old, new, labels=None, checks=(), classes=(), own=None):
    scorer = Scorer(DataSet("data", (), classes=classes, classes_source="classes.txt"), own or {})
    for at, pair in enumerate(zip(old, new, strict=True)):
        label = None if labels is None else int(labels[at])
        right = () if label is None else (label,)
        scorer.add(Example(f"{at}.png", "forward", (), right, label, checks), *map(leaves, pair))
    return scorer.finished()


def result(*outputs, **options):
    return tally(*outputs, **options).result("data", "local", ["forward"])


def classifiers(count=200, noise=0.5):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=count)
    old = (np.eye(10)[labels] * 2 + random.normal(size=(count, 10))).astype(np.float32)
    new = old + random.normal(size=old.shape).astype(np.float32) * noise
    return old[:, None], new[:, None], labels


def test_accuracy_and_agreement_are_scikit_learns():
    old, new, labels = classifiers()
    found = result(old, new, labels, checks=("topk:3",))
    then, now = old[:, 0], new[:, 0]
    assert found.count == 200
    assert found.agreement == metrics.accuracy_score(then.argmax(1), now.argmax(1))
    assert found.old_accuracy == metrics.accuracy_score(labels, then.argmax(1))
    assert found.new_accuracy == metrics.accuracy_score(labels, now.argmax(1))
    top3 = found.figures["top3_accuracy"]
    assert [top3.old, top3.value] == [
        metrics.top_k_accuracy_score(labels, x, k=3) for x in (then, now)
    ]
    kept = metrics.top_k_accuracy_score(then.argmax(1), now, k=3)
    assert found.figures["top3_agreement"].value == found.figures["passing"].value == kept


def test_the_interval_of_a_cosine_ends_at_one():
    old, _, _ = classifiers(4)
    new = old.copy()
    new[0] *= -1
    assert result(old, new).figures["cosine"].interval[1] == 1


def test_sqnr_and_cosine_name_their_worst_input():
    old, new, _ = classifiers(20)
    figures = result(old, new).figures
    decibels = 20 * np.log10(np.linalg.norm(old, axis=2) / np.linalg.norm(new - old, axis=2))[:, 0]
    cosines = metrics.pairwise.cosine_similarity(old[:, 0], new[:, 0]).diagonal()
    for figure, wanted in ((figures["sqnr_db"], decibels), (figures["cosine"], cosines)):
        assert (figure.value, figure.worst) == pytest.approx(
            (wanted.mean(), wanted.min()), rel=1e-5
        )
        assert figure.worst_input == f"{wanted.argmin()}.png"


def test_disagreements_come_worst_first_and_with_the_names_of_classes():
    old = np.float32([[[1, 0]], [[1, 0.9]], [[1, 0]]])
    new = np.float32([[[1, 0]], [[0.9, 1]], [[0, 1]]])
    found = result(old, new, [0, 1, 0], classes=("cat", "dog")).disagreements
    assert [(x.input, x.old, x.new, x.label) for x in found] == [
        ("2.png", "cat", "dog", "cat"),
        ("1.png", "cat", "dog", "dog"),
    ]


def test_nan_agrees_with_nothing_and_is_never_right():
    broken = np.full((3, 1, 10), np.nan, np.float32)
    counted = tally(broken, broken, [0, 0, 0])
    found = counted.result("data", "local", [])
    assert (found.agreement, found.new_accuracy, found.figures["top5_accuracy"].value) == (0, 0, 0)
    assert [x.kind for x in checks_of(counted, [], each_must_pass=True)] == ["nan-output"]
    assert "NaN" not in found.to_json().replace('"NaN"', "")


@pytest.mark.parametrize("scores", [[0.1, 0.4, 0.6, 0.9], [-2, -0.4, 0.4, 2]])
def test_a_lone_score_is_a_probability_or_a_logit(scores):
    old = np.float32(scores).reshape(4, 1, 1)
    found = result(old, old[[0, 2, 2, 3]], [0, 0, 1, 1])
    assert (found.old_accuracy, found.new_accuracy, found.agreement) == (1, 0.75, 0.75)


def test_a_model_may_give_the_class_itself():
    old = np.array([[3], [4], [5]])
    found = result(old, old[[0, 1, 1]], [3, 9, 5])
    assert (found.old_accuracy, found.new_accuracy) == (2 / 3, 1 / 3)


def test_masks_agree_by_the_pixel():
    old = np.random.default_rng(0).normal(size=(4, 1, 3, 10, 10)).astype(np.float32)
    new = old.copy()
    new[1, :, :, :2] *= -1
    found = result(old, new, checks=("mask:0.99",))
    assert (found.agreement_of, found.agreement) == ("pixels", 1 - 20 / 400)
    assert [(x.input, x.agreement) for x in found.disagreements] == [("1.png", 0.8)]


def test_detections_agree_if_they_pair_up_and_empty_images_count_for_nothing():
    def found(*lefts):
        boxes = np.float32([[x, 0, x + 10, 10] for x in lefts]).reshape(-1, 4)
        return {"boxes": boxes, "scores": np.full(len(lefts), 0.9, np.float32)}

    old = [found(0, 20, 40), found(), found(0)]
    new = [found(41, 0), found(), found(0, 60)]
    data = result(old, new, checks=("boxes:0.5",))
    assert (data.count, data.agreement_of, data.agreement) == (3, "detections", 3 / 5)


def test_with_another_check_an_example_agrees_if_it_passes():
    old = np.ones((4, 1, 8), np.float32)
    new = old * np.float32([1, 1.01, 1.2, 1]).reshape(4, 1, 1)
    assert result(old, new, checks=("sqnr:30",)).agreement == 0.75


def test_a_users_metric_gets_each_output_the_baseline_and_the_label():
    old, new, labels = classifiers(30)

    def loss(output, baseline, label):
        assert baseline["logits"].shape == (1, 10)
        return -output["logits"][0, label]

    figures = result(
        *([{"logits": x} for x in own] for own in (old, new)), labels, own={"loss": loss}
    ).figures
    wanted = [-x[np.arange(30), 0, labels].mean() for x in (old, new)]
    assert [figures["loss"].old, figures["loss"].value] == pytest.approx(wanted)
    assert figures["loss_change"].value == pytest.approx(wanted[1] - wanted[0], abs=1e-6)
    with pytest.raises(Error, match="The metric 'f' failed: ZeroDivisionError"):
        result(old, new, own={"f": lambda *_: 1 / 0})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"labels": [10]}, "run from 0 to 9"),
        ({"classes": ("a", "b")}, "scores 10 classes, but classes.txt names 2"),
    ],
)
def test_labels_and_classes_must_fit_the_model(options, words):
    with pytest.raises(Error, match=words):
        result(*classifiers(1)[:2], **options)


def test_models_with_other_outputs_are_refused():
    old, new, _ = classifiers(1)
    with pytest.raises(Error, match=r"gives output float32\[1,9\], but the baseline"):
        result(old, new[..., :9])


def checked(limit, agreeing, count):
    """The baseline is always right, so each disagreement costs accuracy."""
    new = (np.arange(count) >= agreeing).astype(int)[:, None]
    counted = tally(np.zeros((count, 1), int), new, np.zeros(count))
    (check,) = checks_of(counted, [Limit.parse(*limit.split())], each_must_pass=False)
    return check


@pytest.mark.parametrize(
    ("limit", "agreeing", "count", "kind"),
    [
        ("min-agreement 97%", 4, 4, "inconclusive"),
        ("min-agreement 97%", 3, 4, "low-agreement"),
        ("min-agreement 97%", 199, 200, ""),
        ("min-agreement 97%", 193, 200, "inconclusive"),
        ("min-agreement 100%", 199, 200, "low-agreement"),
        ("max-accuracy-drop 1%", 100, 100, "inconclusive"),
        ("max-accuracy-drop 1%", 400, 400, ""),
        ("max-accuracy-drop 1%", 90, 100, "lower-accuracy"),
    ],
)
def test_a_limit_is_decided_only_if_the_whole_interval_is(limit, agreeing, count, kind):
    assert checked(limit, agreeing, count).kind == kind


def test_the_examples_that_would_settle_a_limit_do():
    assert "About 130 examples" in checked("min-agreement 97%", 4, 4).message
    assert checked("min-agreement 97%", 130, 130).outcome == "passed"
    assert checked("min-agreement 97%", 120, 120).kind == "inconclusive"
    for limit in ("min-agreement 100%", "max-accuracy-drop 0%"):
        assert "No number of examples" in checked(limit, 9, 9).message
