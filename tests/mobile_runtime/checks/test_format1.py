"""Outputs that format 1 recorded are judged by its rules, and now give numbers too."""

import math
import zlib

import pytest
import torch

from mobile_runtime.checks.fingerprint import Fingerprint
from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.checks.revising import with_tolerances
from mobile_runtime.manifest.model import AppliedCheck, CheckId, Expectation, RecordedOutput
from mobile_runtime.wire.leaves import output_leaves
from tests.support.verdicts import changed, randn, recording

X = randn(40, 250, seed=1)


def released(x, form, rtol=1e-4):
    values = x.numpy()
    data = {
        CheckId.FULL: values.tobytes,
        CheckId.CHECKSUM: lambda: zlib.crc32(values.tobytes()).to_bytes(4, "little"),
        CheckId.FINGERPRINT: lambda: Fingerprint.of(
            values.astype(float).ravel(), math.inf
        ).to_bytes(),
    }[form]()
    return Expectation((RecordedOutput("", values.dtype.name, values.shape, form, data, rtol),))


def judge(expectation, later):
    return judge_leaves(expectation, output_leaves(later))


@pytest.mark.parametrize("form", [CheckId.FULL, CheckId.FINGERPRINT])
def test_floats_are_held_to_one_norm(form):
    expectation = released(X, form)
    passed = judge(expectation, X * (1 + 5e-5))
    assert passed.status == "ok"
    assert passed.metrics["distance"] == pytest.approx(5e-5, rel=0.2)
    assert passed.metrics["sqnr_db"] == pytest.approx(86, abs=2)
    assert "is off by 0.1%; the tolerance is 0.01%" in judge(expectation, X * 1.001).detail
    assert "in other places" in judge(expectation, changed(X, (0, 0), math.nan)).detail
    assert judge(with_tolerances(expectation, rtol=0.01), X * 1.001).status == "ok"


def test_a_changed_best_class_within_the_norm_still_passes():
    logits = changed(randn(1, 32000), (0, [1, 2]), torch.tensor([6.0, 5]))
    swapped = changed(logits, (0, [2, 1]), torch.tensor([6.0, 5]))
    assert judge(released(logits, CheckId.FINGERPRINT, 3e-2), swapped).status == "ok"


def test_a_full_output_also_holds_each_element():
    nudged = changed(X, (0, 7), X[0, 7] + 0.005)
    assert judge(released(X, CheckId.FINGERPRINT), nudged).status == "ok"
    assert "largest value" in judge(released(X, CheckId.FULL), nudged).detail


@pytest.mark.parametrize("form", [CheckId.FULL, CheckId.CHECKSUM])
def test_integers_are_exact(form):
    ids = torch.arange(999)
    assert judge(released(ids, form, 0.5), ids).metrics["distance"] == 0
    assert not judge(released(ids, form, 0.5), changed(ids, 500, 501)).passes


@pytest.mark.parametrize("check", [None, "top1", "sqnr:20", "mask:0.9"])
def test_a_record_that_is_cut_short_never_passes(check):
    (output,) = recording(X, check)[0].outputs
    (applied,) = output.checks
    for cut in (1, 7):
        damaged = [(output.data[:-cut], applied.data), (output.data, applied.data[:-cut])]
        for data, own in damaged[: 2 if applied.data else 1]:
            fields = output.path, output.dtype, output.shape, output.check, data, output.rtol, 0
            wrong = RecordedOutput(*fields, (AppliedCheck(applied.text, own),))
            assert not judge(Expectation((wrong,)), X).passes
